"""Defines what a PID's integral does at a limit of its output. The arithmetic is the same for NumPy and for torch."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

NO_LIMIT = 1e30  # Finite, so that a product with zero stays a number.


def conditionally_integrated(asked: Any, step: Any, low: Any, high: Any) -> Any:
    """Adds to the output that is `asked` for as much of the integral's `step` as leads no further past a limit."""
    room = (asked + step).clip(low, high) - asked
    return asked + room.clip(step.clip(max=0), step.clip(min=0))


class AntiWindup(NamedTuple):
    """This holds any of the forms of `AtALimit`, as numbers, so that many controllers can step at once."""

    keeps_excess: Any  # 1, or 0 where what a limit cut off is forgotten.
    clamps_integral: Any  # 1 where the integral alone, and not the output, is kept within the limits.
    slack: Any  # How far past the limits it may integrate.

    @classmethod
    def of(cls, forms: ArrayLike) -> Self:
        forms = np.asarray(forms)
        parts = forms != "tracks", forms == "clamped", NO_LIMIT * np.isin(forms, ("tracks", "winds_up"))
        return cls(*(part.astype(np.float32) for part in parts))

    def integrated(self, asked: Any, step: Any, feedback: Any, low: Any, high: Any) -> Any:
        """Adds the integral's `step`. `feedback` is the part of the output that the P and D terms give."""
        clamped = feedback + (asked - feedback + step).clip(low, high)
        stopped = conditionally_integrated(asked, step, low - self.slack, high + self.slack)
        return self.clamps_integral * clamped + (1 - self.clamps_integral) * stopped
