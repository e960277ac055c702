"""Writes policy.onnx: a controller's step, its guards and, for a learner, what its networks can say beside
the action.
"""

import base64
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx
import torch
from torch import Tensor

from wakeline.compute.encoder import Encoder
from wakeline.compute.scaling import Scaling
from wakeline.exporting.guards import guarded, guarded_width, guarded_without_memory, monitor
from wakeline.exporting.named_weights import ENCODER_KEY, TEMPERATURE_KEY, named, networks_in
from wakeline.exporting.tracing import Named, NoBranches, traced
from wakeline.logs.fingerprints import FINGERPRINTS_KEY, NO_FINGERPRINTS, encoded
from wakeline.plant.scaled_log import ScaledLog
from wakeline.plant.sensor_checks import SensorChecks
from wakeline.policies.actor import Actor, units_of
from wakeline.policies.architecture import LOG_STD_MAX, LOG_STD_MIN, Weights, decided, masked
from wakeline.policies.controller import Controller
from wakeline.policies.interface import float32_inside
from wakeline_core import __version__
from wakeline_core.errors import Refusal, quoted
from wakeline_core.policy import METADATA_KEY, MONITOR_KEY, POLICY_FILE, OnnxPolicy, PolicyInfo
from wakeline_core.user_code import blamed

LEAST_SLOPE = 1e-7  # Of tanh, so that a deviation at a limit stays above zero.


def policy_onnx(
    info: PolicyInfo,
    controller: Controller | None,
    learner: tuple[Weights, Scaling] | None = None,
    log: ScaledLog | None = None,
) -> bytes:
    """Writes a `controller`, whose actor may be a `learner`'s; or with no controller, that learner's networks alone."""
    inputs, stored, metadata = {"state": len(info.states)}, {}, {METADATA_KEY: info.model_dump_json()}
    in_a_loop = bool(log and log.dataset.control.is_a_loop and not info.lineage)
    checks = log.sensor_checks if log and (info.has_memory or in_a_loop) else None
    if controller and checks and info.has_memory:
        inputs |= {"last_action": len(info.actions), "memory": guarded_width(controller, checks)}
    elif checks:
        metadata[MONITOR_KEY] = _monitor_text(checks, info)
    if learner:
        stored = named(learner[0]) | units_of(learner[1])
        metadata[TEMPERATURE_KEY] = repr(learner[0].log_temperature.item())
        metadata[ENCODER_KEY] = learner[0].architecture.encoder.name

    def step(given: Named) -> Named:
        ports = [given[name][None, None] for name in inputs]
        actor = learner and Actor.of(learner[0].architecture, networks_in(given)[0], learner[1], given)

        def answer(state: Tensor) -> dict[str, Tensor]:
            if controller:
                return {"action": controller.from_the_state_alone(state)}
            assert learner and actor
            return _network_outputs(actor, learner[1], given, state)

        if controller and checks and info.has_memory:
            outputs = guarded(replace(controller, actor=actor or None), info, checks, *ports)
        else:
            outputs = guarded_without_memory(answer, controller, info, in_a_loop, ports[0])
        return {name: output.flatten(0, -2) for name, output in outputs.items()}

    model = traced(step, inputs, stored)
    model.producer_name, model.producer_version = "wakeline", __version__
    onnx.helper.set_model_props(
        model, metadata | {FINGERPRINTS_KEY: encoded(log.fingerprints if log else NO_FINGERPRINTS)}
    )
    return model.SerializeToString()


def _monitor_text(checks: SensorChecks, info: PolicyInfo) -> str:
    widths = {"state": len(checks.low), "last_action": len(info.actions), "memory": checks.memory_width}
    return base64.b64encode(
        traced(lambda given: monitor(checks, info, **given), widths, {}).SerializeToString()
    ).decode()


