"""Holds a deadline, and a schedule of steps that comes to its end by one."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    at: float  # A reading of time.monotonic(), or infinite.

    @property
    def left(self) -> float:
        """Gives the seconds that are left, which are negative once it has passed."""
        return self.at - time.monotonic()

    @property
    def has_passed(self) -> bool:
        return self.left < 0

    def part_way(self, share: float) -> "Deadline":
        """Returns the moment at which this share of the time that is left will have gone."""
        return Deadline(time.monotonic() + share * self.left)

    def sooner_by(self, seconds: float) -> "Deadline":
        return Deadline(self.at - seconds)

    def within(self, seconds: float) -> "Deadline":
        return Deadline(min(self.at, time.monotonic() + seconds))

    def __reduce__(self) -> tuple[Callable[[float], "Deadline"], tuple[float]]:
        """It travels by the wall clock, which is the only one that two hosts share."""
        return _at_wall_clock, (time.time() + self.left,)


NEVER = Deadline(math.inf)


def _at_wall_clock(moment: float) -> Deadline:
    return Deadline(time.monotonic() + moment - time.time())


def shares_done(steps: int, deadline: Deadline, slack: float = 0.0) -> Iterator[float]:
    """Yields the share that is done before each step, so that a rate can fall to zero by the count or the deadline.

    With `slack`, the clock has no say until `slack / (1 + slack)` of the time has gone.
    """
    started, done, step = time.monotonic(), 0.0, 0
    while done < 1:
        yield done
        step, spent = step + 1, (time.monotonic() - started) / max(deadline.at - started, 1e-3)
        done = max(step / steps, (1 + slack) * spent - slack)
