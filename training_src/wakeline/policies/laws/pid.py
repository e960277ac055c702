"""PID loops with feed-forward, in a form that takes over without a bump and cannot wind up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.indicators import Indicators
from wakeline.control.antiwindup import AntiWindup, conditionally_integrated
from wakeline.control.laws import PidLaw
from wakeline.policies.laws.wiring import Advice, Moment, Wiring, setting, smoothed
from wakeline.policies.ports import Ports

HANDOVER_RATE = 0.25  # With no integral, a law closes this share of the gap to its own output at each step.


@dataclass(frozen=True)
class Pid:
    """Each step moves the action that was really applied, so there is no integrator to set or to wind up.

    Settings are [policies, 1, actions].
    """

    SLOTS: ClassVar[int] = 4  # Of memory, for each action.

    wiring: Wiring
    proportional: Tensor
    integral: Tensor
    derivative: Tensor
    set_point_weight: Tensor
    derivative_weight: Tensor
    measurement_rate: Tensor  # Of each filter: 1 for none.
    derivative_rate: Tensor
    feed_forward: Tensor  # [policies, states, actions]
    categories: Indicators | None
    by_category: Tensor  # [policies, names, actions]
    bias: Tensor
    handover_rate: Tensor
    antiwindup: AntiWindup | None = None  # The plant's own controller's. A policy always integrates conditionally.

    @classmethod
    def of(cls, tunings: Sequence[Sequence[PidLaw]], ports: Ports, handover_rate: float = HANDOVER_RATE) -> Self:
        """Each tuning has a law for every action, in order."""
        feed_forward = np.zeros((len(tunings), ports.states, ports.actions), np.float32)
        by_category = np.zeros(
            (len(tunings), ports.categories.width if ports.categories else 0, ports.actions), np.float32
        )
        for place, laws in enumerate(tunings):
            for law in laws:
                by_category[place, list(law.by_category), law.action] = list(law.by_category.values())
                feed_forward[place, list(law.feed_forward), law.action] = list(law.feed_forward.values())
        plain = ("proportional", "integral", "derivative", "set_point_weight", "derivative_weight", "bias")
        rate = 1.0 if ports.rates is None else handover_rate
        return cls(
            Wiring.of(tunings, ports.states),
            **{name: setting(tunings, lambda law, name=name: getattr(law, name)) for name in plain},  # type: ignore[misc,arg-type]
            measurement_rate=setting(tunings, lambda law: 1 / (1 + law.measurement_filter)),
            derivative_rate=setting(tunings, lambda law: 1 / (1 + law.derivative_filter)),
            feed_forward=torch.from_numpy(feed_forward),
            categories=ports.categories,
            by_category=torch.from_numpy(by_category),
            handover_rate=setting(tunings, lambda law: 0.0 if law.integral else rate),
        )

    def with_recipe(self, action: Tensor, state: Tensor) -> Tensor:
        return action + self.categories(state) @ self.by_category if self.categories else action

    def step(self, now: Moment, memory: Sequence[Tensor], advice: Advice) -> tuple[Tensor, list[Tensor]]:
        push, pace, (measured, wanted) = advice.push, advice.pace, self.wiring.read(now.state, advice.shift)
        was_measured, was_trend, was_prompt, owed = memory
        measured, _ = smoothed(measured, was_measured, self.measurement_rate, now.started)
        trend, slope = smoothed(
            self.derivative_weight * wanted - measured, was_trend, self.derivative_rate, now.started
        )
        prompt = self.proportional * (self.set_point_weight * wanted - measured) + self.derivative * slope
        prompt = self.with_recipe(prompt + now.state @ self.feed_forward, now.state)
        prompt = prompt if push is None else prompt + push
        was_prompt = torch.where(now.started, was_prompt, prompt)
        move, creep = prompt - was_prompt, self.integral * (wanted - measured)
        if pace is not None:
            move, creep = move * pace, creep * pace
        # What a limit cut off the last step is still owed, unless someone else has set the action since.
        held = now.last_action + (owed * self.antiwindup.keeps_excess if self.antiwindup else owed) * now.obeyed
        asked = held + move + self.handover_rate * (self.bias + was_prompt - held)
        if self.antiwindup:
            feedback = self.proportional * (wanted - measured) + self.derivative * slope
            # A replay's first action is the logged one, which already holds that row's step of the integral.
            asked = self.antiwindup.integrated(asked, creep * now.started, feedback, now.low, now.high)
        else:
            asked = conditionally_integrated(asked, creep, now.low, now.high)
        action = asked.clamp(now.low, now.high)
        return action, [measured, trend, prompt, asked - action]
