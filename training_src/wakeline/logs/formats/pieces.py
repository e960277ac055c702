"""Reads a large delimited file in pieces, one on each core, so that neither it nor the result is ever held twice.

DuckDB parses a number several times as fast as it converts a text, but gives up at the first cell that is none. So each
piece first tries that for the columns that were all numbers in the last.
"""

import itertools
import re
import uuid
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wakeline.compute.cores import available_cores
from wakeline.logs.formats.numerals import double_sql, plain_number_sql
from wakeline.logs.formats.source import Source
from wakeline.logs.formats.text_rows import Block, TextRows
from wakeline_core.errors import Refusal

MOST_THREADS = 8  # Each holds some 100 MB.


@dataclass(frozen=True)
class Pieces:
    rows: TextRows
    first: Path  # A copy of the first.
    reader: str  # It takes a path, the separator, each field's type, and the decimal mark.
    separator: str
    fields: Sequence[str]

    def read(self, source: Source, kind: str, values: Sequence[str], parameters: Sequence[object]) -> list[np.ndarray]:
        """Returns a column for the SQL of each row's `kind`, and one for each of the `values`."""
        numbers, mark = self._plain_numbers(values)
        sound = set(numbers)

        def read(blocks: Sequence[Block]) -> list[list[np.ndarray]]:
            nonlocal sound
            path = self.rows.copy(blocks, self.first.with_name(f"piece-{uuid.uuid4().hex}"))

            def columns(parsed: dict[int, str]) -> list[list[np.ndarray]]:
                types = {field: "DOUBLE" if field in parsed.values() else "VARCHAR" for field in self.fields}
                own = replace(
                    source.at(path), reader=self.reader, options=[self.separator, types, mark if parsed else "."]
                )
                selected = [double_sql(parsed[n]) if n in parsed else sql for n, sql in enumerate(values)]
                return own.numbers(", ".join(f"{sql} AS v{n}" for n, sql in enumerate([kind, *selected])), parameters)

            found = None
            with suppress(Refusal):
                found = columns({place: numbers[place] for place in sound}) if sound else None
            found = found or columns({})
            sound = {place for place in numbers if not any(_lacks(batch[1 + place], batch[0]) for batch in found)}
            path.unlink()
            return found

        whole, filled = list[np.ndarray](), 0
        with ThreadPoolExecutor(min(available_cores(), MOST_THREADS)) as pool:
            for piece in itertools.chain.from_iterable(pool.map(read, self.rows.pieces())):
                whole = whole or [np.empty(self.rows.count, column.dtype) for column in piece]
                for column, part in zip(whole, piece, strict=True):
                    column[filled : filled + len(part)] = part
                filled += len(piece[0])
        return [column[:filled] for column in whole]

    def _plain_numbers(self, values: Sequence[str]) -> tuple[dict[int, str], str]:
        """Returns by their places the fields that are read as numbers and as nothing else, and their decimal mark.

        What a row is takes the text of its first field, and of every field if a quote may be open.
        """
        uses = Counter(field for sql in values for field in set(re.findall(r"\bc\d+\b", sql)))
        free = [] if self.rows.has_quotes else [field for field in self.fields[1:] if uses[field] == 1]
        found = []
        for mark in ".,":
            plain = {double_sql(plain_number_sql(f"{field}::VARCHAR", mark)): field for field in free}
            found.append(({place: plain[sql] for place, sql in enumerate(values) if sql in plain}, mark))
        return max(found, key=lambda own: len(own[0]))


def _lacks(numbers: np.ndarray, kind: np.ndarray) -> bool:
    """Says whether a whole row has no number."""
    return not kind[np.isnan(numbers)].all()
