"""Reads RLlib's SampleBatch JSON: each line holds one step, or columns for several, of one agent or many."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wakeline.logs.formats.packed import is_packed, unpack
from wakeline.logs.formats.sources import LogFile
from wakeline.logs.formats.table import (
    Cells,
    Column,
    Kind,
    column_in,
    flattened,
    from_numbers,
    label_of,
    require_few_enough_values,
    require_narrow_enough,
)
from wakeline_core.errors import Refusal, quoted

_OPENING = re.compile(r"[\s,\[]*\{")


def is_sample_batch(record: dict[str, Any]) -> bool:
    if record.get("type") in ("SampleBatch", "MultiAgentBatch"):
        return True
    return "obs" in record and "rewards" in record and isinstance(record["rewards"], list | str)


def objects_in(text: str) -> Iterator[tuple[dict[str, Any], int]]:
    """Returns the JSON objects that a text begins with, and where each ends."""
    decoder, end = json.JSONDecoder(), 0
    while opening := _OPENING.match(text, end):
        try:
            record, end = decoder.raw_decode(text, opening.end() - 1)
            if list(record) == ["value"]:  # As Ray Data writes a column of text.
                inner = json.loads(record["value"]) if str(record["value"]).startswith('{"') else record["value"]
                if isinstance(inner, dict) and (is_sample_batch(inner) or {"obs", "rewards"} <= set(inner)):
                    record = {"type": "SampleBatch"} | inner
        except (ValueError, RecursionError):
            return
        yield record, end


def _batches(record: dict[str, Any]) -> Iterator[dict[str, Any] | None]:
    """A MultiAgentBatch holds one for each policy. None for one that is damaged."""
    if record.get("type") != "MultiAgentBatch":
        yield _in_parts(record)
        return
    batches = record.get("policy_batches")
    for policy, batch in batches.items() if isinstance(batches, dict) else [("", None)]:
        yield {"agent_index": policy} | _in_parts(batch) if isinstance(batch, dict) else None


def _in_parts(batch: dict[str, Any]) -> dict[str, Any]:
    observed: dict[str, Any] = {key: _unpacked(batch[key]) for key in ("obs", "new_obs") if key in batch}
    return {key: value for key, value in batch.items() if key not in observed} | flattened(observed)


def _unpacked(cell: Any) -> Any:
    """What is damaged stays packed, and is refused with its row if the job reads it."""
    with contextlib.suppress(ValueError):
        if isinstance(cell, list) and cell and all(map(is_packed, cell)):
            return list(map(unpack, cell))
        return unpack(cell) if is_packed(cell) else cell
    return cell


class SampleBatchTable:
    def __init__(self, file: LogFile, first_record: dict[str, Any]) -> None:
        self.name, self._path = file.name, file.path
        self.columns = list(next(filter(None, _batches(first_record)), first_record))
        self.optional = False

    def sample(self) -> dict[str, list[str]]:
        return {}

    def read(self, columns: Sequence[Column]) -> Cells:
        stored = [column._replace(name=column_in(self, column.name)) for column in columns]
        parts: list[list[np.ndarray]] = [[] for _ in columns]
        numbers, counts, damaged, total = [], [], [], 0
        for number, record in self._records():
            if record is None:
                damaged.append(number)
            elif steps := self._steps(record, number):
                for column, part in zip(stored, parts, strict=True):
                    values = self._values(record, column, steps, number)
                    if part and values.shape[1] != part[0].shape[1]:
                        raise Refusal(
                            f"{self.name}, row {number}: {quoted(column.name)} has {values.shape[1]} elements, "
                            f"but earlier rows have {part[0].shape[1]}. Keep each plant's logs apart."
                        )
                    part.append(values)
                    require_few_enough_values(total := total + values.size, self.name)
                numbers.append(number)
                counts.append(steps)
        lines = np.repeat(np.array(numbers, np.int32), counts)
        places = np.searchsorted(lines, damaged)
        arrays = {
            column: np.insert(np.concatenate(part) if part else np.zeros((0, 1)), places, 0, axis=0)
            for column, part in zip(columns, parts, strict=True)
        }
        return Cells(arrays, np.insert(lines, places, damaged), np.insert(np.zeros(len(lines), bool), places, True))

    def _records(self) -> Iterator[tuple[int, dict[str, Any] | None]]:
        """Yields the records, and None for what is not a whole JSON object."""
        with self._path.open(encoding="utf-8") as lines:
            for number, line in enumerate(lines, start=1):
                read_to = 0
                for record, end in objects_in(line):
                    read_to = end
                    yield from ((number, batch) for batch in _batches(record))
                if line[read_to:].strip(" \t\n,[]"):
                    yield number, None

    def _steps(self, record: dict[str, Any], number: int) -> int:
        rewards = record.get("rewards")
        if isinstance(rewards, str):
            return len(self._numbers(rewards, "rewards", number).reshape(-1))
        return len(rewards) if isinstance(rewards, list) else 1

    def _values(self, record: dict[str, Any], column: Column, steps: int, number: int) -> np.ndarray:
        if column.name not in record:
            raise Refusal(f"{self.name}, row {number} has no {quoted(column.name)}. Correct or remove the line.")
        cell = record[column.name]
        if column.kind is Kind.LABEL:
            items = cell if isinstance(cell, list) else [cell] * steps
            values = np.array([0 if item in (None, "") else label_of(str(item)) for item in items], np.uint64)
        else:
            values = from_numbers(self._numbers(cell, column.name, number), column, self.name)
            if values.ndim == 0 and (steps == 1 or column.kind is Kind.TIME):
                values = np.full(steps, values)
        if steps > 1 and values.shape[:1] != (steps,):
            raise Refusal(
                f"{self.name}, row {number}: {quoted(column.name)} does not have one entry for each of the "
                f"line's {steps} rewards. Correct or remove the line."
            )
        require_narrow_enough(values.size // steps, column.name, self.name)
        if column.kind is not Kind.NUMBER and values.size > steps:
            raise Refusal(f"{self.name}: {quoted(column.name)} holds lists, but should be {column.kind.value}.")
        return values.reshape(steps, -1)

    def _numbers(self, cell: Any, name: str, number: int) -> np.ndarray:
        try:
            if isinstance(cell, list) and cell and all(map(is_packed, cell)):
                return np.stack([unpack(item) for item in cell]).astype(np.float64)
            return np.asarray(unpack(cell) if is_packed(cell) else cell, dtype=np.float64)
        except (ValueError, TypeError, OverflowError) as error:
            raise Refusal(
                f"{self.name}, row {number}: {quoted(name)} cannot be read as numbers ({str(error)[:120]}). "
                "Correct or remove the line."
            ) from None
