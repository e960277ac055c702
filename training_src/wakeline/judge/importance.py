"""Gives a second opinion that needs no model: logged returns, weighted by how likely the policy was to earn them."""

from typing import NamedTuple

import numpy as np

from wakeline_core.result import Interval

FEWEST_EFFECTIVE_EPISODES = 30  # For the normal interval to hold.
MEAN_WEIGHTS = (0.6, 1.6)  # True propensities give weights whose mean is 1.
_Z = 1.645  # Two-sided, at 90%.


class Weighted(NamedTuple):
    value: float
    gain: Interval
    effective_episodes: float


def importance_sampling(ratio: np.ndarray, episode: np.ndarray, returns: np.ndarray) -> Weighted | None:
    """Estimates the gain by importance sampling, self-normalised, from each step's policy probability over its logged
    propensity.

    None if too few episodes match the policy throughout, or if the propensities cannot be real.
    """
    episodes, first = np.unique(episode, return_index=True)
    with np.errstate(over="ignore", invalid="ignore"):
        weight, returns = np.multiply.reduceat(ratio, first), returns[episodes]
        effective = weight.sum() ** 2 / np.square(weight).sum()
    if not (effective >= FEWEST_EFFECTIVE_EPISODES and MEAN_WEIGHTS[0] < weight.mean() < MEAN_WEIGHTS[1]):
        return None
    value = np.average(returns, weights=weight)
    influence = weight / weight.mean() * (returns - value) - (returns - returns.mean())
    # With rare rewards the matching episodes may hold none, and look certain. The log's spread bounds that.
    variance = max(influence.var() / len(weight), returns.var() * (1 / effective - 1 / len(weight)))
    gain, half = float(value - returns.mean()), _Z * variance**0.5
    return Weighted(float(value), Interval(estimate=gain, low=gain - half, high=gain + half), float(effective))
