"""Holds a table whose columns are arrays of numbers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wakeline.logs.formats.quality import MOST_CODES, distrusted, qualities_of, quality_columns
from wakeline.logs.formats.table import (
    Cells,
    Column,
    Kind,
    column_in,
    from_numbers,
    label_of,
    places_of,
    require_few_enough_columns,
    require_few_enough_values,
    require_narrow_enough,
)
from wakeline_core.errors import Refusal, quoted

_OTHER_TYPES = {Kind.LABEL: "SU", Kind.TIME: "M", Kind.CLOCK: "M"}  # NumPy's codes for text and for dates.


@dataclass
class ArrayTable:
    name: str
    arrays: Mapping[str, Any]  # NumPy's, or anything with a shape that becomes one when it is read.
    optional: bool = False
    good_quality: Collection[str] | None = None

    def __post_init__(self) -> None:
        self.columns = list(self.arrays)
        require_few_enough_columns(len(self.columns), self.name)

    def sample(self) -> dict[str, list[str]]:
        return {}

    def read(self, columns: Sequence[Column]) -> Cells:
        stored = {column: self.arrays[column_in(self, column.name)] for column in columns}
        rows = stored[columns[0]].shape[:1]
        for column, array in stored.items():
            if array.dtype.kind not in "biuf" + _OTHER_TYPES.get(column.kind, "SU" * bool(column.texts)):
                raise Refusal(f"{self.name}: {quoted(column.name)} is not an array of numbers. Save it as one.")
            if not rows or array.shape[:1] != rows:
                raise Refusal(
                    f"{self.name}: {quoted(column.name)} has the shape {list(array.shape)}, and "
                    f"{quoted(columns[0].name)} {list(stored[columns[0]].shape)}. Save one row of each for every step."
                )
            require_narrow_enough(int(np.prod(array.shape[1:], dtype=float)), column.name, self.name)
        require_few_enough_values(sum(int(np.prod(array.shape, dtype=float)) for array in stored.values()), self.name)
        arrays = {column: self._values(column, array) for column, array in stored.items()}
        self._blank_bad_values(arrays)
        return Cells(arrays, np.arange(1, rows[0] + 1, dtype=np.int32), np.zeros(rows[0], bool))

    def _blank_bad_values(self, arrays: dict[Column, np.ndarray]) -> None:
        parts, used = quality_columns(self.columns, {}), {column_in(self, column.name) for column in arrays}
        for column, values in ((column, values) for column, values in arrays.items() if column.kind is Kind.NUMBER):
            for name, is_own in qualities_of(column_in(self, column.name), self.columns, parts).items():
                stored = self.arrays[name]
                if name in used or stored.dtype.kind not in "biufU" or stored.size != len(values):
                    continue
                codes, place = np.unique(np.asarray(stored).ravel(), return_inverse=True)
                if len(codes) < MOST_CODES:
                    entries = {name: list(map(str, codes.tolist()))}
                    bad = distrusted(self.name, {name: is_own}, entries, self.good_quality).get(name, [])
                    values[np.isin(entries[name], bad)[place]] = np.nan

    def _values(self, column: Column, array: Any) -> np.ndarray:
        try:
            values = np.asarray(array).reshape(array.shape[0], int(np.prod(array.shape[1:])))
        except (OSError, ValueError) as error:
            raise Refusal(f"Cannot read {self.name}: {error}. Copy it again.") from None
        if column.kind is not Kind.NUMBER and values.shape[1] > 1:
            raise Refusal(f"{self.name}: {quoted(column.name)} holds lists, but should be {column.kind.value}.")
        if column.kind is Kind.LABEL:
            distinct, place = np.unique(values[:, 0], return_inverse=True)
            return np.array([label_of(str(label)) for label in distinct.tolist()], np.uint64)[place, None]
        if values.dtype.kind in "SU":
            return places_of(values, column)
        if values.dtype.kind == "M":
            return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return from_numbers(values.astype(np.float64), column, self.name)


def episodes_as_table(name: str, episodes: Sequence[Mapping[str, Any]]) -> ArrayTable:
    """Makes a table from the arrays of each episode, in which observations have one row more than the rest."""
    columns: dict[str, list[np.ndarray]] = {}
    for number, episode in enumerate(episodes):
        steps = len(episode["rewards"])
        for key, values in ({"episode_id": np.full(steps, number)} | dict(episode)).items():
            if key.startswith("observations"):
                columns.setdefault(f"next_{key}", []).append(values[1:])
                values = values[:-1]
            if len(values) != steps:
                raise ValueError(f"episode {number} has {len(values)} rows of {quoted(key)} for {steps} rewards")
            columns.setdefault(key, []).append(values)
    return ArrayTable(name, {key: np.concatenate(parts) for key, parts in columns.items()})
