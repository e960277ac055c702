"""Holds PID loops with feed-forward, in a form that takes over without a bump and cannot wind up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.indicators import Indicators
from wakeline.control.antiwindup import AntiWindup, conditionally_integrated
from wakeline.control.laws import PidLaw
from wakeline.policies.interface import PolicyInterface
from wakeline.policies.laws.wiring import Correction, LawInput, Wiring, setting, smoothed

HANDOVER_RATE = 0.25  # With no integral, a law closes this share of the gap to its own output at each step.


@dataclass(frozen=True)
class BatchedPid:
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
    def of(
        cls, tunings: Sequence[Sequence[PidLaw]], interface: PolicyInterface, handover_rate: float = HANDOVER_RATE
    ) -> Self:
        """Each tuning has a law for every action, in order."""
        feed_forward = np.zeros((len(tunings), interface.states, interface.actions), np.float32)
        by_category = np.zeros(
            (len(tunings), interface.categories.width if interface.categories else 0, interface.actions), np.float32
        )
        for place, laws in enumerate(tunings):
            for law in laws:
                by_category[place, list(law.by_category), law.action] = list(law.by_category.values())
                feed_forward[place, list(law.feed_forward), law.action] = list(law.feed_forward.values())
        plain = ("proportional", "integral", "derivative", "set_point_weight", "derivative_weight", "bias")
        rate = 1.0 if interface.rates is None else handover_rate
        return cls(
            Wiring.of(tunings, interface.states),
            **{name: setting(tunings, lambda law, name=name: getattr(law, name)) for name in plain},  # type: ignore[misc,arg-type]
            measurement_rate=setting(tunings, lambda law: 1 / (1 + law.measurement_filter)),
            derivative_rate=setting(tunings, lambda law: 1 / (1 + law.derivative_filter)),
            feed_forward=torch.from_numpy(feed_forward),
            categories=interface.categories,
            by_category=torch.from_numpy(by_category),
            handover_rate=setting(tunings, lambda law: 0.0 if law.integral else rate),
        )

    def with_recipe(self, action: Tensor, state: Tensor) -> Tensor:
        return action + self.categories(state) @ self.by_category if self.categories else action

    def step(self, now: LawInput, memory: Sequence[Tensor], correction: Correction) -> tuple[Tensor, list[Tensor]]:
        offset, gain_factor, (measured, wanted) = (
            correction.offset,
            correction.gain_factor,
            self.wiring.read(now.state, correction.shift),
        )
        was_measured, was_trend, was_static, clipped = memory
        measured, _ = smoothed(measured, was_measured, self.measurement_rate, now.started)
        trend, slope = smoothed(
            self.derivative_weight * wanted - measured, was_trend, self.derivative_rate, now.started
        )
        static = self.proportional * (self.set_point_weight * wanted - measured) + self.derivative * slope
        static = self.with_recipe(static + now.state @ self.feed_forward, now.state)
        static = static if offset is None else static + offset
        was_static = torch.where(now.started, was_static, static)
        move, integral_step = static - was_static, self.integral * (wanted - measured)
        if gain_factor is not None:
            move, integral_step = move * gain_factor, integral_step * gain_factor
        # What a limit cut off the last step is still owed, unless someone else has set the action since.
        held = now.last_action + (clipped * self.antiwindup.keeps_excess if self.antiwindup else clipped) * now.obeyed
        asked = held + move + self.handover_rate * (self.bias + was_static - held)
        if self.antiwindup:
            feedback = self.proportional * (wanted - measured) + self.derivative * slope
            # A replay's first action is the logged one, which already holds that row's step of the integral.
            asked = self.antiwindup.integrated(asked, integral_step * now.started, feedback, now.low, now.high)
        else:
            asked = conditionally_integrated(asked, integral_step, now.low, now.high)
        action = asked.clamp(now.low, now.high)
        return action, [measured, trend, static, asked - action]
