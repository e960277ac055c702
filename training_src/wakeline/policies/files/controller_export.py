"""policy.onnx for a law, and for any policy with a memory: the controller's own step, traced."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from wakeline.compute.scaling import Scaling
from wakeline.policies.controller import Controller
from wakeline.policies.files.export import add_learner, finished
from wakeline.policies.files.tracing import Graph, Traced
from wakeline.policies.laws.pid import Pid
from wakeline.policies.learners.population import Weights
from wakeline_core.policy import PolicyInfo

TRUSTED_SPANS = 5  # A reading further than this beyond its logged range is taken for a fault.
_ANY_READING = 1e30


def controller_onnx(
    controller: Controller, info: PolicyInfo, fingerprints: np.ndarray, learner: tuple[Weights, Scaling] | None = None
) -> bytes:
    """A `learner` is the controller's actor. Its initializers keep their names, for a warm start."""
    graph, actions, width = Graph(), len(info.actions), controller.memory_width
    if learner:
        weights = learner[0]._replace(critics=[])

        def actor(features: Traced) -> Traced:
            add_learner(graph, weights, learner[1], "bc", features.name, "asked")
            return Traced(graph, "asked", actions)

        controller = replace(controller, actor=actor)
    inputs = {"state": len(info.states)} | ({"last_action": actions, "memory": width} if width else {})
    state, *remembered = (Traced(graph, name, size) for name, size in inputs.items())
    if width:
        outputs = _guarded(controller, info, state, *remembered)
    else:
        outputs = {"action": controller.step(state, None, None)[0]}
    for name, value in outputs.items():
        graph.op("Identity", value.name, name=name)
    widths = {name: value.shape[-1] for name, value in outputs.items()}
    return finished(graph, inputs, widths, info, fingerprints, learner[0] if learner else None)


def _guarded(
    controller: Controller, info: PolicyInfo, state: Traced, last_action: Traced, memory: Traced
) -> dict[str, Traced]:
    """Where a reading cannot be trusted, the last action is held, and the memory is left as it was."""
    ports, (low, high) = controller.ports, _trusted_range(controller, info)
    known = last_action.abs() < _ANY_READING  # Every comparison with NaN is false.
    middle = 0 * memory[..., :1] + (ports.low + ports.high) / 2
    applied = torch.where(known, last_action, torch.where(memory[..., :1] > 0.5, controller.given(memory), middle))  # type: ignore[call-overload]
    sound = torch.cat([(state > low).float() * (state < high).float(), known.float()], dim=-1)  # type: ignore[list-item]
    in_range = (1 - sound) @ torch.ones(sound.shape[-1], 1) < 0.5
    action, next_memory = controller.step(state, applied, memory)
    outputs: dict[str, Any] = {
        "action": torch.where(in_range, action, applied.clamp(ports.low, ports.high)),
        "next_memory": torch.where(in_range, next_memory, memory),  # type: ignore[call-overload]
        "in_range": in_range.float(),
    }
    return outputs


def _trusted_range(controller: Controller, info: PolicyInfo) -> tuple[np.ndarray, np.ndarray]:
    """A state that never moved, such as a fixed set point, has no range to go by.

    A law holds far beyond a quiet log's range, and to freeze it in a real upset would be worse than any bad reading.
    """
    low, high = np.array(info.state_min), np.array(info.state_max)
    room = np.where(high > low, TRUSTED_SPANS * (high - low), _ANY_READING)
    if controller.law and not controller.actor:
        room = np.maximum(room, 2 * np.maximum(-low, high))
    if isinstance(law := controller.law, Pid) and not controller.actor:
        gain, span = law.proportional.abs().flatten(), controller.ports.high - controller.ports.low
        band = torch.where(gain > 0, span / gain, 0) * (law.wiring.measurement + law.wiring.set_point)
        room = np.maximum(room, band.amax(1).numpy())
    return low - room, high + room
