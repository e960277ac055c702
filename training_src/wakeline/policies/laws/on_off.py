"""Holds on/off rules with a dead band, which may look ahead along the measurement's trend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from wakeline.control.laws import OnOffLaw
from wakeline.policies.interface import PolicyInterface
from wakeline.policies.laws.wiring import Correction, LawInput, Wiring, setting, smoothed


@dataclass(frozen=True)
class BatchedOnOff:
    """Settings are [policies, 1, actions]."""

    SLOTS: ClassVar[int] = 1

    wiring: Wiring
    raising: Tensor
    lowering: Tensor
    upper: Tensor
    lower: Tensor
    look_ahead: Tensor
    derivative_rate: Tensor

    @classmethod
    def of(cls, tunings: Sequence[Sequence[OnOffLaw]], interface: PolicyInterface) -> Self:
        plain = ("raising", "lowering", "upper", "lower", "look_ahead")
        return cls(
            Wiring.of(tunings, interface.states),
            **{name: setting(tunings, lambda law, name=name: getattr(law, name)) for name in plain},  # type: ignore[misc]
            derivative_rate=setting(tunings, lambda law: 1 / (1 + law.derivative_filter)),
        )

    def step(self, now: LawInput, memory: Sequence[Tensor], correction: Correction) -> tuple[Tensor, list[Tensor]]:
        measured, wanted = self.wiring.read(now.state)
        trend, slope = smoothed(measured, memory[0], self.derivative_rate, now.started)
        was_raising = (now.last_action - self.raising).abs() < (now.last_action - self.lowering).abs()
        raises = wanted - measured - self.look_ahead * slope > torch.where(was_raising, self.lower, self.upper)
        action = torch.where(raises, self.raising, self.lowering)
        return action.clamp(now.low, now.high), [trend]
