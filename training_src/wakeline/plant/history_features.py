"""Holds what a policy with a memory would have remembered of the log."""

import numpy as np

from wakeline.compute.delay_line import along_log, in_differences, tap_rates
from wakeline.logs.dataset import Dataset
from wakeline.logs.episodes.history import require_room_for

REACH, GROWTH = 64, 2.0  # Of the memory, with `history = "auto"`.
MOST_FEATURES = 256  # For many states, that memory is shorter.


def memory_rates(dataset: Dataset) -> np.ndarray | None:
    if dataset.memory is None:
        return None
    if dataset.memory != "auto":
        return np.ones(dataset.memory + 1)
    signals = dataset.present_states + len(dataset.action_names)
    return tap_rates(2, REACH, GROWTH)[: max(2, MOST_FEATURES // signals)]


def as_networks_see(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Returns each transition's state and next state, with what a policy that watched the log would remember."""
    data = dataset.transitions
    if (rates := memory_rates(dataset)) is None:
        return data.state, data.next_state
    follows = np.diff(data.episode, prepend=-1) == 0
    signals = np.column_stack([data.state, data.action[np.arange(len(data)) - follows]])
    width = signals.shape[1]
    require_room_for(len(data), width * len(rates), bytes_each=24)
    line = along_log(signals, follows, rates)
    coming = np.column_stack([np.nan_to_num(data.next_state), data.action, line[:, :-width]])
    return in_differences(line, width), in_differences(line + rates.repeat(width) * (coming - line), width)
