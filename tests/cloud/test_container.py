import contextlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch

from loop_support import loop_job
from support import (
    ROOT,
    RUN_QUICKLY,
    aws_sample_lines,
    metric_lines,
    result_in,
    tank_job,
    tank_return,
    tank_rows,
    write_csv,
)
from wakeline import Policy
from wakeline.cloud.container import run_trial

QUICK = {"training_iterations": 3, "updates_per_iteration": 20, "hidden_units": 32, "model_updates": 300, "threads": 1}
SAMPLE_METRICS = """training_iteration iterations_since_restore timesteps_total time_total_s num_grad_updates_lifetime
actor_loss critic_loss cql_loss td_error td_mse sum_actor_critic_loss min_q mean_q max_q validation_mean_q
validation_critic_loss validation_actor_loss validation_cql_loss validation_td_mse""".split()  # noqa: SIM905


@pytest.fixture
def channel(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/part-0").write_text(aws_sample_lines(tank_rows()))
    return tmp_path / "train"


def variables_of(base, channel, hyperparameters=None, **variables):
    environment = {
        "SAGEMAKER_BASE_DIR": base,
        "SM_MODEL_DIR": base / "model",
        "SM_OUTPUT_DIR": base / "output",
        "SM_CHANNEL_TRAIN": channel,
        "SM_HPS": json.dumps(QUICK | (hyperparameters or {})),
        "TRAINING_JOB_NAME": "trial-001",
    }
    return {name: str(value) for name, value in (environment | variables).items()}


def start(*args, **kwargs):
    command = [sys.executable, ROOT / "training_src/train.py", "--ignored", "argument"]
    return subprocess.Popen(command, env=os.environ | variables_of(*args, **kwargs), stdout=subprocess.PIPE, text=True)


def finish(*args, **kwargs):
    """In this process, which has imported torch already."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return run_trial(variables_of(*args, **kwargs)), output.getvalue()


def test_a_trial_prints_all_metrics_and_its_last_line_describes_the_saved_model(tmp_path, channel):
    sample = {"algorithm": "CQL", "number_of_state_variables": 2, "number_of_actions": 1, "batch_size": "64"}
    status, output = finish(tmp_path, channel, sample)
    assert status == 0
    for name in [*SAMPLE_METRICS, "estimated_return"]:
        values = [float(text) for text in re.findall(f'"{name}":(.*?)[,}}]', output)]
        assert len(values) == 3 and np.isfinite(values).all()
        assert len(set(values)) == 3 or name == "estimated_return"
    last = metric_lines(output)[-1]
    assert len(last) == 20
    assert (last["num_grad_updates_lifetime"], last["timesteps_total"]) == (60, 60 * 64)
    assert last["sum_actor_critic_loss"] == pytest.approx(last["actor_loss"] + last["critic_loss"])
    assert last["min_q"] < last["mean_q"] < last["max_q"] and last["td_mse"] != last["validation_td_mse"]
    assert last["estimated_return"] == result_in(tmp_path / "model")["estimated_return"]
    pumps = [row["pump"] for row in tank_rows()]
    info = Policy(tmp_path / "model").info
    assert (info.action_min, info.action_max) == ([min(pumps)], [max(pumps)])


@pytest.mark.slow
def test_a_killed_trial_resumes_and_matches_an_uninterrupted_one(tmp_path, channel):
    longer = {"training_iterations": 8, "updates_per_iteration": 60}
    whole = metric_lines(finish(tmp_path / "whole", channel, longer)[1])
    with start(tmp_path / "killed", channel, longer) as process:
        seen = metric_lines(process.stdout.readline() + process.stdout.readline())
        process.kill()
    assert len(seen) == 2 and (tmp_path / "killed/model/policy.onnx").exists()

    other = metric_lines(
        finish(tmp_path / "killed", channel, longer | {"training_iterations": 1}, TRAINING_JOB_NAME="trial-002")[1]
    )
    assert [line["iterations_since_restore"] for line in other] == [1]
    assert sorted(path.name for path in (tmp_path / "killed/checkpoints").iterdir()) == ["trial-001", "trial-002"]

    resumed = metric_lines(finish(tmp_path / "killed", channel, longer)[1])
    assert resumed[0]["training_iteration"] > 2 and resumed[0]["iterations_since_restore"] <= 1
    clock = {"iterations_since_restore": 0, "time_total_s": 0}
    assert resumed[-1] | clock == whole[-1] | clock
    assert len({(tmp_path / name / "model/policy.onnx").read_bytes() for name in ("whole", "killed")}) == 1


def test_the_job_and_model_channels_are_used(tmp_path, trained):
    (tmp_path / "earlier").mkdir()
    with tarfile.open(tmp_path / "earlier/model.tar.gz", "w:gz") as archive:
        archive.add(trained / "out/policy.onnx", "./policy.onnx")
    tank_job(tmp_path / "job", RUN_QUICKLY)
    write_csv(tmp_path / "train/new.csv", tank_rows(12, seed=3))
    (tmp_path / "train/other.txt").write_text("not a log")
    frozen = {"actor_learning_rate": 1e-9, "logs_pattern": "*.csv"}
    channels = {"SM_CHANNEL_JOB": tmp_path / "job", "SM_CHANNEL_MODEL": tmp_path / "earlier"}
    assert finish(tmp_path, tmp_path / "train", frozen, **channels)[0] == 0
    states = [[495, 503], [507, 501]]
    np.testing.assert_allclose(Policy(tmp_path / "model").act(states), Policy(trained / "out").act(states), atol=1e-3)
    assert result_in(tmp_path / "model")["episodes"] == 12


@pytest.mark.parametrize(
    ("hyperparameters", "words"),
    [
        ({"number_of_state_variables": 5}, "number_of_state_variables is 5, but the logs have 2"),
        ({"critic_learnin_rate": 1}, 'Did you mean "critic_learning_rate"?'),
        ({"logs_pattern": "*.parquet"}, "no logged rows"),
        ({"training_iterations": 0}, "training_iterations is 0"),
        ({"critic_learning_rate": 1e6}, "diverged"),
    ],
)
def test_a_failed_trial_says_why_in_the_failure_file(tmp_path, channel, hyperparameters, words):
    status, output = finish(tmp_path, channel, hyperparameters)
    failure = (tmp_path / "output/failure").read_text()
    assert status != 0 and words in failure[:1024] and "Traceback" not in failure
    assert not metric_lines(output) and not (tmp_path / "model").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="it has a GPU")
def test_a_paid_gpu_that_cannot_be_used_fails_the_trial_at_once(tmp_path, channel):
    assert finish(tmp_path, channel, SM_NUM_GPUS=1) == (2, "")
    assert "cannot use it" in (tmp_path / "output/failure").read_text()


@pytest.mark.slow
def test_a_trial_refines_its_network_and_reports_the_policy_that_it_saves(tmp_path, channel):
    status, output = finish(tmp_path, channel, {"improve": True, "updates_per_iteration": 200})
    result, lines = result_in(tmp_path / "model"), metric_lines(output)
    plain, refined = (own for own in result["candidates"] if own["algorithm"] == "cql")
    assert status == 0 and len(lines) == 3 and refined["picked"] and refined["refined_from"] == plain["id"]
    assert lines[-1]["estimated_return"] == pytest.approx(refined["estimated_return"])
    assert tank_return(Policy(tmp_path / "model")) > tank_return(Policy(tmp_path / "model/candidate-0.onnx"))


@pytest.mark.slow
def test_a_trial_on_a_pid_loop_saves_the_law_and_the_next_starts_from_its_clone(tmp_path):
    job = loop_job(tmp_path / "job")
    logs = job.with_name("logs.csv")
    finish(tmp_path, logs, {"improve": True}, SM_CHANNEL_JOB=job.parent)
    result = result_in(tmp_path / "model")
    assert next(own["algorithm"] for own in result["candidates"] if own["picked"]).endswith("_law")
    assert "law_far_ahead" in [finding["kind"] for finding in result["findings"]]

    ratings = []
    for name, start in (("cold", {}), ("warm", {"SM_CHANNEL_MODEL": tmp_path / "model"})):
        finish(tmp_path / name, logs, {"training_iterations": 1}, SM_CHANNEL_JOB=job.parent, **start)
        ratings.append(result_in(tmp_path / name / "model")["candidates"][0]["estimated_return"])
    assert ratings[0] < result["logged_return"] < ratings[1]


@pytest.mark.parametrize("works", ["by itself", "with the library", "never"])
def test_an_old_driver_gets_the_compatibility_library(tmp_path, works):
    (tmp_path / "cuda/compat").mkdir(parents=True)
    (smi := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 535.1")
    smi.chmod(0o755)
    (tmp_path / "torch.py").write_text(
        "import os\ndef zeros(*_, **__):\n"
        f"    assert {works!r} == ('with the library' if 'compat' in os.environ['LD_LIBRARY_PATH'] else 'by itself')"
    )
    code = "import os; from wakeline.cloud.container.driver import restart_if_the_driver_is_old as restart\n"
    code += "restart(os.environ); print(os.environ['LD_LIBRARY_PATH'])"
    variables = {"SM_NUM_GPUS": "1", "CUDA_HOME": tmp_path / "cuda", "LD_LIBRARY_PATH": "/lib", "PATH": tmp_path}
    done = subprocess.run([sys.executable, "-c", code], env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == f"{tmp_path}/cuda/compat:" * (works == "with the library") + "/lib\n"
    assert "NVIDIA driver: 535.1." in done.stderr
