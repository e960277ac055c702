"""Finds when the controller last changed, as a change in how the action follows from the rows before it."""

import numpy as np

from wakeline.control.laws import Series
from wakeline.control.pairing import MOST_PAIRED_STATES

MOST_BLOCKS, FEWEST_BLOCK_ROWS = 40, 60  # A change is placed to one block, and each block needs a fit of its own.
NOTICEABLE = 0.05  # Of the variance of the action's moves.
SHUFFLES = 199  # A permutation test at the level 0.005.


def last_change(series: Series, limits: np.ndarray) -> int:
    """Returns the first row under the controller that runs now. `limits` is [2, actions]."""
    starts = _block_starts(series.follows)
    first = max(_last_change_of(series, action, limits[:, action], starts) for action in range(min(limits.shape[1], 8)))
    return int(starts[first])


def _block_starts(follows: np.ndarray) -> np.ndarray:
    """Returns even blocks, moved to the start of an episode where one is near."""
    count = max(1, min(MOST_BLOCKS, len(follows) // FEWEST_BLOCK_ROWS))
    even, episodes = np.arange(count) * len(follows) // count, np.flatnonzero(~follows)
    nearest = episodes[np.abs(episodes - even[:, None]).argmin(axis=1)]
    return np.unique(np.where(np.abs(nearest - even) <= len(follows) / count / 2, nearest, even))


def _last_change_of(series: Series, action: int, limits: np.ndarray, starts: np.ndarray) -> int:
    values, state = series.action[:, action], series.state[:, :MOST_PAIRED_STATES]
    switched, rise = len(np.unique(values)) <= 2, series.changes(state)
    free = np.ones(len(values), bool) if switched else (values > limits[0]) & (values < limits[1])
    usable = series.follows & np.roll(series.follows, 1) & free & np.roll(free, 1)
    if usable.sum() < 2 * FEWEST_BLOCK_ROWS:
        return 0
    columns = np.column_stack([state, rise, series.changes(rise), np.roll(values, 1), series.changes(values)])
    columns = (columns - columns[usable].mean(axis=0)) / (columns[usable].std(axis=0) + 1e-30)
    columns = np.column_stack([np.ones(len(values)), columns]) * usable[:, None]
    products = np.stack([block.T @ block for block in np.split(columns, starts[1:])])
    first = 0
    while split := _best_split(products[first:], switched):
        first += split
    return first


def _left_over(products: np.ndarray) -> np.ndarray:
    """Returns the squared error of regressing the last column on the others, from [..., columns, columns]."""
    inputs, cross = products[..., :-1, :-1] + 1e-6 * np.eye(products.shape[-1] - 1), products[..., :-1, -1:]
    return np.maximum(0, products[..., -1, -1] - (cross * np.linalg.solve(inputs, cross)).sum(axis=(-2, -1)))


def _sides(products: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns for each split how much likelier it makes the log; and [2, splits], each side's rows and
    variance left.
    """
    before = np.cumsum(products, axis=0)[:-1]
    sides = np.stack([before, products.sum(axis=0) - before])
    rows, freedom = sides[..., 0, 0], sides[..., 0, 0] - products.shape[-1]
    variance = _left_over(sides) / np.maximum(freedom, 1)
    likelihood = -(rows * np.log(variance + NOTICEABLE / 10)).sum(axis=0)
    return np.where((freedom > products.shape[-1]).all(axis=0), likelihood, -np.inf), rows, variance


def _best_split(products: np.ndarray, switched: bool) -> int:
    """Returns the first block after a change that is both large and beyond chance, or 0."""
    if len(products) < 2:
        return 0
    likelihood, rows, variance = _sides(products)
    split, columns = int(likelihood.argmax()), products.shape[-1]
    if likelihood[split] == -np.inf:
        return 0
    (earlier, later), rows = variance[:, split], rows[:, split]
    mended = _left_over(products.sum(axis=0)) - (variance[:, split] * (rows - columns)).sum()
    other_law = (mended - 3 * columns * max(earlier, later)) / rows.min() > NOTICEABLE
    # A test signal at the end is no new controller, but one that has stopped is no part of today's.
    other_unrest = earlier > 2 * later + NOTICEABLE or (switched and later > 2 * earlier)
    if not (other_law or other_unrest):
        return 0
    if other_law and later < NOTICEABLE / 10:  # An exact law leaves nothing to chance.
        return split + 1
    random = np.random.default_rng(0)
    as_likely = (_sides(random.permutation(products))[0].max() >= likelihood[split] for _ in range(SHUFFLES))
    return 0 if any(as_likely) else split + 1
