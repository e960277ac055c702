"""A user's own encoder and learner, from files beside the job."""

import shutil

import numpy as np
import onnxruntime
import pytest

from support import ROOT, RUN_QUICKLY, refusal, result_in, run, tank_job, tank_return, tank_rows, wakeline
from wakeline import Policy, export, load_job, train, tune

STATES = np.array([[row["level"], row["target"]] for row in tank_rows(3, seed=5)], np.float32)
UNJUDGED = "judge.verdict=false"
ENCODER = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, states):
        super().__init__()
        self.layers = {layers}

    def forward(self, x):
        return {forward}
"""


def job_with(folder, layers="nn.Linear(states, 8)", forward="self.layers(x)"):
    (folder / "net.py").write_text(ENCODER.format(layers=layers, forward=forward))
    return tank_job(folder, RUN_QUICKLY.replace("[train]", '[train]\nencoder = "net:Net"'))


@pytest.fixture
def example(tmp_path):
    shutil.copytree(ROOT / "examples/own-networks", tmp_path, dirs_exist_ok=True)
    own = '[train]\nencoder = "networks:FourierFeatures"\nalgorithm = "awac:AWAC"'
    return tank_job(tmp_path, RUN_QUICKLY.replace("[train]", own))


def test_the_examples_learn_the_tank_in_a_search_and_the_file_runs_without_their_code(example, tmp_path):
    longer = ["train.updates_per_iteration=150", "train.conservative_weight=0.2", "tune.candidates=2"]
    result = tune(load_job(example, longer), tmp_path / "out")
    assert result.verdict == "better" and result.candidates[result.picked].algorithm == "awac:AWAC"
    for file in tmp_path.glob("*.py"):
        file.unlink()
    assert tank_return(Policy(tmp_path / "out")) > -60
    assert "awac:AWAC" in (tmp_path / "out/report.html").read_text()


def test_the_policy_sees_the_state_only_through_the_encoder(tmp_path):
    job = job_with(tmp_path, "nn.Linear(1, 8)", "self.layers(x[:, :1])")
    run(job, tmp_path / "out", UNJUDGED)
    answers = [Policy(tmp_path / "out").predict(STATES + change) for change in ([0, 0], [0, 5], [5, 0])]
    for output in ("action", "value"):
        assert np.array_equal(answers[0][output], answers[1][output])
        assert not np.allclose(answers[0][output], answers[2][output])


def test_the_encoder_is_trained(tmp_path):
    """It starts at zero, so a policy whose encoder stayed there would give one action for every state."""
    job = job_with(tmp_path, "nn.Parameter(torch.zeros(states, 8))", "x @ self.layers")
    run(job, tmp_path / "out", UNJUDGED, "train.algorithm=td3bc", "train.updates_per_iteration=100")
    assert Policy(tmp_path / "out").act(STATES).std() > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layers", "forward", "algorithm"),
    [
        ("nn.Sequential(nn.Linear(states, 8), nn.BatchNorm1d(8), nn.Dropout(0.2))", "self.layers(x)", "cql"),
        ("nn.Conv1d(1, 4, 2)", "self.layers(x.view(len(x), 1, -1)).flatten(1)", "iql"),
        ("nn.LSTM(1, 4, batch_first=True)", "self.layers(x[..., None])[0][:, -1]", "rebrac"),
        ("nn.TransformerEncoderLayer(2, 2, 8, batch_first=True)", "self.layers(x[:, None])[:, 0]", "td3bc"),
        ("None", "torch.cat([x, x.square()], 1)", "bc"),
    ],
)
def test_a_run_with_any_layers_resumes_to_the_same_file(tmp_path, layers, forward, algorithm):
    job, keys = job_with(tmp_path, layers, forward), (UNJUDGED, f"train.algorithm={algorithm}")
    run(job, tmp_path / "whole", *keys)
    run(job, tmp_path / "parts", *keys, "train.training_iterations=1")
    assert len(run(job, tmp_path / "parts", *keys)) == 2
    whole, parts = ((tmp_path / name / "policy.onnx").read_bytes() for name in ("whole", "parts"))
    assert whole == parts
    assert onnxruntime.InferenceSession(whole).run(["action"], {"state": STATES})[0].shape == (len(STATES), 1)


def test_a_warm_start_on_shifted_logs_keeps_the_actions_and_values_and_needs_the_same_encoder(tmp_path):
    job = job_with(tmp_path, "nn.Sequential(nn.Linear(states, 8), nn.Tanh())")
    run(job, first := tmp_path / "first", UNJUDGED)
    tank_job(tmp_path, job.read_text().partition("}")[2], tank_rows(seed=1, around=510))
    frozen = [UNJUDGED, "train.actor_learning_rate=1e-12", "train.critic_learning_rate=1e-12"]
    run(job, tmp_path / "second", *frozen, start_from=first)
    before, after = (Policy(tmp_path / name).predict(STATES) for name in ("first", "second"))
    for output in ("action", "value"):
        assert after[output] == pytest.approx(before[output], rel=1e-3, abs=1e-2)

    export(first, "c", tmp_path / "c", force=True)
    resized = job_with(tmp_path, "nn.Linear(states, 4)")
    assert "changed its sizes" in refusal(train, load_job(resized), tmp_path / "third", start_from=first)
    assert "net:Net" in refusal(train, load_job(tank_job(tmp_path, RUN_QUICKLY)), tmp_path / "third", start_from=first)


@pytest.mark.parametrize(
    ("layers", "forward", "words"),
    [
        ("nn.Linear(7, 8)", "self.layers(x)", "net.py, line 12"),
        ("nn.Lineer(2, 8)", "x", "net.py, line 9"),
        ("None", "x.sum(1)", "[batch, features]"),
        ("None", "x if x.sum() == 0 else -x", "`if` on a tensor"),
        ("None", "torch.special.digamma(x.abs() + 1)", "cannot be written as ONNX"),
        ("None", "x.nan_to_num() if x.isnan().any() else x", "`if` on a tensor"),
        ("nn.GRU(states, 4)", "self.layers(x)[0]", "in a batch than alone"),
        ("None", "x x", "SyntaxError"),
    ],
)
def test_a_faulty_encoder_is_refused_before_training(tmp_path, layers, forward, words):
    assert words in refusal(train, load_job(job_with(tmp_path, layers, forward)), tmp_path / "out")
    assert not (tmp_path / "out/checkpoints").exists()


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("train.algorithm=awac:AWAK", '"AWAC"'),
        ("train.algorithm=avac:AWAC", 'no module "avac"'),
        ("train.algorithm=networks:FourierFeatures", "subclass of wakeline.Learner"),
        ("train.settings.largest=3", "largest_weight = 100.0: No row counts"),
        ("train.settings.largest_weight=many", "valid number"),
        ("actions.pump={values=[0,8]}", "takes no discrete actions"),
    ],
)
def test_a_learner_that_does_not_fit_is_refused_by_name(example, tmp_path, key, words):
    tank_job(tmp_path, example.read_text().partition("}")[2], tank_rows(pumps=[0, 8]))
    assert words in refusal(train, load_job(example, [key]), tmp_path / "out")


def test_a_learners_own_setting_reaches_its_loss(example, tmp_path):
    """With no weight on any row, the cloning loss is zero."""
    usual, none = (
        run(example, tmp_path / "out", UNJUDGED, f"train.settings.largest_weight={most}")[-1] for most in (9, 0)
    )
    assert usual["actor_loss"] > 0 == none["actor_loss"]
    assert str(tmp_path) not in str(result_in(tmp_path / "out")["provenance"])


def test_the_learners_are_listed_with_their_settings(example):
    listing = wakeline("learners", example).stdout
    assert "expectile = 0.8: Nearer to 1" in listing and "awac:AWAC (continuous): AWAC clones" in listing


CLONE = """
from wakeline import Learner


class Own(Learner):
    def losses(self, batch, generator):
        loss = self.cloning_error(batch).mean(1).lerp(self.weight, self.weight / 100) + {}
        return loss, dict(actor_loss=loss)
"""


def test_a_learner_that_trains_no_critic_exports_no_value_and_a_loss_of_nan_is_explained(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY)
    (tmp_path / "own.py").write_text(CLONE.format(0))
    run(job, tmp_path / "out", UNJUDGED, "train.algorithm=own:Own")
    assert "value" not in Policy(tmp_path / "out").predict(STATES)
    (tmp_path / "own.py").write_text(CLONE.format("batch.next_action.mean()"))
    assert "next_action" in refusal(train, load_job(job, ["train.algorithm=own:Own"]), tmp_path / "out")
