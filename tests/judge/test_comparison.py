"""Judging a new policy against an earlier one, on episodes that neither trained on."""

import json
import tarfile

import numpy as np
import pytest

from support import RUN_QUICKLY, read, result_in, tank_job, tank_return, tank_rows, write_csv
from wakeline import Policy, load_job, train
from wakeline.cloud.container import run_trial
from wakeline.plant.scaled_log import ScaledLog
from wakeline.training.inputs import read_inputs

MORE = [row | {"run": row["run"] + 40} for row in tank_rows(seed=1)]


def packed(folder, into):
    into.mkdir()
    with tarfile.open(into / "model.tar.gz", "w:gz") as archive:
        for name in ("policy.onnx", "result.json"):
            archive.add(folder / name, name)
    return into


def trial(folder, hyperparameters, **channels):
    environment = {f"SM_CHANNEL_{name.upper()}": str(path) for name, path in (channels | {"job": folder}).items()}
    environment |= {"SAGEMAKER_BASE_DIR": str(folder), "SM_HPS": json.dumps(hyperparameters)}
    assert run_trial({"SM_CHANNEL_TRAIN": str(folder / "logs.csv")} | environment) == 0
    return result_in(folder / "model")


@pytest.mark.parametrize("endless", [False, True])
def test_in_a_grown_log_nothing_is_held_out_that_the_earlier_policy_trained_on(tmp_path, endless):
    rows = tank_rows(400)
    rows = [row | {"run": 0, "step": step} for step, row in enumerate(rows)] if endless else rows
    old = tank_job(tmp_path / "old", RUN_QUICKLY, rows[1000:6000])
    train(load_job(old, ["train.training_iterations=1", "judge.model_updates=1"]), old.parent)
    before = ScaledLog.of(read(old), 0.97)
    after = read_inputs(load_job(tank_job(tmp_path / "new", RUN_QUICKLY, rows)), tmp_path, start_from=old.parent).log
    trained_on = before.dataset.transitions.state[~before.held_out, 0]
    assert not np.isin(after.dataset.transitions.state[after.held_out, 0], trained_on).any()
    assert after.held_out.mean() == pytest.approx(0.3, abs=0.02)


def test_episodes_that_idle_alike_are_not_taken_for_each_other(tmp_path):
    idle = {"level": 500, "target": 500, "pump": 4}
    dataset = read(tank_job(tmp_path, rows=[row | idle if row["step"] < 10 else row for row in tank_rows()]))
    first = ScaledLog.of(dataset, 0.97)
    again = ScaledLog.of(dataset, 0.97, earlier_fingerprints=first.fingerprints)
    assert again.unseen_segments == 12 and (again.held_out == first.held_out).all()


def test_the_gain_over_the_serving_policy_holds_the_truth(tmp_path, trained):
    job = tank_job(tmp_path, RUN_QUICKLY, tank_rows() + MORE)
    train(load_job(trained / "job.toml", ["train.algorithm=bc", "judge.model_updates=1"]), tmp_path / "clone")
    good, clone = packed(trained / "out", tmp_path / "good"), packed(tmp_path / "clone", tmp_path / "poor")
    given = {"serving_version": 3, "model_updates": 600}
    result = trial(job.parent, given, candidate=good, serving=clone)
    versus, truth = (
        result["versus_serving"],
        tank_return(Policy(trained / "out")) - tank_return(Policy(tmp_path / "clone")),
    )
    assert (result["verdict"], versus["verdict"], versus["version"]) == ("better", "better", 3)
    assert versus["gain"]["low"] < truth < versus["gain"]["high"]
    assert result["provenance"]["compared_on"][0]["size"] > result["provenance"]["logs"][0]["size"]
    assert "Against version 3" in (tmp_path / "model/report.html").read_text()
    assert trial(job.parent, given, candidate=good, serving=good)["versus_serving"]["verdict"] == "cannot_tell"


def test_a_trial_keeps_to_the_runs_logs_and_starts_cold_from_a_policy_that_no_longer_fits(tmp_path, trained):
    tank_job(tmp_path, RUN_QUICKLY)
    write_csv(tmp_path / "train/first.csv", tank_rows())
    write_csv(tmp_path / "train/later.csv", MORE)
    run = {"name": "run", "logs_at": "s3://plant/logs/", "logs": [{"key": "logs/first.csv", "etag": "", "size": 1}]}
    run |= {"job_file": None, "code": "s3://plant/code", "model": None, "routine": True, "group": "group"}
    (tmp_path / "run.json").write_text(json.dumps(run))
    given = {"hidden_units": 16, "cold_if_unfit": True, "model_updates": 1}
    result = trial(tmp_path, given, train=tmp_path / "train", run=tmp_path, model=trained / "out")
    assert ([log["name"] for log in result["provenance"]["logs"]], result["warm_started"]) == (["first.csv"], False)
    assert any("starts cold" in finding["message"] for finding in result["findings"])
