"""Knows what an action really is, from what was written, what its tag now holds, and any position feedback."""

import math

import numpy as np

from wakeline.live.link import Reading
from wakeline_core.errors import Refusal, quoted
from wakeline_core.policy import PolicyInfo

FEWEST_POSITIONS = 20  # For a whole-number tag to stand for a continuous action.
# Of an action's range: a feedback's usual offset from its command; and the gap at which it no longer follows.
OFFSET, ASTRAY = 0.03, 0.1


class Valve:
    def __init__(self, info: PolicyInfo, name: str, patience: int) -> None:
        self.name, self._info, self._patience = name, info, patience
        self._low, self._high = (limits[info.actions.index(name)] for limits in (info.action_min, info.action_max))
        self._asked = self._written = math.nan  # In the step before, if it wrote then.
        self._position, self._stalled = math.nan, 0

    def require_fit(self, node: str, tag: Reading) -> None:
        """Refuses a tag that cannot hold the action."""
        values, dtype = self._info.action_values.get(self.name), tag.dtype
        if tag.value is None or (dtype is not None and dtype.kind == "f"):
            return
        if dtype is not None:
            least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            is_fine = self._high - self._low >= FEWEST_POSITIONS and self._info.max_change.get(self.name, 1) >= 1
            if least <= self._low <= self._high <= most and (all(x % 1 == 0 for x in values) if values else is_fine):
                return
        raise Refusal(
            f"{quoted(node)} has the type {tag.kind}, which cannot hold the moves of {quoted(self.name)}, from "
            f"{self._low:g} to {self._high:g}. Give it a Float tag in the log's unit."
        )

    def impossible(self, position: float) -> str:
        least, most = self._info.possible_readings(self.name)
        return (
            ""
            if least < position < most
            else f"{quoted(self.name)} reads {position:g}, but runs from {self._low:g} to {self._high:g}"
        )

    def applied(self, position: float, command: float) -> tuple[float, str]:
        """Returns the action that the policy is to move from, and any fault. Call it once in each step.

        That is the last command, whole: a feedback's offset would be added at every step, and a tag may round.
        """
        span, before, self._position = self._high - self._low, self._position, position
        asked, written, self._asked, self._written = self._asked, self._written, math.nan, math.nan
        if fault := self.impossible(position):
            return position, fault
        if math.isnan(written):
            self._stalled = 0
            return (command if abs(command - position) <= OFFSET * span else position), ""
        if abs(command - written) > ASTRAY * span:
            return position, f"{quoted(self.name)} was set to {written:g}, but holds {command:g}"
        gap = abs(command - position)
        is_closing = gap < abs(command - before) - 1e-3 * span
        self._stalled = self._stalled + 1 if gap > ASTRAY * span and not is_closing else 0
        if self._stalled >= self._patience:
            return position, f"{quoted(self.name)} stays at {position:g}, and does not follow its command"
        return (asked, "") if command == written else (command, self.impossible(command))

    def to_write(self, action: float, tag: Reading) -> float:
        """Returns the action in its tag's type, still within the limits and `max_change`."""
        self._asked, dtype = action, tag.dtype or np.dtype(float)
        if dtype.kind != "f":
            action = round(action)
            if not math.isinf(reach := self._info.max_change.get(self.name, math.inf)) and self._is_known(tag):
                action = min(max(action, tag.value - math.floor(reach)), tag.value + math.floor(reach))
            action = min(max(action, math.ceil(self._low)), math.floor(self._high))
        self._written = dtype.type(action).item()
        return self._written

    def _is_known(self, tag: Reading) -> bool:
        """Says whether the tag holds where the valve is, and no command of long ago."""
        return bool(abs(tag.value - self._position) <= ASTRAY * (self._high - self._low))
