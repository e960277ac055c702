"""Any input gives a result or a refusal, within the memory and the disk that there are."""

import base64
import contextlib
import gzip
import json
import resource
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import h5py
import lz4.frame
import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import read, refusal, small_log
from wakeline_core.errors import Refusal

SEEDS = sorted(Path(__file__).parent.glob("exports/*/log.*"))
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
PIECES = [
    b'"',
    b",",
    b"\n",
    b" ",
    b"\0",
    b"[",
    b"{",
    b"}",
    b"24:00",
    b"1e999",
    b"-",
    b" kW",
    b"Bad",
    b"\xff",
    b"#group,",
]


def capped(job, *arguments, verb="audit", status=2, cap=resource.RLIMIT_DATA, at=2 * 2**30):
    command = [sys.executable, "-c", "from wakeline.cli import main; main()", verb, job, *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=60, preexec_fn=lambda: resource.setrlimit(cap, (at, at))
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.mark.parametrize(("rows", "message"), [(2 * 10**8, "GB of memory"), (10**9, "over 1,000,000,000 values")])
def test_a_huge_array_file_is_refused_before_it_is_read(tmp_path, rows, message):
    with h5py.File(tmp_path / "log.h5", "w") as store:
        for name in ("s", "a", "reward"):
            store.create_dataset(name, (rows,), "f4", chunks=True)
    assert message in capped(small_log(tmp_path, "s"), "--set", "logs.path=log.h5")


@pytest.mark.slow
def test_a_long_history_is_read_and_trained_on_with_no_copies(tmp_path):
    job = small_log(tmp_path, "s,a,reward " + " ".join(f"{n % 997},{n % 7},3" for n in range(600_000)), "history = 100")
    capped(job, status=0, at=2**30)
    briefly = ["--set=judge.verdict=false", "--set=train.training_iterations=1", "--set=train.updates_per_iteration=20"]
    capped(job, "--out", tmp_path, *briefly, verb="train", status=0, at=3 * 2**29)  # Stacked, its states take 1.9 GB.
    data = read(job).transitions
    assert data.state[500_000, :5].tolist() == [500_100 % 997, 500_099 % 997, 500_099 % 7, 500_098 % 997, 500_098 % 7]
    assert np.array_equal(data.next_state[1000:1100], data.state[1001:1101])


def test_a_full_disk_gives_one_message(tmp_path):
    job = small_log(tmp_path, "s,a,reward " + "1,2,3 2,1,3 " * 20_000)
    assert "The disk is full" in capped(job, cap=resource.RLIMIT_FSIZE, at=100_000)


def with_columns(folder, count):
    rows = [["s", "a", "reward", *(f"x{n}" for n in range(count - 3))], *([str(row)] * count for row in (1, 2, 3))]
    return small_log(folder, " ".join(map(",".join, rows)))


def with_elements(folder, count):
    np.savez(folder / "log.npz", s=np.zeros((3, count)), a=np.arange(3), reward=np.arange(3))
    (job := small_log(folder, "s")).write_text(job.read_text().replace("log.csv", "log.npz"))
    return job


def with_nesting(folder, depth):
    return small_log(folder, "s,a,reward " + " ".join(f"{'[' * depth}{n}{']' * depth},{n},1" for n in (1, 2, 3)))


def in_archives(folder, depth):
    job = small_log(folder, "s,a,reward 1,1,1 2,2,2")
    for _ in range(depth):
        (folder / "log.csv").write_bytes(gzip.compress((folder / "log.csv").read_bytes()))
    return job


def with_expression(folder, length):
    return small_log(folder, "s,a 1,1 2,2", f'reward = "s+{" " * (length - 3)}a"')


def with_line(folder, length):
    return small_log(folder, f"s,a,reward,note 1,1,1,x 2,2,2,{'x' * (length - 6)} 3,3,3,x")


def with_history(folder, width):
    """16 steps back, of 240 states and one action, make 4,096."""
    states, history = {4096: (240, 16), 4097: (2048, 1)}[width]
    job = with_elements(folder, states)
    np.savez(folder / "log.npz", s=np.zeros((20, states)), a=np.arange(20) % 9, reward=np.arange(20))
    job.write_text(job.read_text().replace("[actions]", f"history = {history}\n[actions]"))
    return job


def with_choices(folder, count):
    return small_log(folder, "s,a,reward 1,1,1 2,2,2", actions=f"a = {{ values = {list(range(count))} }}")


def with_declared_size(folder, size, padding=0, is_workbook=False):
    """An archive whose directory says that it unpacks to `size`."""
    job, book = small_log(folder, "s"), openpyxl.Workbook()
    if is_workbook:
        for row in (["s", "a", "reward"], [1, 1, 1], [2, 2, 2]):
            book.active.append(row)
        book.save(folder / "log.csv")
    with zipfile.ZipFile(folder / "log.csv", "a" if is_workbook else "w") as archive:
        if not is_workbook:
            archive.writestr("a.csv", "s,a,reward\n1,1,1\n2,2,2\n")
        archive.writestr(".padding", bytes(padding))
        archive.infolist()[-1].file_size += size - sum(member.file_size for member in archive.infolist())
    return job


@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (with_columns, 4096, "4,096"),
        (with_elements, 4096, "4,096"),
        (with_nesting, 8, "9 deep"),
        (in_archives, 2, "nested"),
        (with_expression, 2000, "2000"),
        (with_line, 2**21, "2 MiB"),
        (with_history, 4096, "4,097 states"),
        (with_choices, 1024, "1,025 combinations"),
        (with_declared_size, 2**28, "200 times"),
        (partial(with_declared_size, padding=2**26), 2**33, "8 GiB"),
        (partial(with_declared_size, padding=2**23, is_workbook=True), 2**30, "1 GiB"),
    ],
)
@pytest.mark.slow
def test_a_limit_is_exact(tmp_path, make, limit, message):
    assert len(read(make(tmp_path, limit)).transitions)
    assert message in refusal(read, make(tmp_path, limit + 1))


