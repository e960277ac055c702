"""A run's files change together or not at all, and no other command takes their place."""

import errno
import os
import shutil

import pytest

from loop_support import BRIEFLY, LIMITED
from support import ROOT, refusal
from wakeline import evaluate, load_job

pytestmark = pytest.mark.xdist_group("loop")


@pytest.fixture
def job(loop_run):
    return load_job(loop_run.parent / "job.toml", [*BRIEFLY, LIMITED])


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_evaluate_does_not_replace_a_runs_verdict(job, loop_run):
    before = files_in(loop_run)
    for policy in (loop_run, ROOT / "tests/stored/history", {"valve": {"p": 1, "i": 600}}):
        assert "holds a run" in refusal(evaluate, job, policy, loop_run)
    assert files_in(loop_run) == before


def test_evaluate_gives_a_run_the_plant_that_it_lacks_and_a_full_disk_changes_nothing(
    job, loop_run, tmp_path, monkeypatch
):
    run = shutil.copytree(loop_run, tmp_path / "run")
    (run / "plant.npz").unlink()
    before = files_in(run)
    evaluate(job, run, run)
    assert (after := files_in(run)).pop("plant.npz") and after == before

    (run / "policy.onnx").unlink()
    before, room = files_in(run), iter(range(2))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        evaluate(job, {"valve": {"p": 1, "i": 600}}, run)
    assert files_in(run) == before
