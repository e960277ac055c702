"""Holds the linear backbone of a model: ridge regression on a delay line, whose length the log itself chooses.

Long lags stand in for dead time, sensor noise and slow unlogged loads at once. That is why a direct fit of the next
change holds in closed loop, where a short one would learn the controller instead of the plant.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from wakeline.compute.delay_line import along_log, in_differences, tap_rates

BLOCKS, FOLDS = 40, 4  # Cross-validation by blocks of time, since neighbouring rows are alike.
PENALTIES = (1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)  # For each row, on standardised inputs.
GROWTH, LONGEST_REACH = 1.4, 400  # Of a memory's taps; and in steps. That takes under twenty taps.
MOST_INPUTS, FEWEST_ROWS_PER_INPUT = 500, 5  # So that a fit is quick, and is not noise.
WALD_Z = 5.0  # A Wald test of a group of inputs, in standard errors. Many groups are tried.
_RANDOM_FEATURES, _MOST_MULTIPLIED = 96, 8  # They keep a curved fit to about 130 features.


def use_one_blas_thread() -> None:
    """The fits are many and small, and run beside the search's workers. More threads only wait on each other."""
    threadpool_limits(1, "blas")


@dataclass(frozen=True)
class Examples:
    """Holds every row of a log, and which of them to learn from."""

    signals: np.ndarray  # [rows, signals], which the delay line remembers
    extras: np.ndarray  # [rows, extras], of which only the present counts
    targets: np.ndarray  # [rows, outputs]
    follows: np.ndarray
    rows: np.ndarray
    # Runs' starts, for the networks alone. A made-up memory would bias the line, but a start-up may show a curve.
    cold: np.ndarray
    moved: Sequence[int] = ()  # For each target that is a signal's change, which one's.
    actions: int = 0  # The last signals.

    def inputs(self, rates: np.ndarray) -> np.ndarray:
        return np.column_stack([along_log(self.signals, self.follows, rates), self.extras])


