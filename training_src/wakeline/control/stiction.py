"""Finds a valve that sticks: by a model that has one, or by an output that travels far with no answer."""

from typing import NamedTuple

import numpy as np

from wakeline.control.laws import Series

_AGES = np.array([0, 1, 2, 3, 4, 6, 9, 14, 20, 30, 45])  # The past is taken as the means between these.
FEWEST_ROWS, TESTED_ROWS = 300, 4000  # For some twenty weights; and to bound a search that steps in Python.
BLOCK = 3  # Rows that are averaged. In single rows, noise hides a slow valve, and a sudden load passes for play.
LEAST_GAIN = 0.03  # In the log of the misfit. In a long log, any small flaw of the linear fit would be significant.
# Likelihood-ratio tests, as twice the log. The first has the level 1e-7 for three parameters, of which some hundreds of
# sets are tried. The second confirms or refutes one valve, at the level 0.002.
LIKELIHOOD_RATIO, CONFIRMING_RATIO = 35, 10
# A dead stretch has this share of the output's range, and the measurement keeps within this share of its own.
DEAD_TRAVEL, STILL = 0.4, 0.3
STRETCH_BLOCK = 15  # Rows that are averaged there.
SHORTEST_STRETCH = 0.2  # Of the rows. A log with room for more such stretches is long enough for the model.
WIDEST_BAND = 2.8  # In deviations of the output. A wider one is passed once or twice, and may fit any chance event.
JUMP = 0.4  # Of the measurement's range, within two blocks. Under a slow load alone it would only drift.


class Valves(NamedTuple):
    """Holds sticking valves, with an element for each (Choudhury, Thornhill and Shah 2005)."""

    band: np.ndarray  # It moves once the command is this far away,
    slip: np.ndarray  # and then slips by this share of the band.
    start: np.ndarray  # Where it stands at first, in bands from the command.

    @classmethod
    def grid(cls, bands: np.ndarray, slips: tuple[float, ...], starts: tuple[float, ...] = (-0.9, 0, 0.9)) -> "Valves":
        return cls(*(axis.ravel() for axis in np.meshgrid(bands, slips, starts)))

    def positions(self, commands: np.ndarray) -> np.ndarray:
        """Returns where each valve stands under these commands: [rows, valves]."""
        positions, position = np.empty((len(commands), len(self.band))), commands[0] + self.start * self.band
        behind = (1 - self.slip) * self.band
        for row, command in enumerate(commands.tolist()):
            pull = command - position
            position = positions[row] = np.where(
                np.abs(pull) > self.band, command - np.copysign(behind, pull), position
            )
        return positions


def behind_a_sticking_valve(commands: np.ndarray, band: float, slip: float) -> np.ndarray:
    """Returns one valve's position. On plain numbers, this is ten times as fast as `Valves.positions`."""
    positions, position = [], float(commands[0])
    for command in commands.tolist():
        if abs(command - position) > band:
            position = command - (1 - slip) * band * (1 if command > position else -1)
        positions.append(position)
    return np.array(positions)


