"""What every file format is read into: named columns of one of four kinds."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, Protocol

import numpy as np

from wakeline_core.errors import Refusal, quoted, suggestion

LARGEST_VALUE = 1e30  # Squares and sums of squares stay finite; historians write 3.4e38 for "no value".
MOST_ELEMENTS = 4096


class Kind(Enum):
    NUMBER = "a finite number"  # float64 [rows, elements]
    FLAG = "true or false"  # float64 [rows, 1]
    TIME = "a number or a timestamp such as 2026-03-04 05:06:07"  # float64 [rows, 1]
    LABEL = "an episode id"  # uint64 [rows, 1]: a hash of the text, or 0 where there is none


class Column(NamedTuple):
    name: str
    kind: Kind


class Table(Protocol):
    name: str
    columns: list[str]

    def read(self, columns: Sequence[Column]) -> list[np.ndarray]:
        """One array for each column, with NaN for what is not of its kind."""

    def line_numbers(self, rows: int) -> np.ndarray:
        """For messages: where in the file each row is."""

    def text(self, column: str, row: int) -> str | None:
        """For messages: a cell as it was written."""


def read_checked(table: Table, columns: Sequence[Column]) -> dict[Column, np.ndarray]:
    """The columns, or a Refusal that names the first cell that is missing or not of its kind."""
    for column in columns:
        if column.name not in table.columns:
            raise Refusal(f"{table.name} has no column {quoted(column.name)}. {suggestion(column.name, table.columns)}")
    arrays = dict(zip(columns, table.read(columns), strict=True))
    for column, values in arrays.items():
        if values.shape[1] != 1 and column.kind is not Kind.NUMBER:
            raise Refusal(f"{table.name}: {quoted(column.name)} holds lists, but should be {column.kind.value}.")
        bad = np.flatnonzero(_is_bad(values, column.kind).any(axis=1))
        if len(bad):
            text = table.text(column.name, int(bad[0]))
            width = values.shape[1]
            wanted = column.kind.value if width == 1 else f"a list of {width} finite numbers"
            raise Refusal(
                f"{table.name}, row {table.line_numbers(len(values))[bad[0]]}: {quoted(column.name)} is "
                f"{quoted(text) if text else 'empty'}, but should be {wanted}.{more_rows(len(bad))} "
                "Correct the value, or leave its episode out of the log."
            )
    return arrays


def _is_bad(values: np.ndarray, kind: Kind) -> np.ndarray:
    if kind is Kind.LABEL:
        return values == 0
    if kind is Kind.FLAG:
        return (values != 0) & (values != 1)
    return ~(np.abs(values) <= LARGEST_VALUE)


def more_rows(count: int) -> str:
    return f" The same goes for {count - 1:,} more row{'s' * (count > 2)}." if count > 1 else ""


def require_narrow_enough(width: int, column: str, table: str) -> None:
    if not 1 <= width <= MOST_ELEMENTS:
        raise Refusal(f"{table}: {quoted(column)} has {width:,} elements a row; 1 to {MOST_ELEMENTS:,} are allowed.")
