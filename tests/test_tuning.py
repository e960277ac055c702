import hashlib

import pytest

from support import RUN_QUICKLY, result_in, tank_job, tank_return, wakeline
from wakeline import Policy, load_job, train


def tune(job, out, *overrides):
    done = wakeline("tune", job, "--out", out, *(part for override in overrides for part in ("--set", override)))
    assert done.returncode == 0, done.stderr
    return result_in(out)


def test_one_seed_gives_one_result_and_train_reproduces_the_pick(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY)
    settings = ["tune.candidates=5", "train.threads=2", "train.updates_per_iteration=150"]
    result = tune(job, tmp_path / "a", *settings)
    assert result == tune(job, tmp_path / "b", *settings)
    assert result["policy_sha256"] == hashlib.sha256((tmp_path / "b/policy.onnx").read_bytes()).hexdigest()

    candidates = result["candidates"]
    for key in ("critic_learning_rate", "conservative_weight"):
        assert len({candidate["settings"][key] for candidate in candidates}) == 5
    (picked,) = [candidate for candidate in candidates if candidate["picked"]]
    assert picked["estimated_return"] == max(candidate["estimated_return"] for candidate in candidates)
    assert tank_return(Policy(tmp_path / "a")) > -50
    assert (result["format_version"], result["verdict"], result["gain"]) == (1, "cannot_tell", None)

    same = [f"train.{key}={value!r}" for key, value in picked["settings"].items()]
    alone = train(load_job(job, [*same, "train.updates_per_iteration=150"]), tmp_path / "c")
    assert alone.estimated_return == pytest.approx(picked["estimated_return"], abs=3)


def test_a_diverged_candidate_is_marked_and_never_picked(tmp_path):
    ranges = ["tune.critic_learning_rate=[1e-4, 1e6]", "tune.conservative_weight=2", "tune.objective=td_mse"]
    candidates = tune(tank_job(tmp_path, RUN_QUICKLY), tmp_path, "tune.candidates=6", *ranges)["candidates"]
    wild = [candidate for candidate in candidates if candidate["settings"]["critic_learning_rate"] > 100]
    assert wild and all(candidate["status"] == "diverged" and not candidate["picked"] for candidate in wild)
    assert {candidate["settings"]["conservative_weight"] for candidate in candidates} == {2}
    trained = [candidate for candidate in candidates if candidate["status"] == "trained"]
    assert min(trained, key=lambda candidate: candidate["td_mse"])["picked"]


def test_the_time_limit_stops_a_training_that_would_take_days(tmp_path):
    endless = ["train.training_iterations=1000", "train.updates_per_iteration=1000000", "judge.model_updates=1000000"]
    result = tune(tank_job(tmp_path, RUN_QUICKLY), tmp_path, "tune.minutes=0.1", *endless)
    assert all(0 < candidate["updates"] < 1_000_000 for candidate in result["candidates"])
    assert Policy(tmp_path).act([[500, 500]]).shape == (1, 1)


def test_the_demo_prints_a_true_return_above_the_logs(tmp_path):
    short = ["tune.candidates=2", "tune.minutes=5", "train.training_iterations=6", "judge.model_updates=800"]
    done = wakeline("demo", "--out", tmp_path, *(part for override in short for part in ("--set", override)))
    assert done.returncode == 0, done.stderr
    logged, tuned = (float(line.split()[-1]) for line in done.stdout.splitlines()[-2:])
    assert logged == pytest.approx(result_in(tmp_path)["logged_return"], abs=0.1)
    assert tuned > 2 * logged
    assert "Tuning: " in done.stderr
