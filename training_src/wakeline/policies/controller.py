"""Holds a policy as it runs: a law, a network, or a network that trims a law, with its memory and its limits."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.device import on_device
from wakeline.compute.indicators import Indicators
from wakeline.compute.networks import Layers, initial_layers
from wakeline.control.laws import PidLaw
from wakeline.policies.actor import Actor, best_of
from wakeline.policies.interface import PolicyInterface
from wakeline.policies.laws.on_off import BatchedOnOff
from wakeline.policies.laws.pid import HANDOVER_RATE, BatchedPid
from wakeline.policies.laws.wiring import Correction, LawInput

OBEYED_WITHIN = 0.01  # Of an action's range. Valves and historians round.
TRIM_UNITS = 32  # Small enough for a PLC.
NEARNESS = 0.1  # What a choice's first score loses, for a squared deviation from the law's.
FARTHEST_INPUT = 6.0  # In standard deviations. Further out a trim stays as it is, and the law goes on alone.


class Trim(NamedTuple):
    """Holds a small network beside a PID, for what that cannot do: a curved plant, a gain that moves, a long
    dead time.
    """

    layers: Layers  # Each without an axis for networks.
    view: Tensor  # [features, inputs]: also each loop's error, and all standardised.
    offset: Tensor
    size: Tensor  # For each action, of a push of 1.
    free: Tensor  # For each action: 0 where its loop is to be left as it is.
    steers: Tensor | None  # For each action, the size of a shift of 1 in its set point. None if there are no limits.
    choices: Tensor | None  # For discrete actions beside the loops, as an actor's.
    # For each name of a category: its indicator among the features, and what it adds to the outputs.
    categories: Indicators | None = None
    by_category: Tensor | None = None

    def at_rest(self, law: BatchedPid, seed: int) -> Self:
        """Returns the trim with layers that leave the law as it is. The choices start as those nearest to its own."""
        pushes, names = (2 + (self.steers is not None)) * len(self.size), law.by_category.shape[1]
        choices = torch.zeros(0, len(self.size)) if self.choices is None else (self.choices - law.bias[0]) / self.size
        start = F.pad(-NEARNESS * choices.square().sum(-1), (pushes, 0))
        sizes = [self.view.shape[1] + names, TRIM_UNITS, TRIM_UNITS, len(start)]
        *hidden, last, bias = (layer[0] for layer in initial_layers(sizes, 1, torch.Generator().manual_seed(seed)))
        trim = self._replace(layers=[*hidden, 0 * last, 0 * bias + start])
        if not law.categories:
            return trim
        picked = F.pad(law.categories.picked, (0, 0, 0, len(self.view) - len(law.categories.picked)))
        favoured = F.pad(2 * NEARNESS * (law.by_category[0] / self.size) @ choices.T, (pushes, 0))
        return trim._replace(categories=law.categories._replace(picked=picked), by_category=favoured)

    def _head(self, features: Tensor) -> Tensor:
        x = (features @ self.view + self.offset).clamp(-FARTHEST_INPUT, FARTHEST_INPUT)
        if self.categories:
            x = torch.cat([x, named := self.categories(features)], dim=-1)
        for weight, bias in zip(self.layers[:-2:2], self.layers[1:-2:2], strict=True):
            x = (x @ weight + bias).tanh()
        x = x @ self.layers[-2] + self.layers[-1]
        return x + named @ self.by_category if self.by_category is not None else x

    def scores(self, features: Tensor) -> Tensor:
        assert self.choices is not None
        return self._head(features)[..., -len(self.choices) :]

    def __call__(self, features: Tensor) -> Correction:
        x, actions = self._head(features), len(self.size)
        return Correction(
            x[..., :actions] * (self.size * self.free),
            (x[..., actions : 2 * actions].tanh() * (1.5 * self.free)).exp(),
            None if self.steers is None else x[..., 2 * actions : 3 * actions] * (self.steers * self.free),
            None if self.choices is None else best_of(self.choices, x[..., -len(self.choices) :]),
        )


@dataclass(frozen=True)
class Controller:
    """The same step serves the search, on tensors, and policy.onnx, where it is traced."""

    interface: PolicyInterface
    law: BatchedPid | BatchedOnOff | None
    trim: Trim | None = None
    actor: Actor | None = None

    @classmethod
    def around(cls, actor: Actor, interface: PolicyInterface) -> Self:
        """With a memory, a continuous actor pushes a law that has no gains, and so gets its limits and its handover."""
        if interface.rates is None or not actor.continuous:
            return cls(interface, None, actor=actor)
        idle = [PidLaw(action=action, measurement=0, set_point=None) for action in range(interface.actions)]
        law = BatchedPid.of([idle], interface, HANDOVER_RATE if interface.in_a_loop else 1.0)
        return cls(interface, on_device(law, interface.low.device), actor=actor)

    @property
    def _widths(self) -> list[int]:
        """Gives the widths of the memory's parts: whether it has begun, its last output, its delay line, the law's own,
        the holds.
        """
        if self.interface.rates is None:
            return []
        line = len(self.interface.rates) if self.trim or self.actor else 0
        return [
            1,
            self.interface.actions,
            line,
            *[self.interface.actions] * (self.law.SLOTS if self.law else 0),
            self.hold_width,
        ]

    @property
    def hold_width(self) -> int:
        return self.interface.switching.memory_width if self.interface.switching else 0

    def holds(self, memory: Tensor) -> Tensor:
        return memory[..., self.memory_width - self.hold_width :]

    @property
    def memory_width(self) -> int:
        return sum(self._widths)

    def given(self, memory: Tensor) -> Tensor:
        """Returns the controller's own last output, from its memory."""
        return memory[..., 1 : 1 + self.interface.actions]

    def line(self, memory: Tensor) -> Tensor:
        return memory[..., sum(self._widths[:2]) : sum(self._widths[:3])]

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        interface = self.interface
        if interface.rates is None:
            return self.from_the_state_alone(state), memory
        last_action = interface.possible(last_action)  # Or the excess would be wound up.
        ends = np.cumsum(self._widths).tolist()
        flag, given, line, *own, holds = (memory[..., start:end] for start, end in zip([0, *ends], ends, strict=False))
        started, lines, correction = flag > 0.5, [], Correction()
        if self.trim or self.actor:
            features, line = interface.remembered(state, last_action, line, started)
            lines, correction = [line], self._correction(features)
        action = correction.offset
        if self.law:
            obeyed = ((last_action - given).abs() < OBEYED_WITHIN * (interface.high - interface.low)).float()
            now = LawInput(state, last_action, started, obeyed, *interface.allowed(last_action))
            action, own = self.law.step(now, own, correction)
            action = self._with_choices(action, correction, state)
        if interface.switching and self.hold_width:
            own.append(holds := interface.switching.watched(last_action, holds))
            action = interface.switching.held(action, holds)
        return action, torch.cat([torch.ones_like(flag), action, *lines, *own], dim=-1)

    def _correction(self, features: Tensor) -> Correction:
        if self.trim:
            return self.trim(features)
        assert self.actor
        asked = self.actor(features)
        return Correction(offset=asked, chosen=asked)

    def _with_choices(self, action: Tensor, correction: Correction, state: Tensor) -> Tensor:
        """Without a network, a discrete action rests at one value for each category."""
        if not (switching := self.interface.switching) or not isinstance(self.law, BatchedPid):
            return action
        chosen = (
            switching.nearest(self.law.with_recipe(self.law.bias, state))
            if correction.chosen is None
            else correction.chosen
        )
        return switching.merged(chosen, action)

    def from_the_state_alone(self, state: Tensor) -> Tensor:
        """A law builds its memory anew from any history that the state holds."""
        if not self.law:
            assert self.actor
            return self.actor(state)
        interface, step = self.interface, self.interface.states + self.interface.actions
        nothing = 0 * (state[..., : interface.states] @ self.law.wiring.measurement)
        own, oldest = [nothing] * self.law.SLOTS, min(interface.history, 2)
        for lag in range(oldest, -1, -1):
            first, applied = max(0, lag * step - interface.actions), 2 * interface.states + lag * step
            last_action = state[..., applied : applied + interface.actions] if lag < interface.history else nothing
            started = nothing > (-1.0 if lag < oldest else 1.0)
            now = LawInput(
                state[..., first : first + interface.states], last_action, started, 0.0, interface.low, interface.high
            )
            correction = self.trim(state)._replace(gain_factor=None) if self.trim and not lag else Correction()
            action, own = self.law.step(now, own, correction)
        return self._with_choices(action, correction, now.state)
