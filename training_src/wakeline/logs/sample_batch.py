"""RLlib's SampleBatch JSON: each line holds one step, or columns for several."""

import functools
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wakeline.logs.packed import unpack
from wakeline.logs.sources import LogFile
from wakeline.logs.table import Column, Kind, require_narrow_enough
from wakeline_core.errors import Refusal, quoted


def is_sample_batch(record: dict[str, Any]) -> bool:
    if record.get("type") in ("SampleBatch", "MultiAgentBatch"):
        return True
    return "obs" in record and "rewards" in record and isinstance(record["rewards"], list | str)


class SampleBatchTable:
    def __init__(self, file: LogFile, first_record: dict[str, Any]) -> None:
        if first_record.get("type") == "MultiAgentBatch":
            raise Refusal(f"{file.name} holds multi-agent batches. Export one agent's SampleBatch instead.")
        self.name, self._path, self.columns = file.name, file.path, list(first_record)
        self._lines = np.zeros(0, np.int32)

    def read(self, columns: Sequence[Column]) -> list[np.ndarray]:
        parts: list[list[np.ndarray]] = [[] for _ in columns]
        numbers, counts = [], []
        for number, record in self._records():
            steps = self._steps(record, number)
            if steps == 0:
                continue
            for column, part in zip(columns, parts, strict=True):
                values = self._values(record, column, steps, number)
                if part and values.shape[1] != part[0].shape[1]:
                    raise Refusal(
                        f"{self.name}, row {number}: {quoted(column.name)} has {values.shape[1]} elements, "
                        f"but earlier rows have {part[0].shape[1]}. Keep each plant's logs apart."
                    )
                part.append(values)
            numbers.append(number)
            counts.append(steps)
        self._lines = np.repeat(np.array(numbers, np.int32), counts)
        return [np.concatenate(part) if part else np.zeros((0, 1)) for part in parts]

    def line_numbers(self, rows: int) -> np.ndarray:
        return self._lines

    def text(self, column: str, row: int) -> str | None:
        number = self._lines[row]
        _, record = next(itertools.dropwhile(lambda item: item[0] != number, self._records()))
        values = self._values(record, Column(column, Kind.NUMBER), self._steps(record, number), number)
        cell = values[row - np.searchsorted(self._lines, number)]
        return None if record[column] is None else str(cell.squeeze().tolist())

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        with self._path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if line.strip():
                    try:
                        record = json.loads(line)
                    except (ValueError, RecursionError):
                        record = None
                    if not isinstance(record, dict):
                        raise Refusal(
                            f"{self.name}, row {number} is not one whole JSON object. "
                            "SampleBatch JSON has one on each line. If the file was cut short, remove that line."
                        )
                    yield number, record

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
            values = np.array([0 if item in (None, "") else _hash(str(item)) for item in items], np.uint64)
        else:
            values = self._numbers(cell, column.name, number)
            if values.ndim == 0 and (steps == 1 or column.kind is Kind.TIME):
                values = np.full(steps, values)
        if steps > 1 and values.shape[:1] != (steps,):
            raise Refusal(
                f"{self.name}, row {number}: {quoted(column.name)} does not have one entry for each of the "
                f"line's {steps} rewards. Correct or remove the line."
            )
        require_narrow_enough(values.size // steps, column.name, self.name)
        return values.reshape(steps, -1)

    def _numbers(self, cell: Any, name: str, number: int) -> np.ndarray:
        try:
            if isinstance(cell, list) and cell and all(map(_is_packed, cell)):
                return np.stack([unpack(item) for item in cell]).astype(np.float64)
            return np.asarray(unpack(cell) if _is_packed(cell) else cell, dtype=np.float64)
        except (ValueError, TypeError, OverflowError) as error:
            raise Refusal(
                f"{self.name}, row {number}: {quoted(name)} cannot be read as numbers ({str(error)[:120]}). "
                "Correct or remove the line."
            ) from None


def _is_packed(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith("BCJNG")  # LZ4's magic number, in base64.


@functools.lru_cache(maxsize=4096)
def _hash(label: str) -> int:
    return int.from_bytes(hashlib.blake2b(label.encode(errors="replace"), digest_size=8).digest()) or 1
