"""A large file is read in pieces, and gives what it would give whole."""

import threading
from datetime import datetime, timedelta

import numpy as np
import pytest

from support import read, refusal
from wakeline import Refusal

ROWS = 4000
JOB = """[logs]
path = "log.csv"
states = ["level", "flow"]
time = "at"
[actions]
valve = { min = 0, max = 1 }
"""
VALUES = np.random.default_rng(0).random((ROWS, 4)).round(4)
START = datetime(2026, 1, 11)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("wakeline.logs.formats.text.HEAD", 5000)
    monkeypatch.setattr("wakeline.logs.formats.text_rows.BLOCKS_IN_A_PIECE", 2)


def lines(separator=",", stamp="%Y-%m-%d %H:%M", note="x"):
    rows = [[f"{START + timedelta(minutes=n):{stamp}}", *map(str, row), note] for n, row in enumerate(VALUES)]
    text = [separator.join(row) for row in [["at", "level", "flow", "valve", "reward", "note"], *rows]]
    return [line.replace(".", ",") for line in text] if separator == ";" else text


def saved(folder, lines, end="\n", encoding="utf-8"):
    (folder / "log.csv").write_bytes(end.join(lines).encode(encoding))
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


@pytest.mark.parametrize(
    ("form", "saving"),
    [
        ({}, {}),
        ({"separator": ";", "stamp": "%d/%m/%Y %H:%M"}, {"end": "\r\n", "encoding": "utf-8-sig"}),
        ({"separator": "\t", "stamp": "%m/%d/%Y %H:%M", "note": "é"}, {"end": "\r", "encoding": "utf-16"}),
        ({"note": '"a, ""b"" c"'}, {}),
        ({"note": '"two\nlines"'}, {}),
    ],
)
def test_every_row_is_read_once_and_in_order(tmp_path, form, saving):
    dataset = read(saved(tmp_path, lines(**form), **saving))
    data = dataset.transitions
    assert np.array_equal(np.column_stack([data.state, data.action, data.reward]), VALUES[:-1])
    assert dataset.control_period == 60


@pytest.mark.parametrize("separator", ",;")
def test_late_bad_cells_and_blank_lines_cost_only_their_own_rows(tmp_path, separator):
    text = lines(separator)
    for row, column, cell in [(2500, 2, "I/O Timeout"), (3000, 1, ""), (3900, 4, "Bad")]:
        cells = text[row].split(separator)
        text[row] = separator.join([*cells[:column], cell, *cells[column + 1 :]])
    text[1000:1000] = ["", ""]
    dataset = read(saved(tmp_path, text))
    kept = np.setdiff1d(np.arange(ROWS - 1), [2498, 2499, 2998, 2999, 3898, 3899])
    assert np.array_equal(dataset.transitions.state, VALUES[kept, :2])
    assert any('row 2503: "flow" is "I/O Timeout"' in finding.message for finding in dataset.findings)


def test_a_number_that_is_written_in_another_way_far_down_is_read(tmp_path):
    text = lines(";")
    text[3500] = ";".join([text[3500].split(";")[0], "1.234,5", *text[3500].split(";")[2:]])
    assert read(saved(tmp_path, text)).transitions.state[3499, 0] == 1234.5


def test_a_quote_that_stays_open_is_refused_at_its_row(tmp_path):
    text = lines()
    text[3000] = text[3000][:-1] + '"open'
    text[3600] += '"'
    assert "row 3001 opens a quote" in refusal(read, saved(tmp_path, text))


def test_a_refusal_leaves_no_thread_behind(tmp_path):
    job, before = saved(tmp_path, ["at,level,valve,reward", "1,2,0,1"]), threading.active_count()
    with pytest.raises(Refusal, match="flow") as kept:
        read(job)
    assert kept.traceback and threading.active_count() == before
