"""Files as people and programs really save them give the transitions of a clean one."""

import contextlib
import gzip
import io
import json
import random
import zipfile
from datetime import datetime, timedelta

import duckdb
import h5py
import msgpack
import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import json_lines, packed, read, refusal
from wakeline import Refusal

NAMES = ["run", "logged_at", "level_°C", "pump_speed", "reward", "done"]
JOB = """
[logs]
path = "logs"
states = ["level_°C"]
episode = "run"
time = "logged_at"
terminal = "done"
[actions]
pump_speed = {}
"""
DATES = [
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M:%S.000Z",
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M:%S",
    "%d/%m/%y %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%d-%b-%y %H:%M:%S",
    "%a, %B %d, %Y %H:%M:%S +0100",
    "%Y%m%d%H%M",
    "%Y-%m-%d_%H-%M-%S",
]
FLAGS = [
    ("false", "true"),
    ("FALSE", "TRUE"),
    ("0", "-1"),
    ("No", "Yes"),
    ("FALSCH", "WAHR"),
    ("", "x"),
    ("0.0", "1.0"),
]


def log_rows(seed, lengths=(4, 3, 5)):
    draw, start = random.Random(seed), datetime(2026, 3, 14, 23, 57)
    return [
        [
            run,
            start + timedelta(hours=run, minutes=step),
            *(round(draw.uniform(-2000, 2000), 2) for _ in range(3)),
            done,
        ]
        for run, length in enumerate(lengths)
        for step in range(length)
        for done in [step == length - 1 and run % 2 == 0]
    ]


def expected(rows):
    following = [
        after[2] if after and after[0] == row[0] else None for row, after in zip(rows, [*rows[1:], None], strict=True)
    ]
    return sorted(
        (*row[2:5], after or 0) for row, after in zip(rows, following, strict=True) if after is not None or row[5]
    )


def transitions(folder, files, *overrides):
    (folder / "logs").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / "logs" / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (folder / "job.toml").write_text(JOB, encoding="utf-8")
    data = read(folder / "job.toml", *overrides).transitions
    return sorted(
        zip(data.state[:, 0], data.action[:, 0], data.reward, data.next_state[:, 0] * ~data.terminal, strict=True)
    )


def as_text(rows, date=DATES[0], flags=FLAGS[0], number=str):
    return [[str(row[0]), row[1].strftime(date), *map(number, row[2:5]), flags[row[5]]] for row in rows]


def as_csv(lines, separator=",", quote=""):
    return "".join(separator.join(quote + cell + quote for cell in line) + "\n" for line in lines)


