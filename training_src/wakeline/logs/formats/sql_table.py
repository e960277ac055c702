"""Opens tables that DuckDB reads. Text is read as text and converted here, by what each column is seen to hold."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from wakeline.logs.formats import cell_notes, numerals
from wakeline.logs.formats.pieces import Pieces
from wakeline.logs.formats.source import Source
from wakeline.logs.formats.table import (
    Cells,
    Column,
    Kind,
    column_in,
    is_bad,
    require_few_enough_columns,
    require_few_enough_values,
    require_narrow_enough,
)
from wakeline.logs.formats.timestamps import holds_timestamps, timestamp_sql
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import loosely, loosely_sql, spelling

SAMPLE_ROWS = 500  # The first ones, which say what kind each column is.
MOST_DAYS = 100_000  # Of a log whose dates are parsed one by one.
DEEPEST_LIST = 8  # Above any observation's nesting.
# What a row is.
WHOLE, DAMAGED, BLANK, RUNS_ON = range(4)
_NUMBER_TYPES = ("DOUBLE", "FLOAT", "BIGINT", "INTEGER", "BOOLEAN")
_EMPTY_FLAG = -2
# DuckDB has no NFKC. These are its forms that ids are typed in: full-width letters, hard spaces and the final sigma.
_OTHER_FORMS = "".join(map(chr, [*range(0xFF0D, 0xFF1A), *range(0xFF41, 0xFF5B), 0xA0, 0xB5, 0x3C2, 0x202F]))
_FOLDED = f"'{_OTHER_FORMS}\u200b\ufeff', '{unicodedata.normalize('NFKC', _OTHER_FORMS).casefold()}'"


def is_list(cell: str) -> bool:
    """A historian's message may begin with a code in brackets."""
    cell = cell.strip()
    return cell.startswith("[") and (cell.endswith("]") or "]" not in cell) and not re.match(r"\[[A-Z][a-z]+[] ]", cell)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass
