"""What the laws share. Their steps use only what `files/tracing.py` can also write as ONNX."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from wakeline.logs.control.laws import Law

AnyLaw = TypeVar("AnyLaw", bound=Law)


class Moment(NamedTuple):
    state: Any
    last_action: Any
    started: Any  # Whether the memory holds an earlier step.
    obeyed: Any  # 1 where the last action is the one that this policy gave.
    low: Any  # What the action may be in this step.
    high: Any


class Wiring(NamedTuple):
    measurement: Tensor  # [states, actions]
    set_point: Tensor
    target: Tensor  # [actions]

    @classmethod
    def of(cls, laws: Sequence[Law], states: int) -> "Wiring":
        measurement, set_point = torch.zeros(2, states, len(laws))
        for law in laws:
            measurement[law.measurement, law.action] = 1
            if law.set_point is not None:
                set_point[law.set_point, law.action] = 1
        return cls(measurement, set_point, torch.tensor([float(law.target) for law in laws]))

    def read(self, state: Any) -> tuple[Any, Any]:
        return state @ self.measurement, state @ self.set_point + self.target


def setting(tunings: Sequence[Sequence[AnyLaw]], of: Callable[[AnyLaw], float]) -> Tensor:
    return torch.tensor([[[float(of(law)) for law in laws]] for laws in tunings])


def smoothed(value: Any, before: Any, rate: Tensor, started: Any) -> tuple[Any, Any]:
    """A first-order filter's output, and its change."""
    before = torch.where(started, before, value)
    change = rate * (value - before)
    return before + change, change
