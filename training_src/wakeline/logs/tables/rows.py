"""Holds the rows of every log file as one table, and what its columns mean."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from wakeline.logs.formats.table import Column, Kind
from wakeline.logs.tables.agents import Agents
from wakeline.logs.tables.roles import ColumnRoles
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job.logs import LogsSpec

FEWEST_ROWS_FOR_THREADS = 100_000

T = TypeVar("T")


class Angle(NamedTuple):
    turn: float
    leader: int | None  # For a set point: the place of its measurement, within half a turn of which it is kept.


class Located(Protocol):
    @property
    def file(self) -> np.ndarray: ...

    @property
    def line(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Rows:
    """Holds arrays of one length. Bad cells are NaN. A part that the log lacks is zeros."""

    values: np.ndarray  # [rows, elements], as `Schema.spans` lays them out
    label: np.ndarray
    time: np.ndarray
    clock: np.ndarray  # The time without its UTC offset, where episodes follow the calendar.
    file: np.ndarray
    line: np.ndarray
    lost_before: np.ndarray  # How many earlier rows, in file order, could not be given a place.

    def __len__(self) -> int:
        return len(self.line)

    def take(self, index: np.ndarray) -> Self:
        """Takes rows by a mask or by positions. Uses up these rows: their values are rearranged where they lie."""
        if index.dtype == bool and index.all():
            return self
        index = np.flatnonzero(index) if index.dtype == bool else index
        return replace(self, **taken(self, index))

    def followed_by(self, later: Self) -> Self:
        parts = {part.name: np.concatenate([getattr(one, part.name) for one in (self, later)]) for part in fields(self)}
        return replace(self, **parts)


def take_in_place(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Reorders the rows, a column at a time, since a large log does not fit in memory twice."""
    return take_into(values[: np.count_nonzero(index) if index.dtype == bool else len(index)], values, index)


def take_into(result: np.ndarray, values: np.ndarray, index: np.ndarray) -> np.ndarray:
    def take(place: int) -> None:
        result[:, place] = values[:, place][index]

    _each(take, range(values.shape[1]), len(index))
    return result


def taken(record: Any, index: np.ndarray) -> dict[str, np.ndarray]:
    """Returns some rows of each of a dataclass's arrays. Its `values` are rearranged where they lie."""
    names = [part.name for part in fields(record) if part.name != "values"]
    arrays = _each(lambda name: getattr(record, name)[index], names, len(index))
    return dict(zip(names, arrays, strict=True), values=take_in_place(record.values, index))


def _each(function: Callable[[Any], T], columns: Iterable[Any], rows: int) -> list[T]:
    if rows < FEWEST_ROWS_FOR_THREADS:
        return list(map(function, columns))
    with ThreadPoolExecutor(2) as pool:  # Each holds a column.
        return list(pool.map(function, columns))


def jumps_among(change: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """Says for each row of `change` whether a state changes by more than in the `ordinary` changes."""
    return (np.abs(change) > np.quantile(np.abs(ordinary), 0.99, axis=0)).any(axis=1)


def alike(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Says where values are equal, but for another export's rounding; or missing in one."""
    same = ~(np.abs(these - those) > 1e-6 * np.abs(these))
    left = np.flatnonzero(~same)
    a, b = these[left], those[left]
    for decimals in range(1, 7):
        same[left] |= ((a.round(decimals) == a) | (b.round(decimals) == b)) & (np.abs(a - b) <= 0.501 * 10.0**-decimals)
    return same


def some(mask: np.ndarray, most: int = 100_000) -> np.ndarray:
    """Returns positions where `mask` holds: all, or a fixed random choice."""
    rows = np.flatnonzero(mask)
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def element_names(column: str, width: int) -> list[str]:
    return [column] if width == 1 else [f"{column}[{index}]" for index in range(width)]


@dataclass(frozen=True)
class Schema:
    roles: ColumnRoles
    columns: list[str]  # All that the first file has.
    spans: dict[Column, range]  # Of `Rows.values`.
    files: list[str]
    spec: LogsSpec  # With its durations in the unit that the rows' times have.
    written: dict[tuple[int, int, str], str] = field(default_factory=dict)  # Some bad cells, by file, line and column.
    unchanging: dict[str, str] = field(default_factory=dict)  # Columns with one number in every file's first rows.
    long: bool = False  # The rows were made from a record for each tag.
    agents: Agents = field(default_factory=Agents)
    has_stamps: bool = False  # Its times were dates or clocks, and so are in seconds.
    angles: dict[int, Angle] = field(default_factory=dict)  # By the state's place.

    def __post_init__(self) -> None:
        roles = self.roles
        if roles.next_states and len(self._elements(roles.next_states)) != len(self.state_names):
            raise Refusal(
                f"{self.files[0]}: the next state ({listed(roles.next_states)}) does not have the "
                f"{len(self.state_names)} elements of the state. Declare one next state for each state, "
                "in the same order."
            )

    def where(self, rows: Located, index: int | np.integer) -> str:
        return f"{self.files[rows.file[index]]}, row {rows.line[index]}"

    def positions(self, names: Sequence[str]) -> list[int]:
        return [position for name in names for position in self.spans[Column(name, Kind.NUMBER)]]

    def part(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Returns the [rows, elements] of number columns; a view, if they lie side by side."""
        positions = self.positions(names)
        adjacent = positions and positions == list(range(positions[0], positions[-1] + 1))
        return values[:, positions[0] : positions[-1] + 1] if adjacent else values[:, positions]

    def column(self, values: np.ndarray, column: Column) -> np.ndarray:
        return values[:, self.spans[column].start : self.spans[column].stop]

    def joins_up(self, rows: Rows) -> np.ndarray:
        """Says whether each row's own next state is the state of the row after it."""
        joins = np.arange(len(rows)) < len(rows) - 1
        for now, after in zip(self.positions(self.roles.states), self.positions(self.roles.next_states), strict=True):
            joins[:-1] &= np.isclose(rows.values[:-1, after], rows.values[1:, now], 1e-5, 1e-8)
        return joins

    @cached_property
    def state_names(self) -> list[str]:
        return [name for _, name in self._elements(self.roles.states, self.roles.state_labels)]

    @cached_property
    def actions(self) -> list[tuple[str, str]]:
        """Returns for each action element its key under [actions] and its name."""
        return self._elements(self.roles.actions, self.roles.action_labels)

    def _elements(self, columns: Sequence[str], labels: Sequence[str] = ()) -> list[tuple[str, str]]:
        found = [(name, each) for name in columns for each in element_names(name, len(self.positions([name])))]
        if labels and len(labels) != len(found):
            raise Refusal(
                f"{self.files[0]} has no column {listed(labels)}, and these {len(labels)} cannot be names for "
                f"the {len(found)} elements of its {quoted(columns[0])}. Give one name for each element."
            )
        return [(label, label) for label in labels] or found
