import hashlib
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from loop_support import BRIEFLY, loop_job
from service import wait_for
from support import RUN_QUICKLY, result_in, tank_job, tank_return, tank_rows, wakeline
from wakeline import Policy, load_job, train
from wakeline import tune as run_tune
from wakeline.exporting.candidate import Network
from wakeline.search.halving import SuccessiveHalving
from wakeline.search.plan import Plan
from wakeline.simulators import PLANTS
from wakeline.training.inputs import read_inputs
from wakeline.training.problem import config_of


def tune(job, out, *overrides):
    run_tune(load_job(job, overrides), out)
    return result_in(out)


@pytest.mark.slow
def test_one_seed_gives_one_result_and_train_reproduces_the_pick(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY)
    settings = ["tune.candidates=7", "train.threads=2", "train.updates_per_iteration=150"]
    result = tune(job, tmp_path / "a", *settings)
    assert result == tune(job, tmp_path / "b", *settings)
    assert result["policy_sha256"] == hashlib.sha256((tmp_path / "b/policy.onnx").read_bytes()).hexdigest()

    candidates = result["candidates"]
    assert len(candidates) == 7
    assert {candidate["algorithm"] for candidate in candidates} == {"cql", "td3bc", "rebrac", "iql", "bc"}
    assert len({str(candidate["settings"]) + candidate["algorithm"] for candidate in candidates}) == 7
    assert {candidate["updates"] for candidate in candidates} == {300, 450, 1200}
    (picked,) = [candidate for candidate in candidates if candidate["picked"]]
    assert picked["estimated_return"] == max(candidate["estimated_return"] for candidate in candidates)
    assert tank_return(Policy(tmp_path / "a")) > -50
    assert (result["format_version"], result["verdict"]) == (1, "better")

    same = [f"train.{key}={value!r}" for key, value in picked["settings"].items()]
    alone = train(
        load_job(
            job,
            [
                *same,
                "train.updates_per_iteration=150",
                f"train.algorithm={picked['algorithm']}",
                f"train.training_iterations={picked['kept_at_update'] // 150}",
            ],
        ),
        tmp_path / "c",
    )
    assert alone.estimated_return == pytest.approx(picked["estimated_return"], abs=3)


@pytest.mark.slow
def test_refining_improves_the_leader_and_keeps_it_from_a_trip_that_the_log_never_shows(tmp_path):
    plant = PLANTS["reactor"]
    logged = plant.controller(0.3, 0.4)
    job = plant.write_job(tmp_path, logged, episodes=100, seed=1)
    result = tune(
        job,
        tmp_path,
        "tune.candidates=8",
        "train.training_iterations=2",
        "train.updates_per_iteration=600",
        "judge.model_updates=1000",
        "tune.algorithms=iql",
        "train.batch_size=32",
    )
    (picked,) = [candidate for candidate in result["candidates"] if candidate["picked"]]
    assert len(result["candidates"]) == 8 and picked["refined_from"] is not None
    assert plant.policy_return(Policy(tmp_path).act, 200) > plant.mean_return(logged, 200) + 25


@pytest.mark.slow
def test_refining_makes_a_good_policy_of_a_learner_that_has_hardly_trained(tmp_path):
    settings = ["tune.candidates=8", "tune.algorithms=iql", "tune.actor_learning_rate=1e-7", "train.batch_size=4"]
    lengths = ["train.training_iterations=1", "train.updates_per_iteration=600", "train.hidden_units=16"]
    result = tune(tank_job(tmp_path, RUN_QUICKLY), tmp_path, *settings, *lengths)
    (picked,) = [candidate for candidate in result["candidates"] if candidate["picked"]]
    assert picked["refined_from"] is not None and tank_return(Policy(tmp_path)) > -100


@pytest.mark.parametrize("refine", ["true", "false"])
def test_refining_can_be_turned_off(tmp_path, refine):
    job = load_job(tank_job(tmp_path), ["tune.candidates=8", f"tune.refine={refine}"])
    inputs = read_inputs(job, tmp_path)
    problem = SimpleNamespace(config=config_of(inputs), rates=True, cloning_updates=2000)
    halving = SuccessiveHalving(job, Plan.of(inputs, problem, 60, 2, torch.device("cpu")))
    while task := halving.next_task():
        for outcome in task.outcomes:
            outcome.policy, outcome.candidate.estimated_return = Network("trained"), 1
        halving.report(task, task.outcomes)
    refined = [outcome.candidate.refined_from is not None for outcome in halving.outcomes]
    assert (len(refined), sum(refined)) == (8, refine == "true")


@pytest.mark.parametrize("seconds", [8, 160])
def test_with_little_time_refining_does_not_wait_for_every_learner(tmp_path, seconds):
    inputs = read_inputs(load_job(tank_job(tmp_path)), tmp_path)
    problem = SimpleNamespace(config=config_of(inputs), rates=True, cloning_updates=2000)
    halving = SuccessiveHalving(inputs.job, Plan.of(inputs, problem, seconds, 2, torch.device("cpu")))
    task = halving.next_task()
    for outcome in task.outcomes:
        outcome.policy, outcome.candidate.estimated_return = Network("trained"), 1
    halving.report(task, task.outcomes)
    assert halving.next_task().refines == (seconds == 8)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_tuning_on_a_gpu_learns_the_tank_with_every_step_captured(tmp_path):
    settings = ["tune.candidates=12", "train.device=cuda", "train.updates_per_iteration=150"]
    done = wakeline("tune", tank_job(tmp_path, RUN_QUICKLY), "--out", tmp_path, *(f"--set={s}" for s in settings))
    assert done.returncode == 0 and "could not be captured" not in done.stderr, done.stderr
    assert tank_return(Policy(tmp_path)) > -50


