"""Implements regression whose errors have a past: unlogged loads wander, and a sensor's noise comes back in the next
change.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wakeline.compute.delay_line import along_log, in_differences, tap_rates

_GROWTH = 1.7  # Of the noise filter's taps. Loads are smooth, so few will do.


@dataclass(frozen=True)
class RegressionData:
    signals: np.ndarray  # [rows, signals], standardised: the states that the plant feels, and then the actions
    actions: int
    follows: np.ndarray
    rows: np.ndarray  # To learn from.
    longest: int  # Of any memory.
    # [rows, columns]: what else foretells the errors, such as the past of another output's. One load upsets several.
    aside: np.ndarray

    @property
    def noise_rates(self) -> np.ndarray:
        return tap_rates(min(3, self.longest), self.longest, _GROWTH)

    def past(self, values: np.ndarray, change: np.ndarray | float = 0.0) -> np.ndarray:
        """Returns the past [rows, taps] of one column, up to the row before. Before a run all stood still, so less any
        `change`.
        """
        earlier = np.where(self.follows, np.roll(values, 1), values - change)
        return in_differences(along_log(earlier[:, None], self.follows, self.noise_rates), 1)

    def whitened(self, columns: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Returns what the `noise` filter leaves of each."""
        return np.column_stack([column - self.past(column) @ noise for column in columns.T])

    def noise_of(self, left: np.ndarray, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the past of what a fit leaves of a `change`, and the filter that foretells it best from that."""
        past = self.past(left, change)
        products = self.products(past, left)
        return past, solved(products[:-1, :-1], products[-1, :-1])

    def filtered(self, left: np.ndarray, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the noise filter, and what even it did not foresee."""
        past, noise = self.noise_of(left, change)
        innovation = left - past @ noise
        aside = self._aside[1]
        return noise, innovation - innovation[self.rows].mean() - self._aside[0] @ (aside @ innovation[self.rows])

    def whitened_change(self, change: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return change - self.past(change, change) @ noise

    def products(self, *columns: np.ndarray) -> np.ndarray:
        centred = np.column_stack([part.take(self.rows, axis=0) for part in columns])
        centred -= centred.mean(axis=0)
        products = centred.T @ centred
        return products - (self._aside[0].take(self.rows, axis=0).T @ centred).T @ (self._aside[1] @ centred)

    @cached_property
    def _aside(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives the other columns centred, and the map that regresses on it."""
        centred = self.aside - self.aside[self.rows].mean(axis=0)
        return centred, np.linalg.pinv(centred[self.rows])


def solved(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Solves the normal equations, for one system or a stack of them, damped just enough to have an answer."""
    damping = 1e-9 * np.einsum("...ii->...i", gram)[..., None] + 1e-18
    return np.linalg.solve(gram + damping * np.eye(gram.shape[-1]), cross[..., None])[..., 0]


def misfit(products: np.ndarray) -> float:
    """Returns what is left of the last column's squares, once it is regressed on the others."""
    left = products[-1, -1] - products[-1, :-1] @ solved(products[:-1, :-1], products[-1, :-1])
    return float(max(left, 1e-9 * products[-1, -1], 1e-30))