def as_workbook(rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Exported by the night shift"])
    sheet = book.create_sheet("Data")
    for row in [["Line 3"], [], NAMES, *rows]:
        sheet.append(row)
    book.save(content)
    return content.getvalue()


def as_zip(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("export/log", content)
    return archive.getvalue()


@st.composite
def writers(draw):
    """A function from rows to a file's bytes."""
    kind = draw(st.sampled_from(["csv", "csv", "csv", "long", "lines", "firehose", "xlsx"]))
    separator, quote = draw(st.sampled_from(",;\t|")), draw(st.sampled_from(["", '"']))
    numbers = [str, "{:e}".format, lambda x: str(x).replace("-", "\u2212")]
    if quote or separator != ",":
        numbers += [lambda x: str(x).replace(".", ","), "{:,.2f}".format]
        numbers.append(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")))
    number = draw(st.sampled_from(numbers))
    date, flags = draw(st.sampled_from(DATES[:7] + DATES[8:] + DATES[7:8] * bool(quote))), draw(st.sampled_from(FLAGS))
    names = list(map(draw(st.sampled_from([str, str.upper, lambda name: f" {name.replace('_', ' ')} "])), NAMES))
    title = draw(
        st.sampled_from(["", "Plant 3, line B\n\n", f"sep={separator}\n", f"Export{separator * 5}\nRows: 12\n"])
    )
    gap, end = draw(st.sampled_from(["", "\n", separator * 5 + "\n"])), draw(st.sampled_from(["\n", "\r\n", "\r"]))
    encodings = ["utf-8", "utf-8-sig", "utf-16"] + ["cp1252"] * (number(-1.0)[0] == "-")
    encoding, pack = draw(st.sampled_from(encodings)), draw(st.sampled_from([bytes, gzip.compress, as_zip]))

    def write(rows):
        lines = as_text(rows, date, flags, number)
        if kind == "xlsx":
            return pack(as_workbook(rows))
        if kind in ("lines", "firehose"):
            text = "".join(json.dumps(dict(zip(names, line, strict=True))) + "\n" * (kind == "lines") for line in lines)
        elif kind == "long":
            records = [
                [*line[:2], name, cell] for line in lines for name, cell in zip(names[2:], line[2:], strict=True)
            ]
            text = as_csv([[*names[:2], "Tag", "Value"], *records], separator, quote)
        else:
            text = title + as_csv([names, *lines[:2]], separator, quote) + gap + as_csv(lines[2:], separator, quote)
        return pack(text.replace("\n", end).encode(encoding))

    return write


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), writers(), st.booleans(), st.booleans())
def test_any_log_in_any_form_reads_back_as_the_same_transitions(tmp_path_factory, seed, write, shuffled, overlapping):
    rows = log_rows(seed)
    parts = [rows[:9], rows[2:]] if overlapping else [rows[:]]
    for part in parts if shuffled else ():
        random.Random(seed).shuffle(part)
    files = {f"export-{number}": write(part) for number, part in enumerate(parts)}
    assert transitions(tmp_path_factory.mktemp("log"), files) == expected(rows)


ROWS = log_rows(0)
CLEAN = as_csv([NAMES, *as_text(ROWS)])


@pytest.mark.parametrize(
    "text",
    [
        as_csv([NAMES, ["", "", "°C", "rpm", "€", ""], *as_text(ROWS)]),
        as_csv([["When", "", "Plant", "", "", ""], NAMES, *as_text(ROWS)]),
        CLEAN + "Total,,1,2,3,\n",
        as_csv([NAMES, *as_text(ROWS[:2]), NAMES, *as_text(ROWS[2:])]),
        as_csv([NAMES, *([*line, ""] for line in as_text(ROWS))]),
        as_csv([[*NAMES, "note"], *([*line, '"two\nlines"'] for line in as_text(ROWS))]),
        as_csv([NAMES, *as_text(ROWS, number=lambda x: f"({-x})" if x < 0 else f"€ {x}")]),
        CLEAN.replace("\n1,", "\n1.0,", 1),
    ],
)
def test_what_spreadsheets_add_changes_nothing(tmp_path, text):
    assert transitions(tmp_path, {"a": text}) == expected(ROWS)


def test_a_file_with_no_header_takes_names_from_the_job_or_its_neighbour(tmp_path):
    bare = as_csv(as_text(ROWS[4:]))
    assert "[logs] columns" in refusal(transitions, tmp_path, {"b": bare})
    assert transitions(tmp_path, {}, f"logs.columns={json.dumps(NAMES)}") == expected(ROWS[4:])
    assert transitions(tmp_path, {"a": as_csv([NAMES, *as_text(ROWS[:4])])}) == expected(ROWS)


def test_an_open_order_of_day_and_month_is_settled_by_a_key_or_by_another_file(tmp_path):
    early = [[row[0], row[1] - timedelta(days=10), *row[2:]] for row in ROWS]
    files = {"a": as_csv([NAMES, *as_text(early, "%d/%m/%Y %H:%M")])}
    assert "date_order" in refusal(transitions, tmp_path, files)
    assert transitions(tmp_path, {}, "logs.date_order=DMY") == expected(early)
    later = [[row[0] + 4, *row[1:]] for row in log_rows(1)]
    assert transitions(tmp_path, {"b": as_csv([NAMES, *as_text(later, "%d/%m/%Y %H:%M")])}) == expected(early + later)


def test_a_comma_that_could_group_thousands_is_settled_by_a_key(tmp_path):
    rows = [[0, ROWS[step][1], 1234 + step, 1, 2, False] for step in range(3)]
    files = {"a": as_csv([NAMES, *as_text(rows, number="{:,}".format)], ";")}
    assert '"1,234"' in (message := refusal(transitions, tmp_path, files)) and "[logs] decimal" in message
    assert transitions(tmp_path, {}, "logs.decimal=.")[0] == (1234, 1, 2, 1235)
    assert transitions(tmp_path, {}, "logs.decimal=,")[0] == (1.234, 1, 2, 1.235)


def test_a_spelling_that_only_shows_late_in_a_file_is_read(tmp_path):
    rows = [[0, ROWS[0][1] + timedelta(minutes=step), step + (step > 900) / 2, 1, 2, False] for step in range(1000)]
    lines = as_text(rows, number=lambda x: f"{x:g}".replace(".", ","))
    lines[-1][1] = rows[-1][1].strftime("%d %b %Y %H:%M")
    assert transitions(tmp_path, {"a": as_csv([NAMES, *lines], ";")}) == expected(rows)


def test_a_date_and_a_time_of_day_can_be_two_columns(tmp_path):
    text = as_csv([["run", "day", "clock", *NAMES[2:]], *as_text(ROWS[::-1], "%d.%m.%Y,%H:%M")])
    assert transitions(tmp_path, {"a": text}, 'logs.time=["day", "clock"]') == expected(ROWS)


def test_spaces_are_found_or_declared_as_the_separator(tmp_path):
    assert transitions(tmp_path, {"a": CLEAN.replace(",", " ")}) == expected(ROWS)
    assert transitions(tmp_path, {}, 'logs.separator=" "') == expected(ROWS)


def test_a_long_exports_columns_can_be_declared(tmp_path):
    records = [
        [*line[:2], name, cell, "0"] for line in as_text(ROWS) for name, cell in zip(NAMES[2:], line[2:], strict=True)
    ]
    assert "[logs] value" in refusal(
        transitions, tmp_path, {"a": as_csv([[*NAMES[:2], "what", "mean", "spread"], *records])}
    )
    assert transitions(tmp_path, {}, "logs.tag=what", "logs.value=mean") == expected(ROWS)


def test_another_code_page_can_be_declared(tmp_path):
    files = {"a": CLEAN.replace("level_°C", "уровень").encode("cp1251")}
    assert "[logs] encoding" in refusal(transitions, tmp_path, files, "logs.states=уровень")
    assert transitions(tmp_path, {}, "logs.states=уровень", "logs.encoding=cp1251") == expected(ROWS)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("\n1,", '\n"1,', 1), "row 6 opens a quote"),
        (
            CLEAN + as_csv([[*NAMES[:2], *NAMES[3:1:-1], *NAMES[4:]], *as_text(log_rows(1))]),
            "row 14 is a second header",
        ),
        (CLEAN.replace("reward", "pump_speed"), 'no column "pump_speed"'),
        (b"\x80\x04\x95" + bytes(20), "a pickle"),
        ("a," * 5000 + "b\n", "at most 4,096"),
        (CLEAN + "1" * 2**22, "a line of over 2 MiB"),
        (gzip.compress(gzip.compress(gzip.compress(CLEAN.encode()))), "nested too deeply"),
        (gzip.compress(bytes(2**24)) * 20, "200 times its size"),
        ('{"a":' * 100_000, "not a whole JSON object"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_safely_is_refused_with_the_cause(tmp_path, content, words):
    assert words in refusal(transitions, tmp_path, {"a": content}, "logs.reward=done")


OBSERVED = [np.arange(10, dtype=np.float32).reshape(5, 2), 100 + np.arange(8, dtype=np.float32).reshape(4, 2)]
FLAT = {
    "observations": np.concatenate([episode[:-1] for episode in OBSERVED]),
    "next_observations": np.concatenate([episode[1:] for episode in OBSERVED]),
    "actions": np.arange(7.0)[:, None],
    "rewards": np.arange(7.0),
    "terminals": np.arange(7) == 3,
    "timeouts": np.arange(7) == 6,
}
SPANS = [slice(0, 4), slice(4, 7)]


def write_d4rl(path):
    with h5py.File(path, "w") as store:
        store.update(FLAT)
        store["metadata/algorithm"] = "SAC"


def write_minari(path):
    (path / "data").mkdir(parents=True)
    (path / "data/metadata.json").write_text('{"total_episodes": 2}')
    with h5py.File(path / "data/main_data.hdf5", "w") as store:
        for name, observed, span in zip(("episode_2", "episode_10"), OBSERVED, SPANS, strict=True):
            parts = {"actions": "actions", "rewards": "rewards", "terminations": "terminals", "truncations": "timeouts"}
            store.create_group(name).update({key: FLAT[flat][span] for key, flat in parts.items()})
            store[name].create_group("observations").update({"a": observed[:, 0], "b": observed[:, 1:]})


def write_npz(path):
    with path.open("wb") as file:
        np.savez_compressed(file, **FLAT, infos=np.array([{}] * 7))


def write_rllib_columns(path):
    records = [
        {"eps_id": f"e{step > 3}", "agent_id": None, "actions": [step], "rewards": step}
        | {"obs": packed(FLAT["observations"][step]), "new_obs": packed(FLAT["next_observations"][step])}
        | {"terminateds": step == 3, "truncateds": step == 6}
        for step in range(7)
    ]
    path.with_suffix(".json").write_text(json_lines(records))
    duckdb.read_json(str(path.with_suffix(".json"))).write_parquet(str(path))


def write_rllib_episodes(path):
    def array(values):
        return {b"nd": True, b"type": values.dtype.str, b"kind": b"", b"shape": values.shape, b"data": values.tobytes()}

    def state(number):
        parts = {"observations": OBSERVED[number], "actions": FLAT["actions"][SPANS[number]]}
        buffers = {key: [array(row) for row in values] for key, values in parts.items()}
        buffers["rewards"] = FLAT["rewards"][SPANS[number]].tolist()
        buffers = {key: {"data": data[:number] + data, "lookback": number} for key, data in buffers.items()}
        return buffers | {"id_": f"e{number}", "is_terminated": number == 0, "is_truncated": number == 1}

    items = [msgpack.packb(state(number)) for number in range(2)]
    duckdb.sql("SELECT unnest(?) AS item", params=[items]).write_parquet(str(path))


ARRAY_WRITERS = [write_d4rl, write_minari, write_npz, write_rllib_columns, write_rllib_episodes]


@pytest.mark.parametrize("write", ARRAY_WRITERS)
def test_the_formats_of_rl_libraries_need_only_a_path(tmp_path, write):
    write(tmp_path / "log")
    (tmp_path / "job.toml").write_text('[logs]\npath = "log"')
    dataset = read(tmp_path / "job.toml")
    data = dataset.transitions
    assert (data.state.tolist(), data.next_state.tolist()) == (
        FLAT["observations"].tolist(),
        FLAT["next_observations"].tolist(),
    )
    assert (data.action.tolist(), data.terminal.tolist()) == (FLAT["actions"].tolist(), FLAT["terminals"].tolist())
    assert dataset.returns.tolist() == [6, 15]


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.savez(tmp_path / "log.npz", **FLAT | {"rewards": np.array([Trap()] * 7)})
    (tmp_path / "job.toml").write_text('[logs]\npath = "log.npz"')
    assert '"rewards" is not an array of numbers' in refusal(read, tmp_path / "job.toml")
    assert not (tmp_path / "ran").exists()


def test_a_small_file_that_declares_a_huge_array_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "log", "w") as store:
        for name in ("observations", "actions", "rewards"):
            store.create_dataset(name, (10**11, 1), "f4", chunks=(100, 1))
    (tmp_path / "job.toml").write_text('[logs]\npath = "log"')
    assert "over 1,000,000,000 values" in refusal(read, tmp_path / "job.toml")


def write_packed_batch(path):
    batch = {"type": "SampleBatch", "obs": packed(FLAT["observations"]), "actions": [0] * 7, "rewards": [1] * 7}
    path.write_text(json_lines([batch] * 2))


@pytest.mark.slow
@pytest.mark.parametrize("write", [write_npz, write_rllib_episodes, write_packed_batch, None])
def test_a_file_with_bytes_changed_at_random_is_read_or_refused(tmp_path, write):
    log, job, outcomes = tmp_path / "logs", tmp_path / "job.toml", set()
    write(log) if write else log.write_bytes(CLEAN.encode())
    job.write_text('[logs]\npath = "logs"' if write else JOB, encoding="utf-8")
    sound, draw = log.read_bytes(), random.Random(0)
    for _ in range(40):
        content = bytearray(sound)
        for _ in range(draw.choice([1, 1, 8])):
            content[(at := draw.randrange(len(content))) : at + draw.choice([0, 1, 1, 1, 9])] = draw.randbytes(1)
        log.write_bytes(content)
        with contextlib.suppress(Refusal):
            data = read(job).transitions
            assert all(np.isfinite(part).all() for part in (data.state, data.action, data.reward, data.next_state))
            outcomes.add("read")
    assert "read" in outcomes
