"""A policy as it runs: a law, a network, or a network that trims a law, with its memory and its limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.device import on_device
from wakeline.compute.networks import Layers, initial_layers
from wakeline.compute.scaling import Scaling
from wakeline.logs.control.laws import PidLaw
from wakeline.policies.laws.on_off import OnOff
from wakeline.policies.laws.pid import HANDOVER_RATE, Pid
from wakeline.policies.laws.wiring import Moment
from wakeline.policies.learners.population import act
from wakeline.policies.ports import Ports

OBEYED_WITHIN = 0.01  # Of an action's range. Valves and historians round.
TRIM_UNITS = 32
FARTHEST_INPUT = 6.0  # In standard deviations. Further out a trim stays as it is, and the law goes on alone.


class Actor(NamedTuple):
    """Learners' networks, in the log's units."""

    layers: Layers
    mean: Tensor
    scale: Tensor
    to_units: Tensor  # [outputs, actions]
    middle: Tensor
    discrete: bool

    @classmethod
    def of(cls, layers: Layers, scaling: Scaling) -> Self:
        discrete = scaling.choices is not None
        to_units = (scaling.choices, 0.0) if discrete else (np.diag(scaling.action_reach), scaling.action_middle)
        parts = scaling.state_mean, scaling.state_scale, *to_units
        mean, scale, matrix, middle = (
            torch.tensor(part, dtype=torch.float32, device=layers[0].device) for part in parts
        )
        return cls(layers, mean, scale, matrix, middle, discrete)

    def __call__(self, features: Tensor) -> Tensor:
        members, policies, lanes, width = features.shape
        inputs = ((features - self.mean) / self.scale).transpose(0, 1).reshape(policies, -1, width)
        action = act(self.layers, inputs, self.discrete) @ self.to_units + self.middle
        return action.view(policies, members, lanes, -1).transpose(0, 1)


class Trim(NamedTuple):
    """A small network beside a PID, for what that cannot do: a curved plant, a gain that moves, a long dead time."""

    layers: Layers  # Each without an axis for networks.
    view: Tensor  # [features, inputs]: also each loop's error, and all standardised.
    offset: Tensor
    size: Tensor  # For each action, of a push of 1.
    free: Tensor  # For each action: 0 where its loop is to be left as it is.

    @classmethod
    def at_rest(cls, view: Tensor, offset: Tensor, size: Tensor, free: Tensor, seed: int) -> Self:
        sizes = [view.shape[1], TRIM_UNITS, TRIM_UNITS, 2 * len(size)]
        *hidden, last, bias = (layer[0] for layer in initial_layers(sizes, 1, torch.Generator().manual_seed(seed)))
        return cls([*hidden, 0 * last, 0 * bias], view, offset, size, free)

    def __call__(self, features: Any) -> tuple[Any, Any]:
        """The push, and the pace."""
        x = (features @ self.view + self.offset).clamp(-FARTHEST_INPUT, FARTHEST_INPUT)
        for weight, bias in zip(self.layers[:-2:2], self.layers[1:-2:2], strict=True):
            x = (x @ weight + bias).tanh()
        x, actions = x @ self.layers[-2] + self.layers[-1], self.size.shape[-1]
        return x[..., :actions] * (self.size * self.free), (x[..., actions:].tanh() * (1.5 * self.free)).exp()


@dataclass(frozen=True)
class Controller:
    """The same step serves the search, on tensors, and policy.onnx, where it is traced."""

    ports: Ports
    law: Pid | OnOff | None
    trim: Trim | None = None
    actor: Actor | Callable[[Any], Any] | None = None

    @classmethod
    def around(cls, actor: Actor, ports: Ports) -> Self:
        """With a memory, a continuous actor pushes a law that has no gains, and so gets its limits and its handover."""
        if ports.rates is None or actor.discrete:
            return cls(ports, None, actor=actor)
        idle = [PidLaw(action=action, measurement=0, set_point=None) for action in range(ports.actions)]
        law = Pid.of([idle], ports, HANDOVER_RATE if ports.in_a_loop else 1.0)
        return cls(ports, on_device(law, ports.low.device), actor=actor)

    @property
    def _widths(self) -> list[int]:
        """Of the memory's parts: whether it has started, its last output, its delay line, and the law's own."""
        if self.ports.rates is None:
            return []
        line = len(self.ports.rates) if self.trim or self.actor else 0
        return [1, self.ports.actions, line, *[self.ports.actions] * (self.law.SLOTS if self.law else 0)]

    @property
    def memory_width(self) -> int:
        return sum(self._widths)

    def given(self, memory: Any) -> Any:
        """Its own last output."""
        return memory[..., 1 : 1 + self.ports.actions]

    def line(self, memory: Any) -> Any:
        return memory[..., sum(self._widths[:2]) : sum(self._widths[:3])]

    def step(self, state: Any, last_action: Any, memory: Any) -> tuple[Any, Any]:
        ports = self.ports
        if ports.rates is None:
            return self._from_the_state_alone(state), memory
        last_action = last_action.clamp(ports.low, ports.high)  # Or the excess would be wound up.
        ends = np.cumsum(self._widths).tolist()
        flag, given, line, *own = (memory[..., start:end] for start, end in zip([0, *ends], ends, strict=False))
        started, lines, push, pace = flag > 0.5, [], None, None
        if self.trim or self.actor:
            features, line = ports.remembered(state, last_action, line, started)
            lines, (push, pace) = [line], self.trim(features) if self.trim else (self.actor(features), None)  # type: ignore[misc]
        action: Any = push
        if self.law:
            obeyed = ((last_action - given).abs() < OBEYED_WITHIN * (ports.high - ports.low)).float()
            now = Moment(state, last_action, started, obeyed, *ports.allowed(last_action))
            action, own = self.law.step(now, own, push, pace)
        return action, torch.cat([0 * flag + 1, action, *lines, *own], dim=-1)

    def _from_the_state_alone(self, state: Any) -> Any:
        """A law builds its memory anew from any history that the state holds."""
        if not self.law:
            assert self.actor
            return self.actor(state)
        ports, step = self.ports, self.ports.states + self.ports.actions
        nothing = 0 * (state[..., : ports.states] @ self.law.wiring.measurement)
        own, oldest = [nothing] * self.law.SLOTS, min(ports.history, 2)
        for lag in range(oldest, -1, -1):
            first, applied = max(0, lag * step - ports.actions), 2 * ports.states + lag * step
            last_action = state[..., applied : applied + ports.actions] if lag < ports.history else nothing
            started = nothing > (-1.0 if lag < oldest else 1.0)
            now = Moment(state[..., first : first + ports.states], last_action, started, 0.0, ports.low, ports.high)
            push = self.trim(state)[0] if self.trim and not lag else None
            action, own = self.law.step(now, own, push)
        return action
