"""Adds earlier states and actions as further states, for plants that answer late."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from wakeline.logs.formats.memory import require_memory
from wakeline.logs.formats.table import MOST_ELEMENTS, require_few_enough_values
from wakeline_core.errors import Refusal

MOST_STACKED_AT_ONCE = 2**23  # Values. A larger history stays a view of the rows.


def history_names(states: Sequence[str], actions: Sequence[str], history: int) -> list[str]:
    """Returns the present states; then the states and actions of one step back, of two steps back, and so on."""
    return [*states, *(f"{name}[t-{lag}]" for lag in range(1, history + 1) for name in (*states, *actions))]


def present_count(states: int, actions: int, history: int) -> int:
    """Returns how many of the states are not history."""
    return (states + actions) // (history + 1) - actions


def require_room_for(rows: int, width: int, bytes_each: int) -> None:
    if width > MOST_ELEMENTS:
        raise Refusal(f"[logs] history makes {width:,} states; at most {MOST_ELEMENTS:,} are allowed. Lower it.")
    advice = "Lower [logs] history, or use a part of the log"
    require_memory(rows * width * bytes_each, "The log, with its history,", advice)
    require_few_enough_values(rows * width, "The log, with its history,", bytes_each=0)


class Stacked(np.lib.mixins.NDArrayOperatorsMixin):
    """Reads as the array of states with their history, but holds each row of the log once, and stacks what is asked."""

    def __init__(
        self, state: np.ndarray, action: np.ndarray, rows: np.ndarray, history: int, present: np.ndarray | None = None
    ) -> None:
        """With the `present` part of the next states, it is those."""
        self._state, self._action, self._rows, self._history, self._present = state, action, rows, history, present
        self.shape = len(rows), state.shape[1] + history * (state.shape[1] + action.shape[1])
        require_room_for(*self.shape, bytes_each=0)

    def among(self, which: np.ndarray) -> "Stacked":
        present = None if self._present is None else self._present[which]
        return Stacked(self._state, self._action, self._rows[which], self._history, present)

    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the states and actions of the log's rows that it reads, and where among those its own rows are."""
        is_read = np.zeros(len(self._state), bool)
        for lag in range(self._history + 1):
            is_read[self._rows - lag] = True
        return np.column_stack([self._state[is_read], self._action[is_read]]), np.cumsum(is_read)[self._rows] - 1

    def columns(self) -> Iterator[np.ndarray]:
        """Yields one column after another."""
        is_next = self._present is not None
        yield from self._present.T if self._present is not None else (own[self._rows] for own in self._state.T)
        for rows in (self._rows - lag + is_next for lag in range(1, self._history + 1)):
            yield from (own[rows] for own in (*self._state.T, *self._action.T))

    def _folded(self, function: Callable[..., Any], axis: int | None = None, **options: Any) -> Any:
        if axis != 0 or any(options.values()):
            return function(self[:], axis=axis, **options)
        return np.array(list(map(function, self.columns())))

    mean, std, min, max = map(functools.partialmethod, [_folded] * 4, [np.mean, np.std, np.min, np.max])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        which, *columns = key if isinstance(key, tuple) else (key,)
        rows, places = self._rows[which], np.arange(self.shape[1])[tuple(columns)]
        if np.all(places < self._state.shape[1]):
            return (self._state[rows] if self._present is None else self._present[which])[..., places]
        some = np.atleast_1d(rows)
        stacked = with_history(self._state, self._action, some, 0 * some, self._history)
        if self._present is not None:
            stacked = one_step_on(stacked, self._action[some], np.atleast_2d(self._present[which]))
        return (stacked if np.ndim(rows) else stacked[0])[..., places]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, function: np.ufunc, method: Any, *values: Any, **options: Any) -> Any:
        return getattr(function, method)(*map(np.asarray, values), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[:], name)


def among(values: Any, which: np.ndarray) -> Any:
    """Returns some rows of an array. Those of a history stay unstacked."""
    return values.among(which) if isinstance(values, Stacked) else values[which]


def columns_of(values: Any) -> Iterator[np.ndarray]:
    return values.columns() if isinstance(values, Stacked) else iter(values.T)


def states_with_history(
    state: np.ndarray, action: np.ndarray, rows: np.ndarray, history: int, after: np.ndarray
) -> tuple[Any, Any]:
    """Returns the states and the next states, each with its history. Small ones are plain arrays."""
    both = Stacked(state, action, rows, history), Stacked(state, action, rows, history, after)
    return both if math.prod(both[0].shape) > MOST_STACKED_AT_ONCE else (both[0][:], both[1][:])


def with_history(
    state: np.ndarray, action: np.ndarray, rows: np.ndarray, earliest: np.ndarray, history: int
) -> np.ndarray:
    """Returns the state with its history for each of `rows`. Where the history would reach before `earliest`, that row
    stands in.
    """
    states, both = state.shape[1], state.shape[1] + action.shape[1]
    width = states + history * both
    if history:
        require_room_for(len(rows), width, bytes_each=16)
    out = np.empty((len(rows), width))
    out[:, :states] = state[rows]
    for lag in range(1, history + 1):
        earlier, start = np.maximum(rows - lag, earliest), states + (lag - 1) * both
        out[:, start : start + states], out[:, start + states : start + both] = state[earlier], action[earlier]
    return out


def one_step_on(state: np.ndarray, action: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Returns the state with history that follows `state` and `action`, given the `present` part of it."""
    states = present.shape[1]
    if states == state.shape[1]:
        return present
    return np.concatenate([present, state[:, :states], action, state[:, states : -states - action.shape[1]]], axis=1)
