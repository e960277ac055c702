"""Finds a valve that sticks."""

import numpy as np

from wakeline.control.sampling import is_coarse

_AGES = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 28, 40, 60])  # The past is taken as the means between these.
FEWEST_ROWS, TESTED_ROWS = 300, 4000  # For some thirty weights; and to bound a search that steps in Python.
LEAST_GAIN = 0.02  # In the log of the misfit. In a long log, any small flaw of the linear fit would be significant.
LIKELIHOOD_RATIO = 40  # Twice its log. The level is 2e-9 for two parameters, of which a hundred pairs are tried.


def behind_a_sticking_valve(commands: np.ndarray, band: float, slip: float) -> np.ndarray:
    """Returns the position of a sticking valve under these commands. It moves once the command is `band` away, and then
    slips by that share of the band.
    """
    positions, position = [], float(commands[0])
    for command in commands.tolist():
        if abs(command - position) > band:
            position = command - (1 - slip) * band * (1 if command > position else -1)
        positions.append(position)
    return np.array(positions)


def sticking_band(measured: np.ndarray, commands: np.ndarray, follows: np.ndarray) -> float | None:
    """Returns the move that frees a valve after a turn, if one that sticks foretells the measurement clearly better
    than the commands themselves do. A loop that only rings is linear, so nothing is gained there.
    """
    measured, commands, follows = (own[-TESTED_ROWS:] for own in (measured, commands, follows))
    follows = follows & (np.arange(len(follows)) >= _AGES[-1])
    rows = np.flatnonzero(np.logical_and.reduce([np.roll(follows, back) for back in range(-1, 10)]))
    if len(rows) < FEWEST_ROWS or not commands.std() or not measured.std():
        return None

    def past(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum((values - values.mean()) / values.std().clip(1e-12))
        return -np.diff(sums[rows[:, None] - _AGES]) / np.diff(_AGES)

    basis = np.linalg.qr(np.column_stack([past(measured), np.ones(len(rows))]))[0]
    rise = measured[rows + 1] - measured[rows]
    rise -= basis @ (basis.T @ rise)

    def misfit(*positions: np.ndarray) -> float:
        design = np.column_stack(list(map(past, positions)))
        design -= basis @ (basis.T @ design)
        weights = np.linalg.solve(design.T @ design + 1e-6 * np.eye(design.shape[1]), design.T @ rise)
        return float(np.log(np.square(rise - design @ weights).sum() + 1e-4 * rise @ rise + 1e-30))

    def with_valve(valve: tuple[float, float]) -> float:
        return misfit(behind_a_sticking_valve(commands, *valve))

    bands = commands.std() * np.geomspace(0.04, 3, 16)
    band, slip = min(((band, slip) for band in bands for slip in (0.0, 0.5, 1.0)), key=with_valve)
    if band < _usual_move(commands):  # It would follow nearly every move.
        return None
    # A curved valve must not pass for one that sticks.
    smooth = misfit(commands, np.square(commands - commands.mean()))
    if smooth - with_valve((band, slip)) < LIKELIHOOD_RATIO / len(rows) / 4:
        return None
    # One that jumps fits only at nearly its exact band.
    band, slip = min([(band, slip), *((band * by, 1.0) for by in np.geomspace(0.7, 3.5, 70))], key=with_valve)
    sticks = with_valve((band, slip))
    # Behind such a valve, the commands tell little that its position does not.
    both = misfit(commands, position := behind_a_sticking_valve(commands, band, slip))
    # A historian's dead band is a little like a valve's.
    if smooth - sticks <= max(
        LEAST_GAIN * (3 if is_coarse(measured) else 1), LIKELIHOOD_RATIO / len(rows), sticks - both
    ):
        return None
    # Play also tells a sudden load from noise, but so does the same play in the measurement.
    sifted = behind_a_sticking_valve(measured, band * _usual_move(measured) / _usual_move(commands), slip)
    left = misfit(commands, sifted) - misfit(position, sifted)
    return float(band * (2 - slip)) if left > 0.6 * (smooth - sticks) else None


def _usual_move(values: np.ndarray) -> float:
    """Returns the median size of the moves, which is not less than their rounding."""
    moves = np.abs(np.diff(values))
    return float(np.median(moves[moves > 0]))
