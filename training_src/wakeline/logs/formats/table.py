"""Defines what every file format is read into: named columns, each of one kind."""

import hashlib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from wakeline.logs.formats.memory import require_memory
from wakeline_core.errors import Refusal, listed, quoted, suggestion
from wakeline_core.names import loosely, spelling

LARGEST_VALUE = 1e30  # Squares and sums of squares stay finite; historians write 3.4e38 for "no value".
MOST_COLUMNS = MOST_ELEMENTS = 4096  # Above any table of signals. More is a transposed one, or images.
MOST_VALUES = 10**9  # Rows times the elements that are read: 8 GB.
BYTES_PER_VALUE = 20  # At the height of reading.


class Kind(Enum):
    """Each is float64 [rows, elements], with NaN for what is not of its kind, unless it says otherwise."""

    NUMBER = "a finite number"
    FLAG = "true or false"
    WORD = "on or off"  # As FLAG, but an empty cell is never false.
    # In seconds. Dates such as 03/04/2026 give two elements: read day first, and month first.
    TIME = "a number or a timestamp"
    CLOCK = "a timestamp"  # As TIME, with any UTC offset ignored.
    MATCH = "text"  # The place among the column's `texts`, or -1.
    LABEL = "an episode id"  # uint64: a hash of the text, or 0 where there is none


class Column(NamedTuple):
    name: str  # As the job spells it.
    kind: Kind
    texts: tuple[str, ...] = ()  # With these, a NUMBER is a category: its place among them, or -1 for another text.

    @property
    def is_category(self) -> bool:
        return self.kind is Kind.NUMBER and bool(self.texts)


@dataclass
class Cells:
    """Holds the columns that were asked for, without blank rows."""

    arrays: dict[Column, np.ndarray]
    line: np.ndarray  # Where in the file each row is.
    damaged: np.ndarray  # Rows whose fields cannot be told apart.
    written: dict[tuple[int, str], str] = field(default_factory=dict)  # Some bad cells, by line and column.
    starts: np.ndarray | None = None  # The rows that begin an episode, by a column that the job does not name.


class Table(Protocol):
    name: str
    columns: list[str]
    optional: bool  # Passed over if it is not a log: a workbook's other sheets, say.

    def read(self, columns: Sequence[Column]) -> Cells: ...

    def sample(self) -> dict[str, list[str]]:
        """Returns the text of each column's first cells, if the format has text."""


def column_in(table: Table, name: str) -> str:
    if found := spelling(name, table.columns):
        return found
    if table.columns[:1] == ["column1"]:
        advice = f"It has no header, so its columns are {listed(table.columns)}. Use those, or set [logs] columns."
    elif len(table.columns) == 1:
        advice = f"Its one column is {listed(table.columns)}. If that is several, set [logs] separator."
    else:
        advice = suggestion(name, table.columns)
        advice += "" if name.isascii() else " If the file's letters come out wrong, set [logs] encoding."
    raise Refusal(f"{table.name} has no column {quoted(name)}. {advice}")


def is_bad(values: np.ndarray) -> np.ndarray:
    """Says for each element of an array of `Cells` whether it is bad."""
    if values.dtype == float and np.vdot(flat := values.ravel("K"), flat) <= LARGEST_VALUE:  # One quick pass.
        return np.zeros_like(values, bool)
    return values == 0 if values.dtype == np.uint64 else ~((values <= LARGEST_VALUE) & (values >= -LARGEST_VALUE))


@lru_cache(maxsize=4096)
def label_of(text: str) -> int:
    text = unicodedata.normalize("NFKC", text).casefold()
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()) or 1


def from_numbers(values: np.ndarray, column: Column, table: str) -> np.ndarray:
    """Makes a column's cells, for formats that hold numbers and no text."""
    if column.is_category:
        return np.where(np.isnan(values), np.nan, places_of(values, column))
    if column.kind is Kind.MATCH:
        raise Refusal(f"{table}: {quoted(column.name)} holds numbers, not text. Compare it with a number.")
    return np.where((values == 0) | (values == 1), values, np.nan) if column.kind is Kind.FLAG else values


def places_of(values: np.ndarray, column: Column) -> np.ndarray:
    distinct, place = np.unique(values, return_inverse=True)
    known = {loosely(text): number for number, text in enumerate(column.texts)}
    texts = (item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in distinct.tolist())
    return np.array([known.get(loosely(text).removesuffix(".0"), -1.0) for text in texts])[place].reshape(values.shape)


def flattened(record: Mapping[str, Any], glue: str = "/") -> dict[str, Any]:
    """Makes a column of each part of a dictionary, as in obs/level. So is each part of a list of them."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = {part: [item.get(part) for item in value] for part in value[0]}
        parts = flattened(value, glue) if isinstance(value, dict) else None
        flat |= {f"{key}{glue}{part}": own for part, own in parts.items()} if parts else {key: value}
    return flat


def more_rows(count: int) -> str:
    return f" The same goes for {count - 1:,} more row{'s' * (count > 2)}." if count > 1 else ""


def require_narrow_enough(width: int, column: str, table: str) -> None:
    if not 1 <= width <= MOST_ELEMENTS:
        raise Refusal(f"{table}: {quoted(column)} has {width:,} elements a row; 1 to {MOST_ELEMENTS:,} are allowed.")


def require_few_enough_columns(count: int, table: str) -> None:
    if count > MOST_COLUMNS:
        raise Refusal(f"{table} has {count:,} columns; at most {MOST_COLUMNS:,} are allowed. Export fewer.")


def require_few_enough_values(count: int, source: str, bytes_each: int = BYTES_PER_VALUE) -> None:
    if count > MOST_VALUES:
        raise Refusal(f"{source} holds over {MOST_VALUES:,} values in the job's columns. Use a part of it.")
    require_memory(count * bytes_each, source, "Use a part of it, or fewer columns")
