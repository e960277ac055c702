"""Exports as historians write them. The files in exports/ are invented, and each comes with its plain form."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import h5py
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io

from support import packed, read, refusal, wakeline
from wakeline import draft_job, load_job

EXPORTS = sorted((Path(__file__).parent / "exports").iterdir())
CUT_OR_REFUSED = ("clock-steps-back", "newest-first")
ROWS = 120
RANDOM = np.random.default_rng(0)
PV, OP = (50 + RANDOM.normal(size=ROWS).cumsum()).round(2), RANDOM.uniform(20, 80, ROWS).round(1)
START = datetime(2026, 3, 14, 8)
MINUTES = [START + timedelta(minutes=row) for row in range(ROWS)]


def job_for(folder, logs="", path="log.csv", time='time = "time"'):
    text = f'[logs]\npath = "{path}"\n{time}\nstates = ["pv"]\nreward = "-pv"\n{logs}\n[actions]\nop = {{}}'
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"


def table(folder, logs="", declared='time = "time"', glue=",", **columns):
    columns = {"time": MINUTES, "pv": PV, "op": OP} | columns
    return lines(folder, [columns, *zip(*columns.values(), strict=True)], logs, declared, glue)


def lines(folder, rows, logs="", declared='time = "time"', glue=","):
    (folder / "log.csv").write_text("".join(glue.join(map(str, row)) + "\n" for row in rows))
    return job_for(folder, logs, time=declared)


def pairs(job, *overrides):
    data = read(job, *overrides).transitions
    return sorted(zip(data.state[:, 0], data.action[:, 0], data.next_state[:, 0], strict=True))


def true_pairs(without=(), cuts=()):
    kept = (row for row in range(ROWS - 1) if not {row, row + 1} & set(without) and row + 1 not in cuts)
    return sorted((PV[row], OP[row], PV[row + 1]) for row in kept)


@pytest.mark.parametrize("case", [c for c in EXPORTS if c.name not in CUT_OR_REFUSED], ids=lambda case: case.name)
def test_an_export_reads_as_its_plain_form(case):
    export, plain = (read(case / name) for name in ("job.toml", "clean.toml"))
    assert export.returns == pytest.approx(plain.returns, abs=1e-4)
    assert export.transitions.action == pytest.approx(plain.transitions.action)
    assert np.sort(export.transitions.state) == pytest.approx(np.sort(plain.transitions.state))


@pytest.mark.slow
@pytest.mark.parametrize("case", EXPORTS, ids=lambda case: case.name)
def test_what_init_drafts_the_audit_accepts(case, tmp_path):
    job = load_job(case / "job.toml")
    draft_job(job.logs.path, tmp_path / "job.toml")
    read(tmp_path / "job.toml").require_usable()
    if case.name.startswith("init"):
        drafted = load_job(tmp_path / "job.toml")
        assert [(k, a.values) for k, a in drafted.actions.items()] == [(k, a.values) for k, a in job.actions.items()]


def test_init_writes_nothing_that_the_audit_would_refuse(tmp_path):
    table(tmp_path, time=[f"03/04/2026 08:{row // 2:02}:{row % 2 * 30:02}" for row in range(ROWS)])
    done = wakeline("init", tmp_path / "log.csv", "--out", tmp_path / "draft.toml")
    assert done.returncode == 2 and "date_order" in done.stderr and not (tmp_path / "draft.toml").exists()


def test_init_finds_an_epoch_column_in_a_newest_first_file_and_takes_no_flag_for_an_action(tmp_path):
    rows = [(1773475200000 + 60_000 * row, PV[row], OP[row], int(row % 40 == 39)) for row in range(ROWS)]
    lines(tmp_path, [("t_stamp", "pv", "x", "truncated"), *reversed(rows)])
    draft_job(str(tmp_path / "log.csv"), tmp_path / "draft.toml")
    assert pairs(tmp_path / "draft.toml") == true_pairs()


QUALITIES = [
    ("Quality", "192", "0"),
    ("Quality", "216", "24"),
    ("Quality", "192", "68"),
    ("StatusCode", "0", "2150694912"),
    ("StatusCode", "0x00000000", "0x80310000"),
    ("Status", "Good", "BadNoCommunication"),
    ("Quality", "Good", "Comm Failure"),
    ("Validity", "1", "0"),
    ("Validity", "valid", "invalid"),
    ("IsGood", "True", "False"),
    ("Questionable", "False", "True"),
    ("Quality", "192", "500"),
    ("Qualité", "Bon", "Mauvais"),
    ("Quality Text", "Good", "Bad"),
    ("State", "Good", "Bad"),
    ("Good", "1.0", "0.0"),
    ("Validity", "0x00000000", "0x80000000"),
    ("q", "true", "false"),
]


@pytest.mark.parametrize("layout", ["long", "wide", "repeated"])
@pytest.mark.parametrize(("name", "good", "bad"), QUALITIES)
def test_a_value_of_bad_quality_is_missing_and_an_unused_tags_drops_nothing(tmp_path, layout, name, good, bad):
    tags = {"pv": (PV, {30, 31}), "op": (OP, {70}), "other": (OP, set(range(50)))}
    cells = [{t: (0, bad) if r in spoilt else (own[r], good) for t, (own, spoilt) in tags.items()} for r in range(ROWS)]
    if layout == "long":
        rows = [("time", "tag", "value", name), *((MINUTES[r], t, *cells[r][t]) for r in range(ROWS) for t in tags)]
    else:
        header = [part for tag in tags for part in (tag, f"{tag}.{name}" if layout == "wide" else name)]
        rows = [("time", *header), *((MINUTES[r], *sum(cells[r].values(), ())) for r in range(ROWS))]
    assert pairs(lines(tmp_path, rows)) == true_pairs(without={30, 31, 70})


def marks(good, bad, rows=(30,)):
    return [bad if row in rows else good for row in range(ROWS)]


@pytest.mark.parametrize(
    ("value", "quality"),
    [
        ("pv [degC]", "pv Quality"),
        ("TIC1.PV", "TIC1.Quality"),
        ("level", "Quality of level"),
        ("pv", "Q_pv"),
        ("PV", "PVQ"),
    ],
)
def test_a_quality_finds_its_value_by_name(tmp_path, value, quality):
    rows = [("time", value, quality, "op"), *zip(MINUTES, PV, marks(192, 0), OP, strict=True)]
    assert pairs(lines(tmp_path, rows), f'logs.states=["{value}"]', "logs.reward=op") == true_pairs(without={30})


@pytest.mark.parametrize("names", ["time pv Quality op Quality.1", "time Quality pv Quality op"])
def test_a_quality_finds_its_value_by_place(tmp_path, names):
    columns, qualities = {"time": MINUTES, "pv": PV, "op": OP}, [marks(192, 0, [70]), marks(192, 0)]
    rows = zip(*(columns[name] if name in columns else qualities.pop() for name in names.split()), strict=True)
    assert pairs(lines(tmp_path, [names.split(), *rows])) == true_pairs(without={30, 70})


def test_a_quality_that_explains_itself_speaks_for_another_and_arrays_have_one_too(tmp_path):
    assert pairs(table(tmp_path, pv_quality=marks(0, 1), pv_opc_quality=marks(192, 24))) == true_pairs(without={30})
    np.savez(tmp_path / "log.npz", pv=PV, op=OP, pv_quality=marks(192, 0))
    assert pairs(job_for(tmp_path, path="log.npz", time="")) == true_pairs(without={30})


def records(folder, pv=PV, op=OP, times=MINUTES, header=("time", "tag", "value"), more=None):
    rows = [
        (times[r], tag, own[r], *([more[r]] if more else []))
        for r in range(ROWS)
        for tag, own in (("pv", pv), ("op", op))
    ]
    return lines(folder, [header, *rows])


def test_an_empty_record_is_no_zero_and_a_word_counts_only_in_a_tag_of_words(tmp_path):
    assert pairs(records(tmp_path, op=[""] * ROWS)) == []
    data = read(records(tmp_path, pv=[*PV[:60], "Off", *PV[61:]], op=marks("On", ""))).transitions
    assert len(data) == ROWS - 5 and data.action.min() == 1 and data.state.min() > 0


def test_a_long_export_names_the_column_in_which_a_tag_changes_its_unit_or_its_plant(tmp_path):
    header = "time", "VarName", "VarValue", "Unit"
    assert pairs(records(tmp_path, header=header, more=["W"] * ROWS)) == true_pairs()
    assert "several units" in refusal(read, records(tmp_path, header=header, more=marks("W", "kW")))
    job = records(tmp_path, pv=PV + [0, 20] * 60, header=(*header[:3], "Skid"), more=["A", "B"] * 60)
    assert 'episode = "Skid"' in refusal(read, job)


def test_a_pumps_status_is_no_quality_and_unknown_codes_are_asked_about(tmp_path):
    codes = [int(row == 30) for row in range(ROWS)]
    assert pairs(table(tmp_path, op_status=codes)) == true_pairs()
    assert "good_quality" in refusal(read, table(tmp_path, pv_quality=codes))
    assert pairs(table(tmp_path, "good_quality = [0]", pv_quality=codes)) == true_pairs(without={30})


AUTUMN = [datetime(2026, 10, 24, 20, tzinfo=UTC) + timedelta(minutes=5 * row) for row in range(ROWS)]
BERLIN = [moment.astimezone(ZoneInfo("Europe/Berlin")) for moment in AUTUMN]
NEW_YEAR = [datetime(2026, 12, 29) + timedelta(hours=row) for row in range(ROWS)]
LEAP = [datetime(2028, 2, 27) + timedelta(hours=row) for row in range(ROWS)]


def written(moments, form):
    return [moment.strftime(form) for moment in moments]


@pytest.mark.parametrize(
    "times",
    [
        written(BERLIN, "%Y-%m-%d %H:%M:%S %Z"),
        written(BERLIN, "%a %b %e %H:%M:%S %Z %Y"),
        written(BERLIN, "%a %d %b %Y %I:%M:%S %p %Z"),
        written(BERLIN, "%Y-%m-%dT%H:%M:%S%z[Europe/Berlin]"),
        written(BERLIN, "%a %b %d %Y %H:%M:%S GMT%z (Central European Time)"),
        written(BERLIN, "%Y-%m-%d %H:%M:%S %z %Z"),
        written(BERLIN, "%Y-%m-%d %H:%M:%S Europe/Berlin"),
        written(BERLIN, "%d %B %Y at %I:%M:%S %p %Z"),
        written(BERLIN, "%d/%b/%Y:%H:%M:%S %z"),
        written(MINUTES, "%Y-%m-%d %H:%M:%S America/New_York"),
        written(MINUTES, "%Y-%m-%d %H:%M:%S US/Eastern"),
        written(MINUTES, "%Y-%m-%d %H:%M:%S GMT+5:30"),
        written(MINUTES, "%Y-%m-%d %H:%M:%S Eastern Standard Time"),
        written(MINUTES, "%Y年%m月%d日 %H:%M"),
        written(NEW_YEAR, "%a %B %d %H:%M"),
        written(NEW_YEAR, "%Y-%m-%d"),
        [f"{t.hour or 24:02}:00" for t in NEW_YEAR],
        [START + timedelta(seconds=int(row + 0.3 * np.sin(row**2))) for row in range(ROWS)],
        written(MINUTES, "%Y-%m-%dT%H:%M:%S-04:00 New_York"),
        written(NEW_YEAR, "%a %b %e %H:%M:%S %Y"),
        written(NEW_YEAR, "%b %e %H:%M:%S"),
        written(NEW_YEAR, "%m/%d %H:%M"),
        written(LEAP, "%d.%m. %H:%M"),
        written(LEAP, "%y/%m/%d %H:%M"),
        written(LEAP, "%y.%m.%d %H:%M"),
        written(LEAP, "%d/%m/%y %H:%M"),
        [(t - timedelta(hours=1)).strftime("%d.%m.%Y") + f" {t.hour or 24:02}:00" for t in NEW_YEAR],
        [f"{1773475200 + row / 4:.2f}" for row in range(ROWS)],
        *([START + timedelta(seconds=int(0.6 + scan * row)) for row in range(ROWS)] for scan in (0.1, 0.4, 0.9, 1.2)),
        written([START + timedelta(seconds=20 + 10 * row) for row in range(ROWS)], "%Y-%m-%d %H:%M"),
    ],
    ids=lambda times: str(times[9]),
)
def test_these_times_are_one_unbroken_run(tmp_path, times):
    assert pairs(table(tmp_path, time=times)) == true_pairs()


def test_a_long_export_with_coarse_stamps_is_one_run(tmp_path):
    times = [START + timedelta(seconds=int(1.07 * row)) for row in range(ROWS)]
    assert pairs(records(tmp_path, times=times)) == true_pairs()


def test_rows_that_are_lost_at_random_still_cut_the_episode(tmp_path):
    lost = {7, 12, 50, 58, 61, 110}
    rows = [(START + timedelta(seconds=row), PV[row], OP[row]) for row in range(ROWS) if row not in lost]
    assert pairs(lines(tmp_path, [("time", "pv", "op"), *rows])) == true_pairs(without=lost)


JITTERED = [t.replace(tzinfo=None) + timedelta(seconds=row * 7 % 11) for row, t in enumerate(BERLIN)]


@pytest.mark.parametrize(
    ("times", "cuts"),
    [(JITTERED, {60}), ([row % 45 + row // 45 / 10 for row in range(ROWS)], {45, 90}), (MINUTES[:60] * 2, {60})],
)
@pytest.mark.parametrize("order", [1, -1])
def test_series_over_the_same_hours_are_not_shuffled_together(tmp_path, times, cuts, order):
    job = table(tmp_path, time=times[::order], pv=PV[::order], op=OP[::order])
    assert pairs(job) == true_pairs(cuts=cuts) and "time_goes_back" in {found.kind for found in read(job).findings}


def test_a_long_export_loses_the_hour_that_comes_twice_and_no_more(tmp_path):
    rows = [(JITTERED[row], tag, own[row]) for row in range(ROWS) for tag, own in (("pv", PV), ("op", OP))]
    found = pairs(lines(tmp_path, [("time", "tag", "value"), *rows]))
    assert set(found) < set(true_pairs()) and len(found) >= ROWS - 24 - 6


def test_rows_that_arrive_late_are_sorted_in(tmp_path):
    order = [*range(40), *range(50, ROWS), *range(40, 50)]
    assert pairs(table(tmp_path, time=np.array(MINUTES)[order], pv=PV[order], op=OP[order])) == true_pairs()


@pytest.mark.parametrize("apart", [0, 2])
def test_units_that_take_turns_and_a_backwards_file_name_the_key(tmp_path, apart):
    times = [MINUTES[row // 2] + timedelta(seconds=apart * (row % 2)) for row in range(ROWS)]
    job = table(tmp_path, time=times, tank=["A", "B"] * 60, pv=PV + [0, 20] * 60)
    assert 'episode = "tank"' in refusal(read, job)
    assert 'time = "time"' in refusal(read, table(tmp_path, declared="", time=MINUTES[::-1]))


def test_numbered_units_and_a_backwards_epoch_are_known_by_any_name(tmp_path):
    times = [MINUTES[row // 2] + timedelta(seconds=7 * (row % 2)) for row in range(ROWS)]
    job = table(tmp_path, time=times, Kessel=[101, 102] * 60, pv=PV + [0, 20] * 60)
    assert 'episode = "Kessel"' in refusal(read, job)
    job = table(tmp_path, declared="", time=[0] * ROWS, created=[1773475200 - row for row in range(ROWS)])
    assert 'time = "created"' in refusal(read, job)


@pytest.mark.parametrize(
    ("header", "order", "time"),
    [
        (["t1,pv,t2,op"], "0123", "t1"),
        (["pv,pv_ts,op,op_ts"], "1032", "pv_ts"),
        (["no,time,pv,,time,op"], "401423", "time"),
        (["pv,,op,", "Timestamp,Value,Timestamp,Value"], "0123", "Timestamp"),
    ],
)
def test_own_times_are_found_by_their_like_names_wherever_they_stand(tmp_path, header, order, time):
    rows = [(r, PV[r], *((r + 5, OP[r + 5]) if r + 5 < ROWS else ("", "")), "") for r in range(ROWS)]
    rows = [*zip(header), *([row[int(place)] for place in order] for row in rows)]
    assert pairs(lines(tmp_path, rows, declared=f'time = "{time}"')) == true_pairs(without=range(5))


@pytest.mark.parametrize("name", ["{}/2026-03.csv", "{}_2026-03-14.csv", "{}.csv"])
def test_a_point_is_named_by_its_file_less_a_date_or_by_its_folder(tmp_path, name):
    for point, own in (("pv", PV), ("op", OP)):
        (path := tmp_path / "logs" / name.format(point)).parent.mkdir(parents=True, exist_ok=True)
        rows = [("time", "Trend Flags", "Status", "Value (%)")]
        rows += [(time, "{ }", "{ok}", value) for time, value in zip(MINUTES, own, strict=True)]
        (lines(tmp_path, rows).parent / "log.csv").rename(path)
    assert pairs(job_for(tmp_path, path="logs")) == true_pairs()
    draft_job(str(tmp_path / "logs"), tmp_path / "draft.toml")
    assert pairs(tmp_path / "draft.toml", "logs.reward=op") == true_pairs()


@pytest.mark.parametrize("names", [("time", "time"), ("time", "op time"), ("time", "time.1")])
def test_tags_with_their_own_times_are_paired_by_time(tmp_path, names):
    rows = [(MINUTES[r], PV[r], *((MINUTES[r + 5], OP[r + 5]) if r + 5 < ROWS else ("", ""))) for r in range(ROWS)]
    assert pairs(lines(tmp_path, [(names[0], "pv", names[1], "op"), *rows])) == true_pairs(without=range(5))


@pytest.mark.parametrize("figures", [[np.sum], [np.mean], [np.sum, np.mean, np.max]])
@pytest.mark.parametrize(
    ("batch", "label", "logs"),
    [(120, "", ""), (40, "", ""), (40, "{}", 'episode = "b"'), (40, "{} total", 'episode = "b"')],
)
def test_summary_rows_are_no_steps(tmp_path, figures, batch, label, logs):
    rows = [("b", "pv", "op")]
    for start in range(0, ROWS, batch):
        own = slice(start, start + batch)
        rows += [(start, pv, op) for pv, op in zip(PV[own], OP[own], strict=True)]
        rows += [(label.format(start), round(of(PV[own]), 2), round(of(OP[own]), 2)) for of in figures]
    assert pairs(lines(tmp_path, rows, logs, "")) == true_pairs(cuts=range(0, ROWS, batch))


def test_summaries_that_stand_first_alone_coarser_or_after_short_batches_are_no_steps(tmp_path):
    rows = [("", pv, op) for pv, op in zip(PV, OP, strict=True)]
    for with_summary in (
        [("", round(PV.sum(), 2), round(OP.sum(), 1)), *rows],
        [*rows, ("", round(PV.sum(), 2), "")],
        [*rows, ("", round(PV.mean(), 1), round(OP.mean()))],
    ):
        assert pairs(lines(tmp_path, [("note", "pv", "op"), *with_summary], declared="")) == true_pairs()
    batches = [("note", "pv", "op")]
    for own in (slice(start, start + 10) for start in range(0, ROWS, 10)):
        batches += [*rows[own], ("", round(PV[own].mean(), 2), round(OP[own].mean(), 1))]
    assert pairs(lines(tmp_path, batches, declared="")) == true_pairs(cuts=range(0, ROWS, 10))
    assert pairs(table(tmp_path, declared="", time=marks(1, "Minimum", [119]))) == true_pairs(without={119})


@pytest.mark.parametrize("form", ["{} mbar(g)", "{} inH2O", "{} 1/min", "{} [bar]", "{} €/MWh", "{:.3e} Pa"])
def test_these_units_are_dropped(tmp_path, form):
    assert pairs(table(tmp_path, pv=[form.format(pv) for pv in PV])) == true_pairs()


def test_ids_are_one_in_any_case_width_or_padding(tmp_path):
    ids = ["Straße", "STRASSE"] * 20 + ["\uff2c\uff11", "l1"] * 20 + ["a\u00a0", "A"] * 20
    assert pairs(table(tmp_path, 'episode = "id"', id=ids)) == true_pairs(cuts={40, 80})


def test_episode_terminals_end_an_episode_in_any_table(tmp_path):
    assert pairs(table(tmp_path, episode_terminals=marks(0, 1, [39]))) == true_pairs(cuts={40})


def test_a_plant_that_rests_at_its_mean_loses_no_row(tmp_path):
    job = table(tmp_path, pv=[21.0, 21.1, 20.9, 21.0] * 30, op=[50, 51, 49, 50] * 30)
    assert len(pairs(job)) == ROWS - 1


def test_ids_that_differ_in_case_or_form_are_one_and_an_unfinished_episode_is_not_in_the_mean(tmp_path):
    ids = ["Caf\u00e9", "CAFE\u0301"] * 25 + ["b"] * 50 + ["c"] * 20
    job = table(tmp_path, 'episode = "id"\nterminal = "done"', id=ids, done=[row % 50 == 49 for row in range(ROWS)])
    audit = json.loads(wakeline("audit", job, "--json").stdout)
    assert audit["episodes"] == 3 and audit["mean_return"] == pytest.approx(-PV[:100].sum() / 2)


def test_a_unit_is_dropped_only_where_it_is_the_same_all_down_a_column_or_tag(tmp_path):
    degrees, shares = [f"{pv} °C".replace(".", ",") for pv in PV], [f"{op}%".replace(".", ",") for op in OP]
    assert pairs(table(tmp_path, glue=";", pv=degrees, op=shares)) == true_pairs()
    rows = [(MINUTES[r], tag, own[r]) for r in range(ROWS) for tag, own in (("pv", degrees), ("op", shares))]
    assert pairs(lines(tmp_path, [("time", "tag", "value"), *rows], glue=";")) == true_pairs()
    for mixed in (["950 W", "1.02 kW"], ["950 W", "1 kW"], ["950", "1.2K", "1.3K", "1.4K"], ["0.45", "45%", "46%"]):
        assert "several units" in refusal(read, table(tmp_path, op=mixed * (ROWS // len(mixed))))
    assert pairs(table(tmp_path, pv=[*PV[:30], "5 errors", *PV[31:]])) == true_pairs(without={30})
    for unit in ("W", "kW"):
        (table(tmp_path, op=[f"{op} {unit}" for op in OP]).parent / "log.csv").rename(tmp_path / f"{unit}-1.csv")
    assert "several units" in refusal(read, job_for(tmp_path, path="*.csv"))


@pytest.mark.parametrize(
    "words",
    [
        ("Stopped", "Running"),
        ("0 Closed", "1 Open"),
        ("Off (0)", "On (1)"),
        ("0 - Idle", "1 - Heating"),
        ("Idle", "Running"),
        ("Arrêt", "Marche"),
        ("OFF [0]", "ON [1]"),
    ],
)
def test_two_state_words_are_0_and_1_also_after_an_outage(tmp_path, words):
    job = table(tmp_path, op=["I/O Timeout"] * 70 + [words[int(op > 50)] for op in OP[70:]])
    assert read(job).transitions.action[:, 0].tolist() == (OP[70:-1] > 50).tolist()


def test_blocks_of_annotated_csv_names_on_two_rows_and_columns_of_spaces(tmp_path):
    blocks = []
    for field, own, more in (("pv", PV, ()), ("op", OP, ("site",))):
        blocks += [("#group", "false"), ("#datatype", "string"), ("#default", "_result")]
        blocks += [("", "result", "table", "_time", "_value", "_field", *more)]
        blocks += [*(("", "", 0, f"{t.isoformat()}Z", own[r], field, *more) for r, t in enumerate(MINUTES)), ()]
    assert pairs(lines(tmp_path, blocks, declared='time = "_time"')) == true_pairs()

    rows = list(zip(MINUTES, PV, OP, strict=True))
    assert pairs(lines(tmp_path, [("time", "pv", "op"), *rows], glue="    ")) == true_pairs()
    assert pairs(lines(tmp_path, [("# time", "pv", "op"), *rows], glue=" ")) == true_pairs()
    job = lines(tmp_path, [("", "TIC1", "", "TIC2"), ("time", "pv", "op", "pv"), *((*row, 1) for row in rows)])
    assert read(job, "logs.states=TIC1 pv", "logs.reward=op").transitions.state[:, 0].tolist() == PV[:-1].tolist()


def test_aligned_text_may_have_empty_cells_and_cells_with_spaces(tmp_path):
    rows = [("time", "mode", "spare", "pv", "op")]
    rows += [
        (str(MINUTES[r]), "Remote auto" if r % 7 else "Man", "" if r % 3 else r, PV[r], OP[r]) for r in range(ROWS)
    ]
    aligned = [["{:19}  {:11} {:>5}  {:>6} {:>5}".format(*row)] for row in rows]
    assert pairs(lines(tmp_path, aligned)) == true_pairs()


def test_a_long_export_with_no_records_or_with_shared_stamps_names_the_cause(tmp_path):
    assert "no logged rows" in refusal(read, lines(tmp_path, [("time", "tag", "value", "quality")]))
    assert "too coarse" in refusal(read, records(tmp_path, times=np.repeat(MINUTES, 4)))


def test_a_rising_temperature_a_weekday_and_a_countdown_are_no_times_or_units(tmp_path):
    rows = [(r, PV[r], 20 + r / 10, OP[r]) for r in range(ROWS)]
    assert pairs(lines(tmp_path, [("t", "pv", "T1", "op"), *rows], declared='time = "t"')) == true_pairs()
    days = [START + timedelta(days=r // 5 * 7 + r % 5) for r in range(ROWS)]
    assert len(pairs(table(tmp_path, time=days, weekday=[*range(5)] * 24, pv=PV + [0, 9, 18, 27, 36] * 24))) == 96
    assert pairs(table(tmp_path, declared="", time_left=range(ROWS, 0, -1))) == true_pairs()


def test_a_state_of_unknown_words_names_the_key(tmp_path):
    assert "[logs] categories" in refusal(read, table(tmp_path, pv=marks("Auto", "Manual")))


def test_matlab_files_of_both_versions(tmp_path):
    scipy.io.savemat(tmp_path / "7.mat", {"run": {"pv": PV[None], "op": OP[:, None], "Ts": 1.0}}, do_compression=True)
    with h5py.File(tmp_path / "73.mat", "w", userblock_size=512) as store:
        store["pv"], store["op"], store["Ts"] = PV[None], OP[None], [[1.0]]
    with (tmp_path / "73.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    settings = {name: [1, 2] for name in "abc"}
    scipy.io.savemat(tmp_path / "structs.mat", {"run": np.rec.fromarrays([PV, OP], names="pv,op")} | settings)
    for name in ("7.mat", "73.mat", "structs.mat"):
        assert pairs(job_for(tmp_path, path=name, time="")) == true_pairs()


@pytest.mark.parametrize(
    "form",
    [
        "lines",
        "parquet",
        "packed",
        "packed parts",
        "packed lines",
        "episode",
        "stream",
        "wrapped",
        "wrapped steps",
        "d3rlpy",
        "minari",
    ],
)
def test_observations_in_parts(tmp_path, form):
    path, names = tmp_path / "logs/0/part-0.x", ["pv", "x"]
    path.parent.mkdir(parents=True)
    steps = [{"obs": {"x": 1.0, "pv": PV[r]}, "actions": OP[r], "rewards": 0.0, "eps_id": 1} for r in range(ROWS)]
    if form == "lines":
        path.write_text("\n".join(map(json.dumps, steps)))
    elif form == "parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(steps), path)
    elif form.startswith("packed"):
        for step in steps:
            parts = {key: np.array([value]) for key, value in step["obs"].items()}
            step["obs"] = {key: packed(own) for key, own in parts.items()} if "parts" in form else packed(parts)
        pyarrow.parquet.write_table(pa.Table.from_pylist(steps), path)
        if "lines" in form:
            path.write_text(json.dumps({key: [step[key] for step in steps] for key in steps[0]}))
    elif form == "episode":
        data = {"observations": [step["obs"] for step in steps], "actions": list(OP[:-1]), "rewards": list(OP[:-1])}
        state = {key: {"data": own, "lookback": 0} for key, own in data.items()}
        item = msgpack.packb(state | {"id_": "a", "is_terminated": False, "is_truncated": True})
        pyarrow.parquet.write_table(pa.table({"item": [item]}), path)
    elif form == "stream":
        with pa.ipc.new_stream(path, (whole := pa.Table.from_pylist(steps)).schema) as stream:
            stream.write_table(whole)
    elif form == "wrapped steps":
        path.write_text("\n".join(json.dumps({"value": step}) for step in steps))
    elif form == "wrapped":
        path.write_text(json.dumps({"value": json.dumps({key: [step[key] for step in steps] for key in steps[0]})}))
    elif form == "d3rlpy":
        with h5py.File(path, "w") as store:
            store.update(observations_0_0=PV[:, None], observations_0_1=OP[:, None], actions_0=OP[:, None])
            store.update(rewards_0=np.zeros((ROWS, 1)), terminated_0=False)
    else:
        ends = {"terminations": np.zeros(ROWS, bool), "truncations": np.arange(ROWS) == ROWS - 2}
        columns = {"observations": [step["obs"] for step in steps], "actions": OP[:, None].tolist(), "rewards": 0 * OP}
        pyarrow.feather.write_feather(pa.table(columns | ends), path)
    (tmp_path / "job.toml").write_text(f'[logs]\npath = "logs"\nstates = {names}\n[actions]\nactions = {{}}')
    assert pairs(tmp_path / "job.toml") == true_pairs()


def test_pasted_signs_in_an_expression_are_read_or_named(tmp_path):
    job = table(tmp_path)
    assert read(job, "logs.reward=\u2013pv\u00a0\u2212\u00a01").transitions.reward == pytest.approx(-PV[:-1] - 1)
    assert "DIVISION SIGN" in refusal(read, job, "logs.reward=pv \u00f7 2")
