"""Finds how an export can miss a loop: its rows are too far apart, its values coarse, or its set point left out."""

from collections.abc import Sequence

import numpy as np

from wakeline.control.laws import PidLaw, Series
from wakeline.control.pairing import Pair

WINDOW = 20  # Rows.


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
    return law.proportional * law.integral < -0.05 * law.integral**2 and 1e-3 < law.unexplained < 0.5


def settles_between_rows(series: Series, law: PidLaw) -> bool:
    """Says whether each row's error is a new one, and the action has mostly answered errors that were never logged."""
    error = law.error(series.state)
    is_new = series.changes(error).var() > 1.2 * error.var()
    return bool(is_new and abs(law.integral) > 1.5 * abs(law.proportional) and law.unexplained > 0.05)


def is_coarse(values: np.ndarray) -> bool:
    """It mostly rests or runs straight, as it does when it is rounded, or a historian keeps only its larger changes."""
    moves = np.diff(values)
    return bool(np.mean(np.abs(np.diff(moves)) <= 0.02 * np.abs(moves).mean()) > 0.5)


def lacks_a_set_point(series: Series, measurements: Sequence[int]) -> list[tuple[int, int]]:
    """Returns actions and measurements that wander together, as a loop's do when it follows something that was not
    logged.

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


def has_unlogged_setpoint(series: Series, law: PidLaw) -> bool:
    """The action is a PI's in each short window, but for another set point in each."""
    measured = series.state[:, law.measurement]
    rise, move = series.changes(measured), series.changes(series.action[:, law.action])
    bend = series.changes(rise)
    fed = [series.changes(series.state[:, column]) for column in law.feed_forward]
    table = np.column_stack([measured - measured.mean(), rise, bend, series.changes(bend), *fed, move])
    rows = np.arange(len(move) // WINDOW * WINDOW).reshape(-1, WINDOW)
    windows = table[rows[(series.follows[rows] & (move[rows] != 0)).mean(axis=1) > 0.8]]
    if len(windows) < 10:
        return False

    def fit(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fits the windows, less the worst windows, which hold the steps."""
        kept = np.ones(len(windows), bool)
        for _ in range(4):
            flat = windows[kept].reshape(-1, windows.shape[2])
            weights = np.linalg.lstsq(flat[:, :-1], flat[:, -1], rcond=None)[0]
            missed = np.square(windows[..., -1] - windows[..., :-1] @ weights).mean(axis=1)
            kept = missed <= np.quantile(missed, 0.75)
        return weights, missed[kept].mean()

    centred = windows - windows.mean(axis=1, keepdims=True)
    (weights, local), (_, no_integral) = fit(centred), fit(centred[..., 1:])
    _, fixed = fit(np.insert(windows, 0, 1, axis=2))
    if weights[0] * weights[1] <= 0 or local > min(fixed / 2, no_integral / 1.2):
        return False
    means = windows.mean(axis=1)
    wanted = (means[:, :-1] @ weights - means[:, -1]) / weights[0]
    return bool(np.median(np.abs(wanted - means[:, 0])) < np.median(np.abs(means[:, 0] - np.median(means[:, 0]))) / 2)
