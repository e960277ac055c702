"""Two ways in which an export can miss a loop: its rows are too far apart, or its set point is left out."""

from collections.abc import Sequence

import numpy as np

from wakeline.logs.control.laws import PidLaw, Series
from wakeline.logs.control.pairing import Pair


def is_too_slow(series: Series, pair: Pair) -> bool:
    """A controller that acts once a row cannot have moved the measurement in the row that first shows a new set point.

    If the measurement has already gone a good part of the way, the loop works between the rows.
    """
    if pair[1] is None:
        return False
    measured, wanted = (series.state[:, column] for column in pair)
    rise, step = series.changes(measured), series.changes(wanted)
    rows = np.flatnonzero(series.follows & np.roll(series.follows, 1) & np.roll(series.follows, 2))
    if np.count_nonzero(step[rows]) < 5:
        return False
    # A ramp can be followed without lag, so only the part of a step that the past does not foretell counts.
    past = [values[rows - back] for values in (rise, step) for back in (1, 2)]
    design = np.column_stack([step[rows], *past, (wanted - measured)[rows - 1], np.ones(len(rows))])
    weights = np.linalg.lstsq(design, rise[rows], rcond=None)[0]
    error = np.std(rise[rows] - design @ weights) * np.linalg.pinv(design.T @ design)[0, 0] ** 0.5
    return bool(weights[0] > max(0.25, 4 * error))


def contradicts_itself(law: PidLaw) -> bool:
    """Where the controller integrates many times between two rows, the fitted gain comes out against the integral."""
    return law.proportional * law.integral < -0.1 * law.integral**2 and 1e-3 < law.unexplained < 0.5


def lacks_a_set_point(series: Series, measurements: Sequence[int]) -> list[tuple[int, int]]:
    """Actions and measurements that wander together, as a loop's do when it follows something that was not logged.

    A controller with a fixed set point holds its measurement still while its action wanders, and a test signal
    does not move a little in nearly every row.
    """
    found = []
    for action, values in enumerate(series.action.T):
        moves = series.changes(values)
        if np.count_nonzero(moves) < len(moves) / 2 or moves.var() > 0.05 * values.var():
            continue
        for column in measurements:
            measured = series.state[:, column]
            if series.changes(measured).var() < 0.05 * measured.var():
                found.append((action, column))
    return found
