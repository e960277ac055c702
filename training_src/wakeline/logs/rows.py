"""The rows of every log file, in file order, with each column in its part."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from wakeline.logs.layout import Layout, find_layout
from wakeline.logs.table import LARGEST_VALUE, Column, Kind, Table, more_rows, read_checked
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job import Job


@dataclass(frozen=True)
class Rows:
    """Arrays of one length. A part that the log lacks is zeros, or has no elements."""

    state: np.ndarray
    next_state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray
    label: np.ndarray
    time: np.ndarray
    terminal: np.ndarray
    truncated: np.ndarray
    file: np.ndarray
    line: np.ndarray

    def __len__(self) -> int:
        return len(self.reward)

    def take(self, index: np.ndarray) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[index] for field in fields(self)})

    def joins_up(self) -> np.ndarray:
        """Whether each row's own next state is the state of the row after it."""
        return np.append(np.isclose(self.next_state[:-1], self.state[1:], 1e-5, 1e-8).all(axis=1), False)


def jumps_among(change: np.ndarray, suspect: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """For each suspect row, whether its state changes by more than the ordinary rows' states do."""
    return (np.abs(change[suspect]) > np.quantile(np.abs(change[ordinary]), 0.99, axis=0)).any(axis=1)


@dataclass(frozen=True)
class Schema:
    layout: Layout
    columns: list[str]  # All that the first file has.
    state_names: list[str]
    action_names: list[str]
    action_keys: list[str]  # For each action element, its key under [actions].
    files: list[str]

    def where(self, rows: Rows, index: int | np.integer) -> str:
        return f"{self.files[rows.file[index]]}, row {rows.line[index]}"


def gather(job: Job, tables: Iterable[Table]) -> tuple[Rows, Schema]:
    parts: list[Rows] = []
    schema: Schema | None = None
    for table in tables:
        layout = find_layout(job, table)
        arrays = read_checked(table, layout.columns())
        if not len(next(iter(arrays.values()))):
            continue
        found = _schema(layout, arrays, table)
        schema = schema or found
        if _shape(found) != _shape(schema):
            raise Refusal(
                f"{table.name} does not have the same columns and list lengths as {schema.files[0]}. "
                "Point [logs] path at files of one kind."
            )
        parts.append(_rows(layout, arrays, table, len(schema.files)))
        schema.files.append(table.name)
    if schema is None:
        raise Refusal(f"There are no logged rows at {job.logs.path}. Check [logs] path.")
    if len(parts) == 1:
        return parts[0], schema
    return Rows(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Rows))), schema


def _shape(schema: Schema) -> tuple[object, ...]:
    layout = schema.layout
    parts = (layout.next_states, layout.episode, layout.time, layout.terminal, layout.terminal_may_be_time_limit)
    return schema.state_names, schema.action_names, *map(bool, parts)


def element_names(column: str, width: int) -> list[str]:
    return [column] if width == 1 else [f"{column}[{index}]" for index in range(width)]


def _schema(layout: Layout, arrays: dict[Column, np.ndarray], table: Table) -> Schema:
    def elements(columns: Sequence[str], labels: Sequence[str] = ()) -> list[tuple[str, str]]:
        widths = {column: arrays[Column(column, Kind.NUMBER)].shape[1] for column in columns}
        if not labels:
            return [(column, name) for column in columns for name in element_names(column, widths[column])]
        if len(labels) != widths[columns[0]]:
            raise Refusal(
                f"{table.name} has no column {listed(labels)}, and these {len(labels)} cannot be names for "
                f"the {widths[columns[0]]} elements of its {quoted(columns[0])}. Give one name for each element."
            )
        return [(label, label) for label in labels]

    states = [name for _, name in elements(layout.states, layout.state_labels)]
    actions = elements(layout.actions, layout.action_labels)
    if layout.next_states and len(elements(layout.next_states)) != len(states):
        raise Refusal(
            f"{table.name}: the next state ({listed(layout.next_states)}) does not have the {len(states)} "
            "elements of the state. Declare one next state for each state, in the same order."
        )
    return Schema(layout, table.columns, states, [name for _, name in actions], [key for key, _ in actions], [])


def _rows(layout: Layout, arrays: dict[Column, np.ndarray], table: Table, file: int) -> Rows:
    numbers = {column.name: values for column, values in arrays.items() if column.kind is Kind.NUMBER}
    count = len(numbers[layout.states[0]])
    lines = table.line_numbers(count)

    def side_by_side(names: Sequence[str]) -> np.ndarray:
        return np.concatenate([np.zeros((count, 0)), *(numbers[name] for name in names)], axis=1)

    def single(name: str | None, kind: Kind, dtype: type) -> np.ndarray:
        return arrays[Column(name, kind)][:, 0].astype(dtype, copy=False) if name else np.zeros(count, dtype)

    reward = layout.reward(numbers, count)
    if len(bad := np.flatnonzero(~(np.abs(reward) <= LARGEST_VALUE))):
        raise Refusal(
            f"{table.name}, row {lines[bad[0]]}: the reward {quoted(layout.reward.text)} comes to "
            f"{reward[bad[0]]}, but should be a finite number.{more_rows(len(bad))} Change the expression."
        )
    return Rows(
        state=side_by_side(layout.states),
        next_state=side_by_side(layout.next_states),
        action=side_by_side(layout.actions),
        reward=reward,
        propensity=single(layout.propensity, Kind.NUMBER, np.float64),
        label=single(layout.episode, Kind.LABEL, np.uint64),
        time=single(layout.time, Kind.TIME, np.float64),
        terminal=single(layout.terminal, Kind.FLAG, bool),
        truncated=single(layout.truncated, Kind.FLAG, bool),
        file=np.full(count, file, np.int32),
        line=lines,
    )
