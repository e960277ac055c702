"""Measures how much of one column others can explain, by a fit that is quick and needs no torch."""

import itertools

import numpy as np

_MOST_PAIRED, _RANDOM_FEATURES = 16, 64  # They keep the fit to some hundreds of features.


def unexplained(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns for each column of `targets` the share of its variance that a fit misses, on rows that it did not see.

    The features are what rewards and controllers are made of: sums, products, and distances between columns.
    """
    scaled = _standardised(inputs)
    pairs = itertools.combinations(range(min(inputs.shape[1], _MOST_PAIRED)), 2)
    random = np.random.default_rng(0)
    mixed = scaled @ random.normal(size=(inputs.shape[1], _RANDOM_FEATURES)) / inputs.shape[1] ** 0.5
    features = [scaled, scaled**2, np.abs(inputs), np.maximum(mixed + random.normal(size=_RANDOM_FEATURES), 0)]
    features += [np.maximum(scaled[:, :_MOST_PAIRED] - knot, 0) for knot in np.linspace(-1.8, 1.8, 19)]
    features += [np.stack([scaled[:, i] * scaled[:, j], np.abs(inputs[:, i] - inputs[:, j])], axis=1) for i, j in pairs]
    x = np.column_stack([_standardised(np.concatenate(features, axis=1)), np.ones(len(inputs))])
    y = _standardised(targets)
    tested = np.arange(len(x)) % 4 == 0
    fitted = x[~tested]
    weights = np.linalg.solve(fitted.T @ fitted + 1e-7 * len(fitted) * np.eye(x.shape[1]), fitted.T @ y[~tested])
    # A few odd rows, such as unmarked resets, throw such a fit far off, so no row counts for more than 1.
    return np.square(y[tested] - x[tested] @ weights).clip(max=1).mean(axis=0)


def correlation(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns the unsigned correlations [left's columns, right's columns], and 0 for a constant column."""
    return np.abs(_standardised(left).T @ _standardised(right)) / len(left)


def _standardised(columns: np.ndarray) -> np.ndarray:
    deviation, mean = columns.std(axis=0), columns.mean(axis=0)
    return (columns - mean) / np.where(deviation > 1e-12 * np.abs(mean), deviation, np.inf)
