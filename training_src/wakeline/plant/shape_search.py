"""Finds an output's main lag, and the dead time and faster lags by which each input reaches it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from wakeline.compute.delay_line import along_log
from wakeline.plant.shapes import Shape, catalogue
from wakeline.plant.whitening import RegressionData, solved

F_TO_ENTER = 5  # Of stepwise regression, for each parameter: a level of 0.025.
_MAIN_LAGS = (1.5, 3.5, 7, 12, 20, 35, 70, 160, 1000, -25)  # Steps. The last two are a level and a runaway.
_POLISHED, _ROUNDS = 2, 2  # The best starts, and the turns that each then gets.
# Under tight feedback the filter can stand in for nearly any plant, so taking turns stalls far from the best fit.
_JOINT_ROUNDS = 5


class ShapeFit(NamedTuple):
    shapes: dict[int, Shape]  # For each signal that has an effect.
    bent: set[int]  # The signals whose shape had to be bent.
    noise: np.ndarray
    error: float
    chosen: dict[int, tuple[int, bool]]  # The same, by their places.
    left: np.ndarray  # What the shapes and the main lag leave of each change.


class ShapeSearch:
    """The main lag is easily mistaken for a slow load's, so each is tried in turn, with the noise filter that a free
    fit gives for it. From the best, the shapes and the filter then take turns, and the error can only fall.
    """

    def __init__(self, data: RegressionData, own: int, change: np.ndarray, outputs: list[int]) -> None:
        self.data, self.own, self.change = data, own, change
        self.shapes, self.rates, self.bases = catalogue(data.longest)
        self.sources = [signal for signal in range(data.signals.shape[1]) if signal not in outputs]
        self.lines = along_log(data.signals[:, self.sources], data.follows, self.rates)

    def best(self) -> ShapeFit:
        data, level, width = self.data, self.data.signals[:, self.own], self.lines.shape[1]
        pasts = data.past(self.change, self.change), data.past(level)
        products, taps, tried = data.products(self.lines, *pasts, level, self.change), pasts[0].shape[1], []
        for pull in -np.expm1(-1 / np.array(_MAIN_LAGS)):
            mixed = np.delete(np.eye(len(products)), [*range(width + taps, width + 2 * taps + 1)], axis=1)
            mixed[width + taps :, width:] += pull * np.eye(taps + 2, taps + 1)
            free = mixed.T @ products @ mixed
            tried.append(self._round(solved(free[:-1, :-1], free[-1, :-1])[width:], {}, pull))
        leaders = sorted(tried, key=lambda found: found.error)[:_POLISHED]
        for _ in range(_ROUNDS):
            leaders = [self._round(found.noise, found.chosen, None) for found in leaders]
        found = best = min(leaders, key=lambda found: found.error)
        for _ in range(_JOINT_ROUNDS):  # Such a step may overshoot, and the next one make up for it.
            last, found = found, self._round(found.noise, found.chosen, None, found.left)
            best = min(best, found, key=lambda own: own.error)
            if abs(last.error / found.error - 1) * len(data.rows) < 1:
                break
        return best

    def _round(
        self, noise: np.ndarray, chosen: dict[int, tuple[int, bool]], pull: float | None, left: np.ndarray | None = None
    ) -> ShapeFit:
        """`pull` is the share of the way to rest that the main lag goes in a step; None to fit it.

        Given what the last round `left`, the noise filter moves along with the shapes, as a Gauss-Newton step.
        """
        data, count, width, chosen = self.data, len(self.sources), self.lines.shape[1], dict(chosen)
        white = data.whitened(data.signals, noise)
        target = data.whitened_change(self.change, noise) + (pull or 0) * white[:, self.own]
        lines = along_log(white[:, self.sources], data.follows, self.rates)
        past = lines[:, :0] if left is None else data.past(left, self.change)
        products, taps = data.products(past, lines, white[:, self.own] * (pull is None), target), past.shape[1]
        if taps:
            cross = products[taps:, :taps]
            products = products[taps:, taps:] - cross @ solved(products[None, :taps, :taps], cross).T

        def terms(places: list[int]) -> np.ndarray:
            """Returns [columns, terms]: the chosen shapes of these sources, and the main lag."""
            bent = np.zeros((len(products), len(places), 3))
            for term, place in enumerate(places):
                shape, bends = chosen[place]
                bent[place:width:count, term] = self.bases[shape] * [1, bends, bends]
            return np.column_stack([bent.reshape(len(products), -1), np.eye(len(products))[:, width]])

        for place in reversed(range(count)):  # The actions first.
            fixed = terms([other for other in chosen if other != place])
            along = products @ fixed
            rest, own = products - along @ solved((fixed.T @ along)[None], along).T, np.arange(place, width, count)
            chosen[place], explained = self._shape(rest[np.ix_(own, own)], rest[own, -1], rest[-1, -1])
            # An action always has a path, so that the doubt about its effect is kept.
            if explained < 4 * F_TO_ENTER and place < count - data.actions:
                del chosen[place]
        fixed = terms(list(chosen))
        weights = fixed @ solved(fixed.T @ products @ fixed, fixed.T @ products[:, -1])
        left = self.change - self.lines @ weights[:width] + ((pull or 0) - weights[width]) * data.signals[:, self.own]
        noise, innovation = data.filtered(left, self.change)
        shapes = {self.sources[place]: self.shapes[shape] for place, (shape, _) in chosen.items()}
        bent = {self.sources[place] for place, (_, bends) in chosen.items() if bends}
        charge = 1 + (4 * len(bent) + 4 * len(shapes)) * F_TO_ENTER / len(data.rows)
        return ShapeFit(shapes, bent, noise, float(innovation[data.rows].var()) * charge, chosen, left)

    @cached_property
    def _bases_in_rows(self) -> np.ndarray:
        return self.bases.swapaxes(1, 2).reshape(-1, self.bases.shape[1])

    def _shape(self, products: np.ndarray, cross: np.ndarray, total: float) -> tuple[tuple[int, bool], float]:
        """Returns the shape that explains most, and how many times a row's noise that is. It is bent only if it has to
        be.
        """
        rows = self._bases_in_rows  # One large product is far quicker than one for each shape.
        gram = (rows @ products).reshape(len(self.bases), -1, len(cross)) @ self.bases
        along = (rows @ cross).reshape(len(self.bases), -1)
        plain, bent = along[:, 0] ** 2 / (gram[:, 0, 0] + 1e-12), (along * solved(gram, along)).sum(axis=1)
        noise = max(total - bent.max(), 1e-6 * total, 1e-30) / len(self.data.rows)
        explained = np.array([plain / noise, bent / noise - 4 * F_TO_ENTER])
        bends, shape = np.unravel_index(explained.argmax(), explained.shape)
        return (int(shape), bool(bends)), float(explained.max())
