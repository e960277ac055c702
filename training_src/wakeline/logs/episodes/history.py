"""Earlier states and actions as further states, for plants that answer late."""

from collections.abc import Sequence

import numpy as np

from wakeline.logs.formats.memory import require_memory
from wakeline.logs.formats.table import MOST_ELEMENTS, require_few_enough_values
from wakeline_core.errors import Refusal

BYTES_PER_STACKED_VALUE = 24  # The state, the next state, and one to work in.


def history_names(states: Sequence[str], actions: Sequence[str], history: int) -> list[str]:
    """The present states; then the states and actions of one step back, of two steps back, and so on."""
    return [*states, *(f"{name}[t-{lag}]" for lag in range(1, history + 1) for name in (*states, *actions))]


def present_count(states: int, actions: int, history: int) -> int:
    """How many of the states are not history."""
    return (states + actions) // (history + 1) - actions


def require_room_for(rows: int, width: int) -> None:
    if width > MOST_ELEMENTS:
        raise Refusal(f"[logs] history makes {width:,} states; at most {MOST_ELEMENTS:,} are allowed. Lower it.")
    advice = 'Lower [logs] history, or set it to "auto", which stacks nothing'
    require_memory(rows * width * BYTES_PER_STACKED_VALUE, "The log, with its history,", advice)
    require_few_enough_values(rows * width, "The log, with its history,")


def with_history(
    state: np.ndarray, action: np.ndarray, rows: np.ndarray, earliest: np.ndarray, history: int
) -> np.ndarray:
    """For each of `rows`. Where the history would reach before `earliest`, that row stands in."""
    states, both = state.shape[1], state.shape[1] + action.shape[1]
    width = states + history * both
    if history:
        require_room_for(len(rows), width)
    out = np.empty((len(rows), width))
    out[:, :states] = state[rows]
    for lag in range(1, history + 1):
        earlier, start = np.maximum(rows - lag, earliest), states + (lag - 1) * both
        out[:, start : start + states], out[:, start + states : start + both] = state[earlier], action[earlier]
    return out


def one_step_on(state: np.ndarray, action: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The state with history that follows `state` and `action`, given the `present` part of it."""
    states = present.shape[1]
    if states == state.shape[1]:
        return present
    return np.concatenate([present, state[:, :states], action, state[:, states : -states - action.shape[1]]], axis=1)