@pytest.mark.slow
def test_a_controller_that_is_no_pid_is_cloned_where_the_log_cannot_show_what_another_action_does(tmp_path):
    plant = PLANTS["warehouse"]
    job = plant.write_job(tmp_path, plant.controller(0.3, 0), episodes=30, seed=1)
    result = tune(
        job,
        tmp_path,
        "tune.candidates=2",
        "train.training_iterations=1",
        "train.updates_per_iteration=50",
        "judge.model_updates=600",
    )
    assert (result["verdict"], Policy(tmp_path).info.algorithm) == ("cannot_tell", "bc")
    assert plant.policy_return(Policy(tmp_path).act) == pytest.approx(plant.mean_return(plant.controller(0.3)), rel=0.1)


def test_a_diverged_candidate_is_marked_and_never_picked(tmp_path):
    ranges = [
        "tune.critic_learning_rate=[1e-4, 1e6]",
        "tune.conservative_weight=2",
        "tune.objective=td_mse",
        "tune.algorithms=cql",
    ]
    candidates = tune(tank_job(tmp_path, RUN_QUICKLY), tmp_path, "tune.candidates=6", *ranges)["candidates"]
    candidates = [candidate for candidate in candidates if candidate["algorithm"] != "bc"]
    wild = [candidate for candidate in candidates if candidate["settings"]["critic_learning_rate"] > 100]
    assert wild and all(candidate["status"] == "diverged" and not candidate["picked"] for candidate in wild)
    assert {candidate["settings"]["conservative_weight"] for candidate in candidates} == {2}
    trained = [candidate for candidate in candidates if candidate["status"] == "trained"]
    assert min(trained, key=lambda candidate: candidate["td_mse"])["picked"]


@pytest.mark.slow
def test_the_time_limit_stops_a_training_that_would_take_days(tmp_path):
    endless = ["train.training_iterations=1000", "train.updates_per_iteration=1000000", "judge.model_updates=1000000"]
    result = tune(tank_job(tmp_path, RUN_QUICKLY), tmp_path, "tune.minutes=0.1", *endless)
    assert all(0 < candidate["updates"] < 1_000_000 for candidate in result["candidates"])
    assert Policy(tmp_path).act([[500, 500]]).shape == (1, 1)
    assert result["findings"][-1]["kind"] == "out_of_time"
    assert result["verdict"] == "better" or result["next_step"].startswith("Raise [tune] minutes")


@pytest.mark.slow
def test_the_demo_prints_a_true_return_above_the_logs(tmp_path):
    short = ["tune.candidates=2", "tune.minutes=5", "train.training_iterations=1", "judge.model_updates=400"]
    done = wakeline("demo", "--out", tmp_path, *(part for override in short for part in ("--set", override)))
    assert done.returncode == 0, done.stderr
    logged, tuned = (float(line.split()[-1]) for line in done.stdout.splitlines()[-2:])
    assert result_in(tmp_path)["gain"]["low"] < tuned - logged < result_in(tmp_path)["gain"]["high"]
    assert tuned > 0.7 * logged
    assert "Tuning: " in done.stderr and "could not be captured" not in done.stderr


@pytest.mark.slow
def test_discrete_actions_are_tuned_and_can_be_warm_started(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY, tank_rows(pumps=[0, 4, 8]))
    settings = ["actions.pump={ values = [0, 4, 8] }", "train.updates_per_iteration=150", "train.dueling=true"]
    result = tune(job, tmp_path, "tune.candidates=3", *settings)
    assert {candidate["algorithm"] for candidate in result["candidates"]} == {"cql", "iql", "bc"}
    states = [[485, 500], [500, 500], [515, 500]]
    assert Policy(tmp_path).act(states).tolist() == [[8], [4], [0]]

    train(load_job(job, settings), tmp_path)
    shifted = tank_job(tmp_path / "new", RUN_QUICKLY, tank_rows(seed=1, around=520, pumps=[0, 4, 8]))
    train(load_job(shifted, [*settings, "train.critic_learning_rate=1e-9"]), shifted.parent, start_from=tmp_path)
    assert Policy(shifted.parent).predict(states)["value"] == pytest.approx(
        Policy(tmp_path).predict(states)["value"], rel=1e-3
    )


def started_search(tmp_path, *settings):
    """Once it has checkpointed three tasks."""
    (scratch := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "wakeline", "tune", tmp_path / "job.toml", "--out", tmp_path / "out"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    process = subprocess.Popen(
        [*command, *(f"--set={s}" for s in settings)], env=environment, stderr=subprocess.DEVNULL
    )
    wait_for(lambda: list(tmp_path.glob("out/checkpoints/search-*/task-2.npz")))
    return process


@pytest.mark.slow
def test_a_search_that_is_terminated_leaves_no_temporary_file_and_resumes_to_the_same_result(tmp_path, caplog):
    job = loop_job(tmp_path)
    settings = [*BRIEFLY, "tune.candidates=4", "train.updates_per_iteration=400", "train.batch_size=16"]
    process = started_search(tmp_path, *settings)
    workers = psutil.Process(process.pid).children()
    process.terminate()
    assert process.wait(60) == 143 and not list((tmp_path / "tmp").glob("wakeline*"))
    assert workers and not any(worker.is_running() for worker in workers)
    with caplog.at_level("INFO", "wakeline"):
        resumed = tune(job, tmp_path / "out", *settings)
    assert "Resuming the search after" in caplog.text and not (tmp_path / "out/checkpoints").exists()
    assert resumed == tune(job, tmp_path / "whole", *settings)
