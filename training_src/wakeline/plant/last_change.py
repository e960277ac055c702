"""Finds when the plant itself last changed. A model of the old and the new one together would be true of neither."""

import numpy as np

from wakeline.compute.delay_line import along_log, in_differences, tap_rates
from wakeline.compute.scaling import spread
from wakeline.control.analysed_log import AnalysedLog
from wakeline.plant.linear import GROWTH
from wakeline.plant.log_sample import MOST_ROWS, WARM_UP_ROWS, positions_in_runs

BLOCKS, FEWEST_ROWS, MOST_SIGNALS = 40, 500, 12  # Where a change may lie; and what a fit on each side needs.
SHARP, REACH = 10, 150  # Steps of the fit's memory: exact, and in all.
DELAYS = (2, 6)  # Steps by which a dead time is tried longer.
SCORE_TEST = 25  # Chi-squared with three degrees of freedom: a level of 0.0006 over all the blocks.
NOTICEABLE = 0.2  # Of the action's effect. The search's own margin covers less.


def last_plant_change(dataset: AnalysedLog) -> np.ndarray | None:
    """Returns the transitions since then, in the order that they happened. It is looked for only in loops."""
    data, states = dataset.transitions, dataset.present_states
    measured = [state for state in range(states) if state not in dataset.control.set_points]
    if not dataset.control.laws or len(measured) + data.action.shape[1] > MOST_SIGNALS or len(data) < 2 * FEWEST_ROWS:
        return None
    if any(own.hides_the_plant for own in dataset.control.recordings) or any(own.sticking for own in dataset.health):
        return None  # A linear fit to such rows differs from one stretch to the next.
    rows = dataset.latest(MOST_ROWS)
    follows, state = np.diff(data.episode[rows], prepend=-1) == 0, data.state[rows, :states]
    signals = np.column_stack([state[:, measured], data.action[rows]])
    signals = (signals - signals.mean(axis=0)) / spread(signals)
    rates, width = tap_rates(SHARP, REACH, GROWTH), signals.shape[1]
    line = in_differences(along_log(signals, follows, rates), width)
    position = positions_in_runs(follows)
    changes = data.next_state[rows, :states] - state
    usable, found = np.flatnonzero((position >= WARM_UP_ROWS) & ~data.terminal[rows]), None
    for law in dataset.control.laws:
        own = np.arange(line.shape[1]) % width == len(measured) + law.action
        while split := _split(line[usable], own, signals[usable], changes[usable, law.measurement]):
            usable = usable[split:]
            found = rows[usable[0] - WARM_UP_ROWS :]
    return found if found is not None and dataset.control.today[found].sum() >= FEWEST_ROWS else None


def _split(line: np.ndarray, own: np.ndarray, signals: np.ndarray, change: np.ndarray) -> int:
    """Returns the row from which the action's part of a linear fit must be larger, smaller, earlier or later; or 0."""
    if len(line) < 2 * FEWEST_ROWS:
        return 0
    inputs = np.column_stack([line, np.ones(len(line))])
    effect = line[:, own] @ (_inverse(inputs) @ (inputs.T @ change))[:-1][own]
    size = effect.std() + 1e-30
    effect = (effect - effect.mean()) / size
    # A curved plant has another gain at another working point, and that is no change.
    inputs = np.column_stack([inputs, effect[:, None] * np.hstack([signals, signals**2]), signals**2, signals**3])
    ways = np.column_stack([effect, *(effect - np.roll(effect, rows) for rows in DELAYS)])
    inputs = np.column_stack([inputs, ways])
    inverse, starts = _inverse(inputs), np.arange(BLOCKS) * len(line) // BLOCKS
    left = change - inputs @ (inverse @ (inputs.T @ change))

    def since(columns: np.ndarray) -> np.ndarray:
        """Returns the products [starts, ways, columns] of the ways and these columns, from each start on."""
        blocks = zip(np.split(ways, starts[1:]), np.split(columns, starts[1:]), strict=True)
        return np.cumsum([one.T @ other for one, other in blocks][::-1], axis=0)[::-1]

    shared, score = since(inputs), since(left[:, None])
    free = since(ways) - shared @ inverse @ shared.transpose(0, 2, 1)
    steps = np.linalg.pinv(free, 1e-6, hermitian=True) @ score
    clear = (steps * score).sum(axis=(1, 2)) / (np.mean((effect * left) ** 2) + 1e-30)
    best = int(np.argmax(clear * (np.minimum(starts, len(line) - starts) >= FEWEST_ROWS)))
    is_real = best and clear[best] > SCORE_TEST and (ways @ steps[best]).std() > NOTICEABLE * size
    return int(starts[best] + starts[1] // 2) if is_real else 0  # The change may lie within the block.


def _inverse(inputs: np.ndarray) -> np.ndarray:
    return np.linalg.inv(inputs.T @ inputs + 1e-6 * len(inputs) * np.eye(inputs.shape[1]))
