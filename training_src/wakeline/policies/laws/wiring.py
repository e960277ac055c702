"""Holds what the laws share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from wakeline.control.laws import Law

AnyLaw = TypeVar("AnyLaw", bound=Law)


class LawInput(NamedTuple):
    state: Any
    last_action: Any
    started: Any  # Whether the memory holds an earlier step.
    obeyed: Any  # 1 where the last action is the one that this policy gave.
    low: Any  # What the action may be in this step.
    high: Any


class Correction(NamedTuple):
    """Holds what goes from a network to a law."""

    offset: Any = None  # Added to its output.
    gain_factor: Any = None  # Multiplies its moves.
    shift: Any = None  # Added to its set point.
    chosen: Any = None  # The discrete actions.


class Wiring(NamedTuple):
    measurement: Tensor  # [states, actions]
    set_point: Tensor
    target: Tensor  # [policies, 1, actions]
    ends: Tensor | None  # [2, policies, 1, actions], of the set point

    @classmethod
    def of(cls, tunings: Sequence[Sequence[Law]], states: int) -> "Wiring":
        measurement, set_point = torch.zeros(2, states, len(tunings[0]))
        for law in tunings[0]:
            measurement[law.measurement, law.action] = 1
            if law.set_point is not None:
                set_point[law.set_point, law.action] = 1
        ends = torch.stack([setting(tunings, lambda law: law.lowest), setting(tunings, lambda law: law.highest)])
        held = ends.clamp(-1e30, 1e30) if ends.isfinite().any() else None
        return cls(measurement, set_point, setting(tunings, lambda law: law.target), held)

    def read(self, state: Any, shift: Any = None) -> tuple[Any, Any]:
        wanted = state @ self.set_point + self.target
        wanted = wanted if self.ends is None else wanted.clamp(self.ends[0], self.ends[1])
        return state @ self.measurement, wanted if shift is None else wanted + shift


def setting(tunings: Sequence[Sequence[AnyLaw]], of: Callable[[AnyLaw], float]) -> Tensor:
    return torch.tensor([[[float(of(law)) for law in laws]] for laws in tunings])


def smoothed(value: Any, before: Any, rate: Tensor, started: Any) -> tuple[Any, Any]:
    """Returns a first-order filter's output, and its change."""
    before = torch.where(started, before, value)
    change = rate * (value - before)
    return before + change, change