class SqlTable:
    source: Source
    spec: LogsSpec
    cells: dict[str, str]  # Each column's SQL.
    rows: int  # At most.
    types: dict[str, str] = field(default_factory=dict)  # VARCHAR, unless given.
    first_line: int = 1
    row_kind: str = str(WHOLE)  # In SQL.
    usual_mark: str | None = "."  # The decimal mark that the format suggests.
    optional: bool = False
    tags: tuple[str, Sequence[str]] | None = None  # In a long export: the column of tags, and those that are read.
    units: dict[str, set[str]] = field(default_factory=dict)  # That each column was seen in. Files share it.
    excerpt: Callable[[Sequence[int]], Path] | None = None  # Where each row is a line: a file of only these.
    pieces: Pieces | None = None  # Of a large file.

    def __post_init__(self) -> None:
        self.name, self.columns = self.source.name, list(self.cells)
        require_few_enough_columns(len(self.columns), self.name)

    def sample(self) -> dict[str, list[str]]:
        return self._head

    @property
    def whole(self) -> str:
        return f"WHERE {self.row_kind} = {WHOLE}"

    def top(self) -> "SqlTable":
        source = replace(self._start, reader=f"(SELECT * FROM {self.source.reader} LIMIT {SAMPLE_ROWS})")
        return replace(self, source=source, rows=SAMPLE_ROWS, pieces=None)

    @property
    def _start(self) -> Source:
        return self.source.at(self.pieces.first) if self.pieces else self.source

    def distinct(self, name: str, most: int) -> list[str]:
        """Returns a column's commonest texts."""
        tail = f"WHERE {self.row_kind} = {WHOLE} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {most}"
        return [
            text.strip() for text in self.source.texts([self.cells[column_in(self, name)]], tail)[0] if text.strip()
        ]

    def _distinct_values(self, sql: str) -> list[str]:
        return self.source.texts([sql], f"{self.whole} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {MOST_DAYS}")[0]

    def labels(self, name: str) -> dict[int, str]:
        """Returns the text behind each of a column's labels."""
        (label,) = self._elements(Column(name, Kind.LABEL), name, [], ".", unusual=False)
        selected = f"{label} AS label, coalesce(min({self.cells[name]}::VARCHAR), '') AS text"
        found = self.source.query(selected, f"WHERE {self.row_kind} = {WHOLE} GROUP BY 1")
        return dict(zip(found["label"].tolist(), found["text"].tolist(), strict=True))

    @cached_property
    def _head(self) -> dict[str, list[str]]:
        return self._sampled(self.columns, "true")

    def _sampled(self, names: Sequence[str], condition: str) -> dict[str, list[str]]:
        tail = f"WHERE {self.row_kind} = {WHOLE} AND ({condition}) LIMIT {SAMPLE_ROWS}"
        found = self._start.texts(cells := [self.cells[name] for name in names], tail)
        if self.pieces and len(found[0]) < SAMPLE_ROWS:
            found = self.source.texts(cells, tail)
        return dict(zip(names, found, strict=True))

    def read(self, columns: Sequence[Column]) -> Cells:
        used = {column: column_in(self, column.name) for column in columns}
        values = {name: column for column, name in used.items() if column.kind in (Kind.NUMBER, Kind.FLAG, Kind.WORD)}
        cell_notes.require_one_unit_a_tag(self, set(used.values()))
        table = cell_notes.with_cells(self, cell_notes.without_bad_values(self, values, set(used.values())))
        cells = table._read(columns)
        noted = {column_in(self, name) for (_, name), text in cells.written.items() if numerals.is_noted(text)}
        noted -= {name for column, name in used.items() if column.is_category and not self.tags}
        bare = {name: sql for name in values if name in noted and (sql := cell_notes.without_units(table, name))}
        if not bare:
            return cells
        del cells
        return cell_notes.with_cells(table, bare)._read(columns)

    def read_plainly(self, columns: Sequence[Column]) -> Cells:
        """Reads in one pass, with no second look at the cells that fail."""
        names = {column: column_in(self, column.name) for column in columns}
        numeric = [name for column, name in names.items() if column.kind is Kind.TIME and name not in self.types]
        arrays, kind = self._fetch(self._plan(names, self._head, numeric, unusual=()))
        return self._cells(arrays, kind, {})

    def _cells(self, arrays: dict[Column, np.ndarray], kind: np.ndarray, texts: dict[tuple[int, str], str]) -> Cells:
        kept = kind != BLANK if (kind == BLANK).any() else slice(None)
        line = np.arange(self.first_line, self.first_line + len(kind), dtype=np.int32)
        return Cells({own: arrays.pop(own)[kept] for own in list(arrays)}, line[kept], kind[kept] == DAMAGED, texts)

    def _read(self, columns: Sequence[Column]) -> Cells:
        names = {column: column_in(self, column.name) for column in columns}
        sample = {name: self._head[name] for name in names.values()}
        numeric = [
            name
            for column, name in names.items()
            if column.kind in (Kind.NUMBER, Kind.TIME)
            and not column.texts
            and name not in self.types
            and not self._list_shape(sample[name])
        ]
        plan = self._plan(names, sample, numeric, unusual=())
        arrays, kind = self._fetch(plan)
        bad, written = self._bad_rows(arrays, kind, list(sample))
        # Cells that failed may be written in a way that the first rows did not show.
        sample = {name: cells + written[name] for name, cells in sample.items()}
        unusual = [
            name
            for column, name in names.items()
            if any(map(numerals.is_number, compress(written[name], is_bad(arrays[column][bad, 0]))))
        ]
        if len(bad) and (second := self._plan(names, sample, numeric, unusual)) != plan:
            del arrays
            arrays, kind = self._fetch(second)
            bad, written = self._bad_rows(arrays, kind, list(sample))
        self._require_sound_rows(kind, bad, written)

        texts = {
            (row + self.first_line, column.name): text
            for column, name in names.items()
            for row, text in zip(bad.tolist(), written[name], strict=True)
        }
        return self._cells(arrays, kind, texts)

    def _marks(self, sample: dict[str, list[str]], numeric: list[str]) -> dict[str, str]:
        if self.spec.decimal:
            return dict.fromkeys(numeric, self.spec.decimal)
        cells = {name: sample[name] for name in numeric if not holds_timestamps(sample[name][:20])}
        if cells and len(sample[numeric[0]]) >= SAMPLE_ROWS and not any(map(numerals.shown_marks, cells.values())):
            telling = (
                rf"regexp_matches({self.cells[name]}, '[.,]([0-9]{{4}}|[0-9]{{1,2}}$)|^-?0[.,]|\..*,|,.*\.')"
                for name in cells
            )
            later = self._sampled(list(cells), " OR ".join(telling))
            cells = {name: cells[name] + later[name] for name in cells}
        unused = (text for name, texts in self._head.items() if name not in cells for text in texts[:50])
        return numerals.decimal_marks(cells, unused, self.usual_mark, self.name)

    def _plan(
        self, names: dict[Column, str], sample: dict[str, list[str]], numeric: list[str], unusual: Sequence[str]
    ) -> dict[Column, list[str]]:
        """Returns the SQL for each element of each column."""
        marks = self._marks(sample, numeric)
        return {
            column: self._elements(column, name, sample[name], marks.get(name, "."), name in unusual)
            for column, name in names.items()
        }

    def _elements(self, column: Column, name: str, sample: list[str], mark: str, unusual: bool) -> list[str]:
        cell, text = self.cells[name], f"{self.cells[name]}::VARCHAR"
        if column.kind is Kind.LABEL:
            # 12.0 is the episode 12, as a spreadsheet writes it.
            whole = rf"regexp_replace({text}, '^([0-9]+)[.]0$', '\1')"
            label = f"CASE WHEN suffix({text}, '.0') THEN {whole} ELSE {text} END"
            label = f"trim(replace(translate(lower(nfc_normalize({label})), {_FOLDED}), 'ß', 'ss'))"
            plain = f"{text} >= '!' AND NOT suffix({text}, ' ') AND NOT suffix({text}, '.0')"
            plain += f" AND strlen({text}) = length({text})"
            return [f"CASE WHEN {plain} THEN hash(lower({text})) WHEN {label} <> '' THEN hash({label}) ELSE 0 END"]
        if column.kind is Kind.MATCH:
            unpadded = loosely_sql(f"rtrim({text}, chr(0))")  # As fields of a fixed length are filled.
            return [f"coalesce(list_position(?::VARCHAR[], {unpadded}), 0) - 1"]
        if column.is_category:
            loose = rf"regexp_replace({loosely_sql(text)}, '^(-?[0-9]+)[.]0$', '\1')"
            known, absent = (
                numerals.list_sql(loosely(str(item)).removesuffix(".0") for item in items)
                for items in (column.texts, ["", "nan", *(self.spec.missing or ())])
            )
            trusted = f"NOT prefix({text}, '{cell_notes.DISTRUSTED}')"
            unknown = f"CASE WHEN NOT list_contains({absent}, {loose}) AND {trusted} THEN -1 END"
            return [f"coalesce(list_position({known}, {loose}) - 1, {unknown})"]
        if shape := self._list_shape(sample):
            depth, width = shape
            if (column.kind is not Kind.NUMBER and width > 1) or depth > DEEPEST_LIST:
                raise Refusal(
                    f"{self.name}: {quoted(name)} holds lists, {depth} deep, but should be {column.kind.value}."
                )
            require_narrow_enough(width, name, self.name)
            items = "flatten(" * (depth - 1) + f"try_cast({cell} AS DOUBLE{'[]' * depth})" + ")" * (depth - 1)
            return [f"CASE WHEN len({items}) = {width} THEN {items}[{index + 1}] END" for index in range(width)]
        if self.types.get(name) in _NUMBER_TYPES:
            return [cell]
        if column.kind in (Kind.TIME, Kind.CLOCK) and holds_timestamps(sample[:SAMPLE_ROWS]):
            if not self.spec.date_order and re.match(r"\s*(\d\d-){2}\d\d\b", sample[0]):
                raise Refusal(
                    f"{self.name}: {quoted(name)} holds dates such as {quoted(sample[0])}, which are ambiguous. "
                    'Set [logs] date_order to "ymd", "dmy" or "mdy".'
                )
            return timestamp_sql(text, sample, self.spec.date_order, column.kind is Kind.CLOCK, self._distinct_values)
        if column.kind is Kind.WORD:
            return [numerals.word_sql(text, sample)]
        if column.kind is Kind.FLAG:
            empty = f"CASE WHEN coalesce(trim({text}), '') = '' THEN {_EMPTY_FLAG} END"
            number = f"abs(try_cast(replace({text}, ',', '.') AS DOUBLE))"  # Visual Basic's true is -1.
            return [f"coalesce({numerals.word_sql(text)}, {number}, {empty})"]
        # Words count only in a column of them: among measurements, an F is a fault code and not a zero.
        words = 0 if self.tags else numerals.count_words(sample)
        if words and words > sum(map(numerals.is_number, sample)):
            return [f"coalesce({numerals.word_sql(text, sample)}, {numerals.plain_number_sql(text, mark)})"]
        return [(numerals.number_sql if unusual else numerals.plain_number_sql)(text, mark)]

    @staticmethod
    def _list_shape(sample: list[str]) -> tuple[int, int] | None:
        """Returns how deep the first list is nested, and its count of elements."""
        first = next((text.strip() for text in sample if is_list(text)), "")
        if not first or any(map(numerals.is_number, sample)):
            return None
        return len(first) - len(first.lstrip("[")), 0 if first.strip("[ ]") == "" else first.count(",") + 1

    def _fetch(self, plan: dict[Column, list[str]]) -> tuple[dict[Column, np.ndarray], np.ndarray]:
        flat = [
            element if column.kind is Kind.LABEL else numerals.double_sql(element)
            for column, elements in plan.items()
            for element in elements
        ]
        require_few_enough_values(self.rows * len(flat), self.name)
        texts = [[loosely(text) for text in column.texts] for column in plan if column.kind is Kind.MATCH]
        if self.pieces:
            fetched = self.pieces.read(self.source, f"({self.row_kind})::TINYINT", flat, texts)
        else:
            selected = ", ".join(f"{sql} AS v{n}" for n, sql in enumerate([f"({self.row_kind})::TINYINT", *flat]))
            fetched = list(map(np.asarray, self.source.query(selected, parameters=texts).values()))
        parts = (fetched.pop(0) for _ in range(len(fetched)))
        kind, arrays = next(parts), {}
        for column, elements in plan.items():
            values = next(parts)[:, None] if len(elements) == 1 else np.stack([next(parts) for _ in elements]).T
            if column.kind is Kind.FLAG:
                # Where only the true rows are marked, an empty cell is false.
                values[values == _EMPTY_FLAG] = np.nan if (values == 0).any() else 0
                values[(values != 0) & (values != 1)] = np.nan
            arrays[column] = values
        return arrays, kind

    def _bad_rows(
        self, arrays: dict[Column, np.ndarray], kind: np.ndarray, names: list[str]
    ) -> tuple[np.ndarray, dict[str, list[str]]]:
        """Returns some rows with a bad cell, for each column from all over the file, and their text."""
        chosen = [np.zeros(0, int)]
        for column, values in arrays.items():
            failed = is_bad(values).any(axis=1) if column.kind is Kind.NUMBER else is_bad(values).all(axis=1)
            rows = np.flatnonzero(failed & (kind == WHOLE))
            chosen += [np.flatnonzero(values == -1)[:50]] if column.is_category else []
            chosen += [rows[:50], rows[50 :: max(1, len(rows) // 200)]]
        rows = np.unique(np.concatenate(chosen))
        if not len(rows):
            return rows, {name: [] for name in names}
        cells = [self.cells[name] for name in names]
        if self.excerpt:
            return rows, dict(zip(names, self.source.at(self.excerpt(rows.tolist())).texts(cells, ""), strict=True))
        numbered = replace(
            self.source, reader=f"(SELECT row_number() OVER () - 1 AS row_index, * FROM {self.source.reader})"
        )
        tail = f"WHERE row_index IN ({', '.join(map(str, rows))}) ORDER BY row_index"
        return rows, dict(zip(names, numbered.texts(cells, tail), strict=True))

    def _require_sound_rows(self, kind: np.ndarray, bad: np.ndarray, written: dict[str, list[str]]) -> None:
        if len(open_quotes := np.flatnonzero(kind == RUNS_ON)):
            raise Refusal(
                f"{self.name}, row {open_quotes[0] + self.first_line} opens a quote that takes in the rows after it. "
                "Close the quote, or remove it."
            )
        for row, cells in zip(bad[:100].tolist(), zip(*written.values(), strict=True), strict=False):
            named = [spelling(cell, self.columns) if cell.strip() else None for cell in cells]
            if len(named) > 1 and all(named) and named != list(written):
                raise Refusal(
                    f"{self.name}, row {row + self.first_line} is a second header, with the columns in another order. "
                    "Split the file there."
                )
