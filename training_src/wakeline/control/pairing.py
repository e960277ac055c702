"""Works out which state is another's set point."""

import itertools

import numpy as np

from wakeline.control.laws import Series
from wakeline.control.tag_names import role_of
from wakeline.logs.dataset import Dataset
from wakeline.logs.episodes.transitions import Transitions
from wakeline.logs.regression import correlation

Pair = tuple[int, int | None]  # A measurement and its set point.

MOST_PAIRED_STATES = 24  # The pairs to try grow with its square.
_HORIZONS = (1, 4, 16)  # Steps ahead, for quick loops and slow ones.


def possible_pairs(series: Series, dataset: Dataset) -> list[Pair]:
    """Of two states that both move, the names say which is the measurement, or else the one that follows the other."""
    external, declared = dataset.external[: dataset.present_states], dataset.external_is_declared
    role = [role_of(name) for name in dataset.state_names[:MOST_PAIRED_STATES]]
    state, still = series.state[:, :MOST_PAIRED_STATES], np.ptp(series.state, axis=0) == 0
    fixed = still | (external & declared)
    pairs: list[Pair] = [(column, None) for column in range(state.shape[1]) if not fixed[column]]
    for one, other in itertools.combinations(range(state.shape[1]), 2):
        apart = abs(np.mean(state[:, one] - state[:, other]))
        if (fixed[one] and fixed[other]) or apart > 10 * (state[:, one].std() + state[:, other].std()):
            continue
        if fixed[one] != fixed[other]:
            pairs.append((other, one) if fixed[one] else (one, other))
        elif external[one] != external[other]:
            pairs.append((other, one) if external[one] else (one, other))
        else:
            pairs.append(max((one, other), (other, one), key=lambda pair: (role[pair[0]], _pull(series, *pair))))
    return pairs


def _pull(series: Series, follower: int, leader: int) -> float:
    """Returns the partial correlation of one's future with the other's present."""
    run, total = np.cumsum(~series.follows), 0.0
    for ahead in _HORIZONS:
        now = np.flatnonzero(run[ahead:] == run[:-ahead])
        if len(now) > 10:
            columns = series.state[now + ahead, follower], series.state[now, leader], series.state[now, follower]
            both = np.cov(columns)
            left = both[:2, :2] - np.outer(both[2, :2], both[2, :2]) / (both[2, 2] + 1e-30)
            spread = np.abs(np.diag(left)) + 1e-9 * np.diag(both)[:2]  # Of a ramp, only rounding is left.
            total += left[0, 1] / (spread.prod() ** 0.5 + 1e-30)
    return total


def compared_in_the_reward(dataset: Dataset, pairs: list[Pair], rows: np.ndarray) -> list[tuple[int, int]]:
    """Returns the pairs whose difference the reward takes, since moving both alike leaves it as it was."""
    data, formula, states = dataset.transitions.take(rows), dataset.reward.take(rows), dataset.present_states
    if formula.text is None:
        rests = [(y, wanted) for y, wanted in pairs if wanted is not None and dataset.external[wanted]]
        costs = {pair: _cost_of_their_distance(data, *pair) for pair in rests}
        # A set point is for one measurement, though the weather's distance from it may cost something too.
        best = {pair[1]: pair for pair in sorted(rests, key=costs.__getitem__) if costs[pair]}
        return sorted(best.values())
    next_action = data.action if formula.next_action is None else formula.next_action
    table = np.column_stack([data.state[:, :states], data.action, data.next_state[:, :states], next_action])
    table, actions, earned = np.column_stack([table, formula.others]), data.action.shape[1], formula.function()

    def change(columns: list[int]) -> np.ndarray:
        moved = table.copy()
        moved[:, [*columns, *(column + states + actions for column in columns)]] += table[:, columns[0]].std()
        with np.errstate(all="ignore"):
            return np.abs(earned(moved) - earned(table))

    return [
        (measured, wanted)
        for measured, wanted in pairs
        if wanted is not None
        and all(formula.reads(column, states, actions) for column in (measured, wanted))
        and np.quantile(change([measured, wanted]), 0.8) < 0.25 * np.quantile(change([measured]), 0.8)
    ]


def _cost_of_their_distance(data: Transitions, measured: int, wanted: int) -> float:
    """Returns how a reward column goes with their distance: 0 unless clearly, and more than with the
    measurement's own.
    """
    values = np.column_stack([data.state[:, measured], data.next_state[:, measured]])
    apart, alone = (
        correlation(np.abs(values - centre), data.reward[:, None]).max()
        for centre in (data.state[:, [wanted]], np.median(data.state[:, wanted]))
    )
    return float(apart) if apart > max(0.5, alone) else 0.0
