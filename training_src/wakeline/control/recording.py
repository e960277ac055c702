"""Finds rows that are no samples of a measurement: they are averaged or compressed, or an analyser holds them."""

from typing import Literal, NamedTuple

import numpy as np

from wakeline.control.laws import Series

FEWEST_EVENTS = 20  # Updates or bends, for a pattern in them.
FEWEST_STEPS = 3  # Of the set point, that are spread over two rows.
MOST = 0.9  # Of the events, that fit a pattern. The rest are gaps and jitter.
ROUNDING = 2.5  # In units of the last digit: what rounding alone makes of a second difference.
FEWEST_STRAIGHT = 0.02  # Of the rows. Where points are stored about as often as rows, few rows lie on one line.
HARMLESS_BAND = 0.15  # Of the mean error. A narrower deadband only takes some noise out.
LONGEST_HARMLESS_HOLD = 3  # Rows. A shorter hold only adds to the doubt about the dead time.


class Recording(NamedTuple):
    kind: Literal["averaged", "interpolated", "deadband", "held"]
    measurement: int
    size: float = 0.0  # The rows between two stored values, or the deadband in the measurement's unit.

    @property
    def hides_the_plant(self) -> bool:
        """Averages do not: the plant links the mean action to the mean measurement as it links the signals."""
        return self.kind != "averaged" and not (self.kind == "held" and self.size <= LONGEST_HARMLESS_HOLD)

    @property
    def timing_doubt(self) -> float:
        """Gives the rows of dead time that it may hide."""
        return self.size if self.kind == "held" else 1.0


def resolution_of(values: np.ndarray) -> float:
    """Returns the smallest step between two of the values, which is their last digit or the sensor's own step."""
    steps = np.diff(np.unique(values))
    return float(steps[steps > 1e-9 * np.abs(values).max()].min(initial=np.ptp(values)))


def update_period(moves: np.ndarray) -> int:
    """Returns the rows between a signal's updates, if it moves only at a multiple of so many; and else 1."""
    gaps = np.diff(np.flatnonzero(moves))
    usual = int(np.bincount(gaps).argmax()) if len(gaps) >= FEWEST_EVENTS else 1
    return usual if usual > 1 and np.mean(gaps % usual == 0) > MOST else 1


def recording_of(series: Series, measurement: int, set_point: int | None, is_as_seen: bool) -> Recording | None:
    """`is_as_seen` says that the controller's law fits these very values, so that no historian has compressed them."""
    values = series.state[:, measurement]
    moves, digit = series.changes(values), resolution_of(values)
    if (hold := update_period(moves)) > 1:
        return Recording("held", measurement, hold)
    if set_point is not None and _are_averages(series.changes(series.state[:, set_point])):
        return Recording("averaged", measurement)
    if is_as_seen or np.count_nonzero(moves) < FEWEST_EVENTS:
        return None
    # A rounded reading moves by its last digit. One behind a deadband rests, and then moves by far more.
    if np.mean(moves == 0) > 0.3 and (band := np.quantile(np.abs(moves[moves != 0]), 1 - MOST)) > 2 * ROUNDING * digit:
        wanted = np.median(values) if set_point is None else series.state[:, set_point]
        return (
            Recording("deadband", measurement, float(band))
            if band > HARMLESS_BAND * np.abs(wanted - values).mean()
            else None
        )
    rows = _rows_between_knots(series, moves, digit)
    return Recording("interpolated", measurement, rows) if rows else None


def _are_averages(steps: np.ndarray) -> bool:
    """A step that falls within a row is shared between that row's mean and the next one's."""
    edges = np.diff((steps != 0).astype(int), prepend=0, append=0)
    starts, lengths = np.flatnonzero(edges > 0), np.flatnonzero(edges < 0) - np.flatnonzero(edges > 0)
    first, second = steps[starts[lengths == 2]], steps[starts[lengths == 2] + 1]
    shared = np.count_nonzero((first * second > 0) & ~np.isclose(first, second, rtol=0.01))  # Equal halves are a ramp.
    return bool(shared >= max(FEWEST_STEPS, len(starts) / 2))


def _rows_between_knots(series: Series, moves: np.ndarray, digit: float) -> float:
    """Returns the usual length of a straight piece, or 0 if the signal is not made of such pieces.

    On a line between two stored points, the second difference is nothing but rounding. In a sampled signal, it is a
    little more than that as often as not.
    """
    inside = series.follows & np.roll(series.follows, 1)
    bend = np.abs(series.changes(moves))[inside] / digit
    straight, bent = bend <= ROUNDING, bend > 2 * ROUNDING
    moving = straight & (np.abs(moves[inside]) > 2 * ROUNDING * digit)
    nearly = ~straight & ~bent
    knots = np.count_nonzero(bent[1:] & ~bent[:-1])
    if (
        knots < FEWEST_EVENTS
        or moving.mean() < FEWEST_STRAIGHT
        or nearly.sum() > bent.sum() / 2
        or nearly.sum() > moving.sum() / 3
    ):
        return 0.0
    return len(bend) / knots