class Ridge:
    """This is a ridge regression with an intercept, and for each output the penalty that predicts left-out blocks of
    time best.
    """

    def __init__(self, inputs: np.ndarray, targets: np.ndarray, penalties: Sequence[float] = PENALTIES) -> None:
        self.mean, deviation = inputs.mean(axis=0), inputs.std(axis=0)
        self.scale = np.where(deviation > 1e-9, deviation, np.inf)
        self._inputs, self._centre = (inputs - self.mean) / self.scale, targets.mean(axis=0)
        self._block, targets = np.arange(len(inputs)) * BLOCKS // len(inputs), targets - self._centre
        folds = [(self._inputs[own], targets[own]) for own in (self._block % FOLDS == f for f in range(FOLDS))]
        grams, crosses = np.array([x.T @ x for x, _ in folds]), np.array([x.T @ y for x, y in folds])
        self._gram, self._cross = grams.sum(axis=0), crosses.sum(axis=0)
        self._penalties = np.array(penalties) * len(inputs)
        missed = np.tile(np.square(targets).sum(axis=0), (len(penalties), 1))
        for gram, cross in zip(grams, crosses, strict=True):
            values, vectors = np.linalg.eigh(self._gram - gram)
            weights = vectors @ (vectors.T @ (self._cross - cross) / (values + self._penalties[:, None])[..., None])
            missed += (weights * (gram @ weights - 2 * cross)).sum(axis=1)
        self._penalties = self._penalties[missed.argmin(axis=0)]
        self._cuts: dict[int, np.ndarray] = {}
        self.error = missed.min(axis=0).clip(min=0) / len(inputs)  # Squared, on rows that were left out.

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(self._gram)
        return vectors, values[:, None] + self._penalties

    def _solved(self, cross: np.ndarray) -> np.ndarray:
        vectors, damped = self._spectrum
        weights = vectors @ (vectors.T @ cross / damped)
        for output, cut in self._cuts.items():
            weights[:, output] = cut @ weights[:, output]
        return weights / self.scale[:, None]

    def prune(self, output: int, *rounds: list[np.ndarray]) -> None:
        """Each round has groups of inputs. Those that explain no more than chance are left out, the weakest first."""
        vectors, damped = self._spectrum
        cover = (vectors / damped[:, output]) @ vectors.T
        weights, cut = cover @ self._cross[:, output], np.eye(len(cover))
        for groups in map(list, rounds):
            while groups:
                inverses = [np.linalg.pinv(cover[np.ix_(group, group)], hermitian=True) for group in groups]
                explained = np.array(
                    [weights[g] @ inverse @ weights[g] for g, inverse in zip(groups, inverses, strict=True)]
                )
                sizes = np.array([len(group) for group in groups])
                clear = (explained / (self.error[output] + 1e-30) - sizes) / np.sqrt(2 * sizes)
                if clear.min() > WALD_Z:
                    break
                group = groups.pop(weakest := int(clear.argmin()))
                along = cover[:, group] @ inverses[weakest]
                weights, cut, cover = (part - along @ part[group] for part in (weights, cut, cover))
        self._cuts[output] = cut

    @cached_property
    def weights(self) -> np.ndarray:
        return self._solved(self._cross)

    def offset(self, weights: np.ndarray) -> np.ndarray:
        return self._centre - self.mean @ weights

    def draws(self, residuals: np.ndarray, count: int) -> np.ndarray:
        """Returns [count, inputs, outputs]: the weights, and then pairs on either side that fit the log about as well.

        Each block's residuals get a random weight, which shows what other luck would have taught. The penalty pulls
        towards a random point, so that what the log leaves open stays open.
        """
        random, changes = np.random.default_rng(0), [np.zeros_like(self.weights)]
        for _ in range(count // 2):
            resampled = self._inputs.T @ (residuals * random.normal(size=BLOCKS)[self._block, None])
            prior = random.normal(size=resampled.shape) * residuals.std(axis=0) * np.sqrt(self._penalties)
            changes += [change := self._solved(resampled + prior), -change]
        return self.weights + np.array(changes[:count])


def design(inputs: np.ndarray, signals: int, taps: int) -> np.ndarray:
    """Returns a line and its extras, as they are regressed on."""
    return np.column_stack([in_differences(inputs[:, : signals * taps], signals), inputs[:, signals * taps :]])


def possible_lines(examples: Examples, run_length: int) -> list[np.ndarray]:
    """Returns the rates of each delay line that may be tried, shortest first."""
    longest = min(LONGEST_REACH, run_length // 2)
    shapes = [(0, 0), (1, 1), (3, 3), (3, 20), (3, longest), (8, 40), (8, longest), (18, longest), (36, longest)]
    fitting = dict.fromkeys((min(sharp, longest), min(reach, longest)) for sharp, reach in shapes)
    lines = sorted((tap_rates(sharp, reach, GROWTH) for sharp, reach in fitting), key=len)
    room = min(MOST_INPUTS, len(examples.rows) / FEWEST_ROWS_PER_INPUT)
    return [rates for rates in lines if len(rates) == 1 or len(rates) * examples.signals.shape[1] <= room]


def best_line(examples: Examples, run_length: int) -> np.ndarray:
    """Returns the rates of the shortest delay line that predicts as well as any."""
    rows, signals = examples.rows, examples.signals.shape[1]
    targets, lines = examples.targets[rows], possible_lines(examples, run_length)
    if len(lines) == 1:
        return lines[0]
    variance = targets.var(axis=0) + 1e-30

    def error(rates: np.ndarray, *more: np.ndarray) -> np.ndarray:
        inputs = design(examples.inputs(rates)[rows], signals, len(rates))
        return Ridge(np.column_stack([inputs, *more]), targets).error / variance

    def loss(errors: np.ndarray) -> float:
        return float(np.log(errors + 1e-6).sum())

    losses = np.array([loss(error(rates)) for rates in lines])
    best = int(np.argmax(losses <= losses.min() + 4 / len(rows)))
    if best:  # A straight line can use the past to follow a curve, where the present alone would do.
        bent = random_features(examples.inputs(lines[0])[rows])
        alone = error(lines[0], bent)
        if loss(alone) <= losses[best] and (alone - error(lines[best], bent)).max() < 0.01:
            return lines[0]
    return lines[best]


def random_features(inputs: np.ndarray) -> np.ndarray:
    """Returns products and random hinges, with which a linear fit can follow a smooth curve."""
    random, inputs = np.random.default_rng(0), (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-9)
    mixed = inputs @ (random.normal(size=(inputs.shape[1], _RANDOM_FEATURES)) / inputs.shape[1] ** 0.5)
    mixed += random.normal(size=_RANDOM_FEATURES)
    pairs = itertools.combinations_with_replacement(inputs.T[-_MOST_MULTIPLIED:], 2)
    return np.hstack([mixed.clip(min=0, out=mixed), np.transpose([a * b for a, b in pairs])])
