"""Holds the control laws that can be recovered from a log.

Times are in steps, and columns are places among the states.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wakeline_core.result import AtALimit

# Of the variance of an action's moves. A law that misses more than the first may be far from the controller's settings.
# One that acts between the rows, or was trimmed a little, misses up to the second.
ROUGH, CLOSE = 0.2, 0.05


class Series(NamedTuple):
    """Holds rows in the order that they happened."""

    state: np.ndarray  # [rows, states], without history
    action: np.ndarray  # [rows, actions]
    follows: np.ndarray  # Whether the row before is the step before.

    def take(self, rows: np.ndarray) -> "Series":
        return Series(self.state[rows], self.action[rows], self.follows[rows] & (np.diff(rows, prepend=-2) == 1))

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Returns each row's change from the row before, and zero where that is no step."""
        return (np.diff(values, axis=0, prepend=values[:1]).T * self.follows).T


@dataclass(frozen=True, kw_only=True)
class Law:
    """The error is the set point, or else the `target`, less the measurement."""

    action: int
    measurement: int
    set_point: int | None
    target: float = 0.0
    unexplained: float = 0.0  # The share of the action's moves that the law misses, in its usual rows.
    is_exact: bool = False  # It gives the logged actions to their last digit.
    lowest: float = -np.inf  # A proposed law may hold its set point within these.
    highest: float = np.inf

    @property
    def is_rough(self) -> bool:
        return self.unexplained > ROUGH and not self.is_exact

    @property
    def explains_its_action(self) -> bool:
        """Says whether it leaves no room for an operator who answers something else."""
        return self.is_exact or self.unexplained < CLOSE

    def error(self, state: np.ndarray) -> np.ndarray:
        return (self.target if self.set_point is None else state[:, self.set_point]) - state[:, self.measurement]


@dataclass(frozen=True, kw_only=True)
class PidLaw(Law):
    """This is the one type of a PID, in the parallel form. A weight is the share of the set point that a term sees, and
    a filter is a time constant.
    """

    proportional: float = 0.0
    integral: float = 0.0
    derivative: float = 0.0
    set_point_weight: float = 1.0
    derivative_weight: float = 0.0
    measurement_filter: float = 0.0
    derivative_filter: float = 0.0
    feed_forward: dict[int, float] = field(default_factory=dict)
    by_category: dict[int, float] = field(default_factory=dict)  # Added for each name, of all categories in turn.
    bias: float = 0.0  # What the action is, on average, beside its proportional and feed-forward terms.
    acts_between_rows: bool = False  # As far as the log shows, the controller may scan several times in a row.
    timing_doubt: float = 0.0  # The rows of dead time that averages or a held reading may hide.
    has_a_master: bool = False  # Its set point is another controller's output, and so answers what this loop does.
    scan: int = 1  # The logged controller acts in one row of this many.
    at_a_limit: AtALimit = "stops"  # What its integral does. A policy's always stops.


@dataclass(frozen=True, kw_only=True)
class OnOffLaw(Law):
    """Gives `raising` once the error is over `upper`, and `lowering` once it is under `lower`."""

    raising: float
    lowering: float
    upper: float
    lower: float
    look_ahead: float = 0.0  # The error is taken where the measurement's trend puts it in so many steps.
    derivative_filter: float = 0.0
