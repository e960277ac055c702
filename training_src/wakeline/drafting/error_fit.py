"""Works out the share of each output's moves that a PID on an error accounts for, beyond chance."""

from functools import cached_property

import numpy as np

from wakeline.drafting.trends import Trends

MOST_WEIGHED = 20_000  # Rows.
STRIDE = 8  # Rows. A compressed trend shows its law only over several.


class ErrorFit:
    """`free` marks the rows in which a tag's move shows whole. Each answer has a share for each of the `outputs`."""

    def __init__(self, trends: Trends, free: np.ndarray, outputs: np.ndarray) -> None:
        self.outputs, self.values, self.moves = outputs, trends.values, np.nan_to_num(trends.moves(trends.values))
        self.rows = np.flatnonzero(free[:, outputs].any(axis=1))[-MOST_WEIGHED:]
        self.weights = free[self.rows][:, outputs].astype(float)
        self.targets = self.moves[self.rows][:, outputs] * self.weights
        self._known: dict[tuple[int, int | None], np.ndarray] = {}

    def of(self, y: int, r: int | None) -> np.ndarray:
        if (y, r) not in self._known:
            self._known[y, r] = _share(self._terms(y, r)[self.rows], self.targets, self.weights)
        return self._known[y, r]

    def integrates(self, y: int, r: int | None) -> np.ndarray:
        """Says for each output whether it sums `y`'s distance from `r` or a fixed value, as no mere relation does."""
        in_proportion = _share(self._terms(y, r)[self.rows, 1:], self.targets, self.weights)
        return 1 - self.of(y, r) < (1 - in_proportion) / 2

    def at_best(self, y: int, r: int) -> np.ndarray:
        """Returns the best share, also over several rows, where dither and compression count for less, and beside a
        load fed forward.

        Much that is no controller fits in these ways, so they are only for a set point that is plainly followed.
        """
        terms, plain = self._terms(y, r), self.of(y, r)
        strided = _share(_in_strides(terms)[self.rows], self._strided_targets, self.weights, STRIDE)
        best = np.maximum(plain, 0.8 * strided)
        # The load fits as well beside the output, but the error alone says nothing of it.
        for place in np.flatnonzero((plain > 0.01) & (plain < 0.9)):
            if (load := self._most_alike[place]) not in (y, r):
                own = self.targets[:, [place]], self.weights[:, [place]]
                fed = self.moves[self.rows, load, None]
                left = 1 - _share(np.hstack([terms[self.rows], fed]), *own)[0]
                best[place] = max(best[place], 0.95 * (1 - left / max(1 - _share(fed, *own)[0], 1e-3)) * (left < 0.1))
        return best

    def _terms(self, y: int, r: int | None) -> np.ndarray:
        measured, rise = self.values[:, y], self.moves[:, y]
        error = np.nan_to_num((np.nanmean(measured) if r is None else self.values[:, r]) - measured)
        return np.column_stack([error, rise, np.roll(rise, 1), np.ones(len(rise)) if r is None else self.moves[:, r]])

    @cached_property
    def _strided_targets(self) -> np.ndarray:
        return _in_strides(self.moves[:, self.outputs])[self.rows] * self.weights

    @cached_property
    def _most_alike(self) -> np.ndarray:
        """Returns for each output the other tag whose moves go most with its own."""
        moves = self.moves[self.rows]
        alike = np.abs(self.targets.T @ moves) / (np.linalg.norm(moves, axis=0) + 1e-30)
        alike[np.arange(len(self.outputs)), self.outputs] = -1
        return alike.argmax(axis=1)


def _in_strides(moves: np.ndarray) -> np.ndarray:
    sums = np.cumsum(moves, axis=0)
    sums[STRIDE:] -= sums[:-STRIDE].copy()
    return sums


def _share(design: np.ndarray, targets: np.ndarray, weights: np.ndarray, overlap: int = 1) -> np.ndarray:
    """Rows that `overlap` count for less."""
    design, terms = design / (np.abs(design).max(axis=0, initial=0) + 1e-30), design.shape[1]
    gram = (weights.T @ (design[:, :, None] * design[:, None]).reshape(-1, terms**2)).reshape(-1, terms, terms)
    both = targets.T @ design
    fitted = np.linalg.solve(gram + 1e-9 * np.eye(terms), both[..., None])[..., 0]
    share = (fitted * both).sum(axis=1) / (np.square(targets).sum(axis=0) + 1e-30)
    count = weights.sum(axis=0) / overlap
    return np.where(count > 8, 1 - (1 - share) * count / np.maximum(count - 8, 1), 0)