class _Regression:
    """Regresses a measurement's next change on its own past and on a valve's, in means over `block` rows."""

    def __init__(self, measured: np.ndarray, follows: np.ndarray, block: int) -> None:
        self.block, self.count = block, len(measured) // block
        joined = follows[: self.count * block].reshape(-1, block).all(axis=1)
        self.ages = _AGES[: np.searchsorted(_AGES, self.count / 12, "right")]
        whole = np.logical_and.reduce([np.roll(joined, back) for back in range(-1, 10 // block)])
        self.rows = np.flatnonzero(whole[:-1] & (np.arange(self.count - 1) >= self.ages[-1] // 2))
        self.basis = np.linalg.qr(np.column_stack([self._past(measured[:, None])[0], np.ones(len(self.rows))]))[0]
        rise = np.diff(self._means(measured))[self.rows]
        self.rise = rise - self.basis @ (self.basis.T @ rise)

    def _means(self, values: np.ndarray) -> np.ndarray:
        return values[: self.count * self.block].reshape(self.count, self.block, *values.shape[1:]).mean(axis=1)

    def _past(self, columns: np.ndarray) -> np.ndarray:
        """Maps [rows, columns] to [columns, blocks, ages]."""
        means, oldest = self._means(columns).T, self.ages[-1]
        sums = np.cumsum(np.pad(means, ((0, 0), (oldest, 0)), "edge"), axis=1)
        return -np.diff(sums[:, self.rows[:, None] + oldest - self.ages]) / np.diff(self.ages)

    def misfit(self, positions: np.ndarray, together: bool = False) -> np.ndarray:
        """Returns the log of the squared error with each of the `positions` [rows, valves], or with all `together`."""
        design = self._past(positions)
        design = np.hstack(list(design))[None] if together else design
        shared, cross = self.basis.T @ design, self.rise @ design
        gram = design.swapaxes(1, 2) @ design - shared.swapaxes(1, 2) @ shared + 1e-6 * np.eye(design.shape[2])
        explained = (np.linalg.solve(gram, cross[..., None])[..., 0] * cross).sum(axis=1)
        return np.log(np.maximum(self.rise @ self.rise - explained, 0) + 1e-4 * self.rise @ self.rise + 1e-30)


def sticking_band(series: Series, measurement: int, action: int, error: np.ndarray, is_coarse: bool) -> float | None:
    """Returns the move that frees the valve after a turn, in the output's unit, or None if it is not seen to stick."""
    measured, commands = series.state[-TESTED_ROWS:, measurement], series.action[-TESTED_ROWS:, action]
    follows, error, scale = series.follows[-TESTED_ROWS:], error[-TESTED_ROWS:], commands.std()
    if np.mean(follows) < 0.9 or len(follows) < FEWEST_ROWS or not scale:
        return None
    if not np.ptp(measured):
        return float(np.ptp(commands))
    measured, commands = (measured - measured.mean()) / measured.std(), (commands - commands.mean()) / scale
    fits = [_Regression(measured, follows, block) for block in (BLOCK, 1)]
    if len(fits[0].rows) < FEWEST_ROWS / BLOCK / 2:
        return None
    curves = _curves(commands)
    smooth = [fit.misfit(curves).min() for fit in fits]

    def best_of(valves: Valves) -> tuple[float, float, np.ndarray, np.ndarray]:
        """Returns the best one's band, slip and position, and by how much it beats any curve in each fit."""
        positions = valves.positions(commands)
        best = fits[0].misfit(positions).argmin()
        gains = smooth - np.concatenate([fit.misfit(positions[:, [best]]) for fit in fits])
        return valves.band[best], valves.slip[best], positions[:, best], gains

    rows = np.array([len(fit.rows) for fit in fits])
    band, slip, position, gains = best_of(Valves.grid(np.geomspace(0.05, WIDEST_BAND, 16), (0, 0.5, 1)))
    if gains[0] * rows[0] > CONFIRMING_RATIO:  # One that jumps fits only at nearly its exact band.
        band, slip, position, gains = best_of(Valves.grid(band * 1.025 ** np.arange(-14, 28), (0, 0.5, 1)))
        # Behind such a valve, the commands tell little that its position does not.
        added = smooth[0] - gains[0] - fits[0].misfit(np.column_stack([commands, position]), together=True)[0]
        # A coarse sensor is a little like play.
        is_large = gains[0] > max(LEAST_GAIN * (5 if is_coarse else 1), 2 * added)
        if (
            is_large
            and band < WIDEST_BAND
            and (gains * rows).min() > CONFIRMING_RATIO
            and (gains * rows).max() > LIKELIHOOD_RATIO
        ):
            return float(band * (2 - slip) * scale)
    if not (travel := _dead_travel(measured, commands, error, follows)):
        return None
    # A steady drift of the load looks the same, so it counts only where the log does not refute so wide a band.
    gains = best_of(Valves.grid(travel * np.geomspace(0.4, 1.3, 12), (0, 0.5, 1)))[3]
    return float(travel * scale) if gains[0] * rows[0] > -CONFIRMING_RATIO / 2 else None


def _curves(commands: np.ndarray) -> np.ndarray:
    """Returns [rows, curves]: valves that follow at once, but along a curve, or not past some opening."""
    knots, bends = (
        np.quantile(commands, [0.1, 0.25, 0.5, 0.75, 0.9]),
        np.array([0, -0.3, -0.15, -0.05, 0.05, 0.15, 0.3]),
    )
    column = commands[:, None]
    return np.hstack([column + bends * column**2, column.clip(min=knots), column.clip(max=knots)])


def _dead_travel(measured: np.ndarray, commands: np.ndarray, error: np.ndarray, follows: np.ndarray) -> float:
    """Returns how far the output goes while the measurement stands to one side of its set point, if that is far."""
    count = len(measured) // STRETCH_BLOCK
    level, output, side, joined = (
        own[: count * STRETCH_BLOCK].reshape(count, -1).mean(axis=1) for own in (measured, commands, error, follows)
    )
    if np.abs(level[2:] - level[:-2]).max() < JUMP * np.ptp(level):
        return 0.0
    farthest = 0.0
    for start in range(count):
        moved = np.maximum.accumulate(level[start:]) - np.minimum.accumulate(level[start:])
        still = (moved <= STILL * np.ptp(level)) & (side[start:] * side[start] > 0) & (joined[start:] == 1)
        if (length := int(np.argmin(np.append(still, False)))) >= SHORTEST_STRETCH * count:
            farthest = max(farthest, abs(output[start + length - 1] - output[start]))
    return farthest * (farthest > DEAD_TRAVEL * np.ptp(output))
