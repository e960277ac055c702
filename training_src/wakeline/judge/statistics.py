"""Confidence intervals for means."""

import functools
import math

import numpy as np

from wakeline_core.result import Gain

RESAMPLES = 4000


@functools.cache
def t_quantile(freedom: int, level: float = 0.9) -> float:
    """Student's, for a two-sided interval. With t = sqrt(freedom) tan(a), the density of a is cos(a)^(freedom - 1)."""
    angle = np.linspace(0, min(math.pi / 2, 12 / freedom**0.5), 20_001)
    area = np.append(0, np.cumsum(np.cos((angle[1:] + angle[:-1]) / 2) ** (freedom - 1)))
    return freedom**0.5 * math.tan(np.interp(level * area[-1], area, angle))


def mean_interval(sample: np.ndarray, less: np.ndarray | None = None, level: float = 0.9) -> Gain:
    """For a mean or a difference of means, by Student's t with the smaller sample's degrees of freedom."""
    samples = [sample] if less is None else [sample, -less]
    mean, error = sum(x.mean() for x in samples), math.sqrt(sum(x.var(ddof=1) / len(x) for x in samples))
    reach = error * t_quantile(min(map(len, samples)) - 1, level)
    return Gain(estimate=mean, low=mean - reach, high=mean + reach)


def group_means(sample: np.ndarray, group: np.ndarray) -> np.ndarray:
    place = np.unique(group, return_inverse=True)[1]
    return np.bincount(place, sample) / np.bincount(place)


def grouped_interval(sample: np.ndarray, group: np.ndarray, level: float) -> Gain:
    """For a mean, by resampling whole groups, of which there must be two.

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
    return Gain(estimate=mean, low=mean + min(widening * low, -least), high=mean + max(widening * high, least))
