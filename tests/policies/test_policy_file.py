import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from support import refusal, tank_rows, wakeline
from wakeline import Policy
from wakeline.compute.encoder import Encoder
from wakeline.compute.kernels import normalised_relu
from wakeline.compute.networks import forward
from wakeline.compute.scaling import Scaling
from wakeline.exporting.policy_files import policy_onnx
from wakeline.policies.learner import Config
from wakeline.policies.learners.cql import CQL, DiscreteCQL
from wakeline.policies.learners.td3bc import TD3BC
from wakeline_core.policy import PolicyInfo

LOW, HIGH = np.array([-0.1, 1000.0]), np.array([0.1, 3000.0])
SCALING = Scaling(np.array([5.0, -300, 0]), np.array([2.0, 40, 1e-3]), LOW, HIGH, 2.0, 3.0, discount=0.5)
WEIGHTS = CQL.initial_weights(Config(states=3, actions=2, number_of_layers=3), seed=0)


def exported(weights=WEIGHTS, scaling=SCALING):
    info = PolicyInfo(algorithm="any", states=["x", "y", "z"], actions=["u", "v"], action_min=LOW, action_max=HIGH)
    content = policy_onnx(info, None, (weights, scaling))
    onnx.checker.check_model(content, full_check=True)
    return onnxruntime.InferenceSession(content)


@pytest.mark.parametrize(("kind", "activation"), [(CQL, torch.relu), (TD3BC, normalised_relu)])
def test_the_onnx_file_agrees_with_the_torch_networks(kind, activation):
    standard = torch.randn(1, 50, 3, generator=torch.Generator().manual_seed(0))
    states = (standard[0].numpy() * SCALING.state_scale + SCALING.state_mean).astype(np.float32)
    action, value = exported(WEIGHTS._replace(architecture=kind.architecture_with(Encoder(), False))).run(
        ["action", "value"], {"state": states}
    )
    unit = forward(WEIGHTS.actor, standard)[..., :2].tanh()
    q = forward(WEIGHTS.critics, torch.cat([standard, unit], dim=2).repeat(2, 1, 1), activation).amin(0)
    np.testing.assert_allclose(action, LOW + (unit[0].numpy() + 1) / 2 * (HIGH - LOW), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(value, 3 * q.numpy() + 2 / (1 - 0.5), rtol=1e-4)


@pytest.mark.parametrize("dueling", [False, True])
def test_a_discrete_policy_gives_the_logged_values_of_its_best_choice(dueling):
    choices = np.array([[-0.1, 1000], [0.1, 1000], [0.1, 3000]])
    weights = DiscreteCQL.initial_weights(
        Config(states=3, actions=3, discrete=True, settings={"dueling": dueling}), seed=0
    )
    standard = 9 * torch.randn(1, 50, 3, generator=torch.Generator().manual_seed(0))
    states = SCALING.logged_states(standard[0].numpy()).astype(np.float32)
    action, value = exported(weights, replace(SCALING, choices=choices)).run(["action", "value"], {"state": states})
    q = forward(weights.actor, standard)[0].numpy()
    if dueling:
        q = forward(weights.critics, standard)[0].numpy() + q - q.mean(1, keepdims=True)
    np.testing.assert_allclose(action, choices[q.argmax(1)])
    np.testing.assert_allclose(value[:, 0], 3 * q.max(1) + 4, rtol=1e-4, atol=1e-4)


def test_actions_stay_within_the_limits_for_extreme_states():
    states = np.random.default_rng(0).normal(0, 1e9, (500, 3)).astype(np.float32)
    action, std = exported().run(["action", "action_std"], {"state": states})
    assert (action >= LOW).all() and (action <= HIGH).all() and (std > 0).all()
    assert np.abs(action[:, 0]).max() == pytest.approx(0.1)


def test_predict_agrees_with_the_onnx_file(trained):
    states = np.array([[row["level"], row["target"]] for row in tank_rows()], np.float32)
    (expected,) = onnxruntime.InferenceSession(trained / "out/policy.onnx").run(["action"], {"state": states})
    for asked in ([trained / "logs.csv"], ["--state", ",".join(map(str, states[0]))]):
        answers = [json.loads(line) for line in wakeline("predict", trained / "out", *asked).stdout.splitlines()]
        assert len(answers) in (1, len(states))
        np.testing.assert_allclose(
            [answer["action"]["pump"] for answer in answers], expected[: len(answers), 0], atol=1e-4
        )


@pytest.mark.parametrize(
    ("states", "words"), [([[1, 2, 3]], "shape"), ([[1, np.nan]], "target"), ([["a", "b"]], "numbers")]
)
def test_bad_states_are_refused(trained, states, words):
    assert words in refusal(Policy(trained / "out").act, states)
