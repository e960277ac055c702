"""What version 0.1.0 wrote still opens. `stored/` is the output of its `wakeline train` on the tank's log."""

import shutil

import pytest

from support import ROOT, tank_rows, write_csv
from wakeline import Policy, load_job, train
from wakeline.predict import answers
from wakeline_core.result import Result


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(ROOT / "tests/stored", tmp_path, dirs_exist_ok=True)
    write_csv(tmp_path / "logs.csv", tank_rows())
    return tmp_path


def test_a_stored_result_and_policy_open(stored):
    assert Result.model_validate_json((stored / "result.json").read_bytes()).transitions == 760
    assert Policy(stored).info.states == ["level", "target"]
    assert len(list(answers(stored, str(stored / "logs.csv"), []))) == 800
    assert train(load_job(stored / "job.toml"), stored / "warm", start_from=stored).warm_started


def test_a_stored_checkpoint_is_resumed(stored):
    lines = []
    train(load_job(stored / "job.toml", ["train.training_iterations=2"]), stored, on_metrics=lines.append)
    assert [(line["training_iteration"], line["iterations_since_restore"]) for line in lines] == [(2, 1)]