def test_a_large_archive_may_unpack_to_200_times_its_size(tmp_path):
    most = 200 * with_declared_size(tmp_path, 2**28, padding=2**21).with_name("log.csv").stat().st_size
    assert len(read(with_declared_size(tmp_path, most, padding=2**21)).transitions)
    assert "200 times" in refusal(read, with_declared_size(tmp_path, most + 1, padding=2**21))


def test_a_value_may_be_as_large_as_1e30(tmp_path):
    assert read(small_log(tmp_path, "s,a,reward 1,1,1 -1e30,2,2 1e30,2,2 1.000001e30,2,2")).dropped == {"bad_rows": 1}


@pytest.mark.slow
@pytest.mark.parametrize(("size", "message"), [(2**28, "other than one array"), (2**28 + 1, "256 MiB")])
def test_a_packed_column_may_unpack_to_256_mib(tmp_path, size, message):
    line = {"obs": base64.b64encode(lz4.frame.compress(bytes(size))).decode(), "actions": [1], "rewards": [1]}
    (job := small_log(tmp_path, json.dumps(line, separators=(",", ":")))).write_text('[logs]\npath = "log.csv"')
    assert message in refusal(read, job)


def is_read_or_refused(job, *overrides):
    with contextlib.suppress(Refusal):
        return np.isfinite(read(job, *overrides).transitions.state).all()
    return True


@pytest.mark.slow
@settings(SEEDED, max_examples=120)
@given(
    st.sampled_from(SEEDS),
    st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 40), st.sampled_from(PIECES)), min_size=1, max_size=6),
)
def test_a_damaged_export_is_read_or_refused(tmp_path, seed, edits):
    content = bytearray(seed.read_bytes())
    for place, length, piece in edits:
        content[place : place + length] = piece
    (tmp_path / "log").write_bytes(content)
    assert is_read_or_refused(seed.with_name("job.toml"), f"logs.path={tmp_path / 'log'}")


def texts_of(*pieces):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=9).map("".join)


@pytest.mark.slow
@settings(SEEDED, max_examples=60)
@given(
    texts_of("2026", "03", "14", "Mar", "/", "-", ".", " ", "T", "08:00", "24:00", ":5", " EST", "+01", " A/B", " PM"),
    texts_of("1", "0", ".", "e", "-", " ", "%", "(", ")", "[", "]", "kW", "On", "'"),
    texts_of("s", "a", "1", "-", "**", "(", ")", "next(", "`", "'", "\u2013", "[0]", " in ", ",", "<"),
)
def test_any_time_cell_and_expression_is_read_or_refused(tmp_path, time, cell, reward):
    job = small_log(tmp_path, "s")
    (tmp_path / "log.csv").write_text(f"t,s,a,reward\n{time},1,1,1\n{time}1,{cell},2,1\n{time}2,{cell},2,1\n")
    assert all(is_read_or_refused(job, *own) for own in ([], ["logs.time=t"], [f"logs.reward={reward}"]))