def _network_outputs(actor: Actor, scaling: Scaling, stored: Named, state: Tensor) -> dict[str, Tensor]:
    """Gives `action`, and whichever of `action_std`, `value` and `q_values` the learner has."""
    architecture, critics = actor.architecture, networks_in(stored)[1]
    head, seen = actor.head(state), actor.standardised(state)
    outputs = {"action": actor.action(head)}

    def in_reward_units(q: Tensor) -> Tensor:
        return q * stored["value_scale"] + stored["value_shift"]

    if architecture.scores_are_values:
        q = architecture.q_values(actor.layers, critics, seen)
        outputs["value"] = in_reward_units(masked(q, seen, actor.mask).amax(-1, keepdim=True))
        return outputs | ({"q_values": in_reward_units(q)} if architecture.gives_q_values else {})
    if architecture.discrete:
        return outputs
    low, high = map(torch.from_numpy, float32_inside(scaling.action_min, scaling.action_max))
    outputs["action"], (mean, log_std) = outputs["action"].clamp(low, high), head.split(len(actor.reach), dim=-1)
    if architecture.is_stochastic:  # The Gaussian's deviation is carried through the slope of tanh.
        deviation = log_std.clamp(LOG_STD_MIN, LOG_STD_MAX).exp() * (1 - mean.tanh() ** 2).clamp(min=LEAST_SLOPE)
        outputs["action_std"] = (deviation * actor.reach)[..., : actor.continuous] @ actor.placed
    if critics:
        q = architecture.twin_q(critics, seen[0], decided(mean.tanh(), scaling.mixed_count))
        outputs["value"] = in_reward_units(q.amin(1)[..., None])
    return outputs


def require_exportable(encoder: Encoder, states: int) -> None:
    """Refuses, before any training, a user's encoder whose file would not give what it gives in torch."""
    what, generator = f"[train] encoder {quoted(encoder.name)}", torch.Generator().manual_seed(0)
    (values,) = encoder.initial(1, generator)

    def step(given: Named) -> Named:
        return {"action": encoder([given["values"]], given["state"][None])[0]}

    with blamed(f"{what} cannot be written as ONNX"):
        file = OnnxPolicy(traced(step, {"state": states}, {"values": values}).SerializeToString(), what)
    for batch in (1, 64):
        state = 2 * torch.randn(batch, states, generator=generator)
        with blamed(f"{what} fails on {batch} states"), NoBranches(what):
            wanted, alone = (step({"values": values, "state": rows})["action"] for rows in (state, state[-1:]))
        if not torch.allclose(wanted[-1:], alone, rtol=1e-3, atol=1e-4, equal_nan=True):
            raise Refusal(
                f"{what} gives a row other features in a batch than alone. It must treat each row by itself, so give "
                "a recurrent or attention layer the shape [batch, steps, inputs]."
            )
        found = file.run(state.numpy(), ["action"])["action"]
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=1e-3, atol=1e-4):
            raise Refusal(
                f"{what} gives other features as ONNX than in torch. Its forward must be finite, draw nothing at "
                "random in eval mode, and choose by torch.where, not by an `if` on a tensor's values."
            )


def chances_of(policy: bytes, info: PolicyInfo) -> Callable[[np.ndarray], np.ndarray] | None:
    """Returns what gives each discrete choice's chance. Only a clone's scores, and PPO's, are a distribution's."""
    graph = (model := onnx.load_model_from_string(policy)).graph
    scores = [node.input[0] for node in graph.node if node.op_type == "ArgMax"]
    if not scores or info.algorithm not in ("bc", "ppo"):
        return None
    graph.node.append(onnx.helper.make_node("Softmax", scores[-1:], ["chances"]))
    graph.output.append(onnx.helper.make_tensor_value_info("chances", onnx.TensorProto.FLOAT, None))
    extended = OnnxPolicy(model.SerializeToString(), POLICY_FILE)
    return lambda x: extended.run(x.astype(np.float32), ["chances"])["chances"].reshape(len(x), -1).astype(float)
