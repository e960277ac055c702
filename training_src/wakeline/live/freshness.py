"""Tells from a measurement's timestamps whether its source is still there.

A server may stamp every reading, or only changes (OPC 10000-4, 7.11.3), and then a steady value has an old stamp. So
each source is held to its own habit. Whether a steady value is a frozen one is the policy's to find, from the valve.
"""

from datetime import datetime

from wakeline.live.link import Reading

HABIT_STEPS = 12  # Of readings, that show a source's habit.
RECENT_STEPS, RECENT_SECONDS = 100, 60  # A first reading that is older than both has to be renewed before it counts.


class Freshness:
    def __init__(self, first: Reading, now: datetime, period: float, stale_steps: int) -> None:
        """`now` is by the server's own clock."""
        self._last, self._stale_steps = first, stale_steps
        self._age = self._longest = self._renewals = self._repeats = 0
        recent = max(RECENT_SECONDS, RECENT_STEPS * period)
        self._is_old = bool(first.stamp and (now - first.stamp).total_seconds() > recent)

    def is_stale(self, reading: Reading) -> bool:
        """Takes each step's reading in turn."""
        last, self._last = self._last, reading
        if (reading.stamp, reading.value) == (last.stamp, last.value):
            self._age += 1
            return self._is_old or self._is_overdue
        if not (self._is_old or self._is_overdue):  # An outage is no habit.
            self._longest = max(self._longest, self._age)
        self._renewals, self._repeats = self._renewals + 1, self._repeats + (reading.value == last.value)
        self._age, self._is_old = 0, False
        return False

    @property
    def _is_overdue(self) -> bool:
        # A source that stamps only changes has rests of every length, so the longer they are, the more it takes.
        needed = HABIT_STEPS * (1 if 3 * self._repeats > self._renewals else (1 + self._longest) ** 3)
        has_a_habit = self._renewals >= needed and self._last.stamp is not None
        return has_a_habit and self._age >= max(self._stale_steps, 3 * self._longest)
