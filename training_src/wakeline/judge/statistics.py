"""Holds confidence intervals for means."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import betaincinv, stdtrit

from wakeline_core.result import Interval

RESAMPLES = 4000  # Enough to place a 5% quantile to a few percent.


def t_quantile(freedom: int, level: float = 0.9) -> float:
    """Returns Student's quantile for a two-sided interval."""
    return float(stdtrit(freedom, (1 + level) / 2))


def mean_interval(sample: np.ndarray, less: np.ndarray | None = None, level: float = 0.9) -> Interval:
    """Returns the interval for a mean or a difference of means, by Student's t with the smaller sample's degrees of
    freedom.
    """
    samples = [sample] if less is None else [sample, -less]
    mean, error = sum(x.mean() for x in samples), math.sqrt(sum(x.var(ddof=1) / len(x) for x in samples))
    reach = error * t_quantile(min(map(len, samples)) - 1, level)
    return Interval(estimate=mean, low=mean - reach, high=mean + reach)


def share_interval(passed: np.ndarray, steps: np.ndarray) -> Interval:
    """Returns a share's interval at 90%, from counts in independent parts. Passes come in runs, so the parts' spread
    says what a step is worth.
    """
    share, total = passed.sum() / steps.sum(), steps.sum()
    variance = np.square(passed - share * steps).sum() * len(steps) / max(1, len(steps) - 1) / total**2
    worth = min(total, share * (1 - share) / variance) if variance else total
    low, high = betaincinv(share * worth + 0.5, (1 - share) * worth + 0.5, [0.05, 0.95])
    return Interval(estimate=share, low=min(low, share), high=max(high, share))


def group_means(sample: np.ndarray, group: np.ndarray) -> np.ndarray:
    place = np.unique(group, return_inverse=True)[1]
    return np.bincount(place, sample) / np.bincount(place)


def grouped_interval(sample: np.ndarray, group: np.ndarray, level: float) -> Interval:
    """Returns the interval for a mean, by resampling whole groups, of which there must be two.

    A bootstrap of few groups is too narrow, so it is widened as Student's t widens the normal.
    """
    place = np.unique(group, return_inverse=True)[1]
    sums, counts, mean = np.bincount(place, sample), np.bincount(place), float(sample.mean())
    groups, random = len(sums), np.random.default_rng(0)
    draws = (random.integers(groups, size=groups) for _ in range(RESAMPLES))
    means = np.array([sums[drawn].sum() / counts[drawn].sum() for drawn in draws])
    low, high = np.quantile(means, [(1 - level) / 2, (1 + level) / 2]) - mean
    widening = t_quantile(groups - 1, level) / t_quantile(10**6, level) * math.sqrt(groups / (groups - 1))
    least = t_quantile(groups - 1, level) * means.std() * math.sqrt(groups / (groups - 1)) * (groups < 10)
    return Interval(estimate=mean, low=mean + min(widening * low, -least), high=mean + max(widening * high, least))


@dataclass(frozen=True)
class Sampling:
    """Extrapolates from what a policy gains in some parts of a log to its gain in an episode.

    Where those parts were shorter or easier than the rest for the logged controller, the policy had less to gain in
    them. A regression on their steps and logged rewards takes that luck out.
    """

    replayed: np.ndarray  # [parts, terms]
    every: np.ndarray  # [parts, terms], of the whole log
    logged: np.ndarray  # What each replayed part earned.
    parts_per_episode: float

    @classmethod
    def of(cls, replayed: np.ndarray, every: np.ndarray, steps_per_episode: float) -> Self:
        """Each part has its steps and its reward."""
        terms = [np.column_stack([parts, np.ones(len(parts))]) for parts in (replayed, every)]
        count = 1 if len(replayed) < 8 else 2 if np.ptp(replayed[:, 0]) <= 0.1 * replayed[:, 0].max() else 3
        if count == 2 and np.ptp(replayed[:, 1]) <= 1e-9 * np.abs(replayed[:, 1]).max():
            count = 1
        return cls(terms[0][:, :count], terms[1][:, :count], replayed[:, 1], steps_per_episode / every[:, 0].mean())

    @cached_property
    def _solution(self) -> np.ndarray:
        scale = np.abs(self.replayed).max(axis=0) + 1e-30
        return np.linalg.pinv(self.replayed / scale, 1e-6) / scale[:, None]

    @cached_property
    def weights(self) -> np.ndarray:
        return self.parts_per_episode * self.every.mean(axis=0) @ self._solution

    def half_width(self, gains: np.ndarray) -> float:
        """Returns the half width of the 90% interval: for the parts that were not replayed, and for the log as a sample
        of its own.
        """
        fit, freedom = self._solution @ gains, max(1, len(gains) - np.linalg.matrix_rank(self._solution))
        left = self.weights * (gains - self.replayed @ fit)
        variance = np.square(left).sum() * len(gains) / freedom
        steps = self.every[:, 0] / self.every[:, 0].mean()
        beyond_length = self.every @ fit - steps * (self.every @ fit).mean()
        variance += self.parts_per_episode**2 * beyond_length.var() / len(self.every)
        return t_quantile(int(freedom)) * float(variance) ** 0.5
