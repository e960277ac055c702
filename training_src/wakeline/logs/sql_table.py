"""CSV, Parquet and JSON with one step a record, through DuckDB."""

import glob
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import duckdb
import numpy as np

from wakeline.logs.sources import LogFile
from wakeline.logs.table import Column, Kind, require_narrow_enough
from wakeline_core.errors import Refusal

_LONGEST_HEADER = 2**20


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _number(cell: str, otherwise: str = "NULL") -> str:
    return f"coalesce(try_cast({cell} AS DOUBLE), {otherwise}, 'nan'::DOUBLE)"


class SqlTable:
    """Text formats are read as text and converted here, so that no type is guessed from a sample."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, file: LogFile, reader: str, first_line: int, *options: object
    ) -> None:
        self.name, self._connection, self._first_line = file.name, connection, first_line
        self._reader, self._parameters = reader, [glob.escape(str(file.path)), *options]
        first = self._query("*", "LIMIT 0")
        self._types = {name: str(type_) for name, type_, *_ in first.description}
        self.columns = list(self._types)

    @classmethod
    def from_csv(cls, connection: duckdb.DuckDBPyConnection, file: LogFile) -> Self:
        """Only the header is sniffed. Given the whole file, the sniffer skips the rows before a longer one."""
        common = "comment = '', compression = 'none', hive_partitioning = false, skip = 0, quote = '\"', escape = '\"'"
        with tempfile.TemporaryDirectory() as folder, file.path.open("rb") as stream:
            first_line = LogFile(Path(folder, "header"), file.name)
            first_line.path.write_bytes(stream.readline(_LONGEST_HEADER))
            options = f"{common}, header = false, all_varchar = true"
            (delimiter,) = cls(connection, first_line, f"sniff_csv(?, {options})", 1)._query("Delimiter").fetchall()[0]
            cells = cls(connection, first_line, f"read_csv(?, {options})", 1)._query("*", "LIMIT 1").fetchone()
        header = [(name or "").strip() for name in cells or ()]
        repeated = {name for name, count in Counter(map(str.lower, header)).items() if count > 1}
        # A repeated name is made unusable, so that a job that needs it is told rather than given the first.
        names = [
            f"{name} (column {i})" if name.lower() in repeated or not name else name for i, name in enumerate(header, 1)
        ]
        strict = f"{common}, delim = ?, header = true, auto_detect = false, columns = ?"
        return cls(connection, file, f"read_csv(?, {strict})", 2, delimiter, dict.fromkeys(names or ["-"], "VARCHAR"))

    @classmethod
    def from_parquet(cls, connection: duckdb.DuckDBPyConnection, file: LogFile) -> Self:
        return cls(connection, file, "read_parquet(?, hive_partitioning = false)", 1)

    @classmethod
    def from_json(cls, connection: duckdb.DuckDBPyConnection, file: LogFile, keys: Sequence[str]) -> Self:
        options = "columns = ?, format = 'auto', compression = 'uncompressed', hive_partitioning = false"
        return cls(connection, file, f"read_json(?, {options})", 1, dict.fromkeys(keys, "VARCHAR"))

    def read(self, columns: Sequence[Column]) -> list[np.ndarray]:
        cells = ", ".join(f"{_identifier(column.name)}::VARCHAR" for column in columns)
        first_row = self._query(cells, "LIMIT 1").fetchone() or [None] * len(columns)
        groups = [self._expressions(column, text) for column, text in zip(columns, first_row, strict=True)]
        flat = [expression for group in groups for expression in group]
        selected = ", ".join(f"{expression} AS c{index}" for index, expression in enumerate(flat))
        try:
            fetched = self._query(selected).fetchnumpy()
        except duckdb.Error as error:
            raise self._unreadable(error) from None
        arrays = (np.asarray(fetched.pop(f"c{index}")) for index in range(len(flat)))
        return [np.stack([next(arrays) for _ in group], axis=1) for group in groups]

    def _expressions(self, column: Column, first: str | None) -> list[str]:
        cell, type_ = _identifier(column.name), self._types[column.name]
        text = f"trim({cell}::VARCHAR)"
        if column.kind is Kind.LABEL:
            return [f"CASE WHEN {text} <> '' THEN hash({text}) ELSE 0 END"]
        if first is not None and first.lstrip().startswith("["):
            width = 0 if first.strip("[ ]") == "" else first.count(",") + 1
            require_narrow_enough(width, column.name, self.name)
            depth = len(first.lstrip()) - len(first.lstrip().lstrip("["))
            items = f"try_cast({cell} AS DOUBLE{'[]' * depth})"
            items = "flatten(" * (depth - 1) + items + ")" * (depth - 1)
            return [_number(f"CASE WHEN len({items}) = {width} THEN {items}[{i + 1}] END") for i in range(width)]
        if column.kind is Kind.TIME:
            # Only year-first dates: DuckDB would read 03/04/26 as a day in the year 3.
            stamp = f"CASE WHEN regexp_matches({text}, '^[0-9]{{4}}[-/]') THEN try_cast({text} AS TIMESTAMPTZ) END"
            return [_number(text, f"epoch({stamp})")]
        if type_ in ("DOUBLE", "FLOAT", "BIGINT", "INTEGER", "BOOLEAN"):
            return [_number(cell)]
        # Words count only in a column of them: among numbers, an F is a fault code and not a zero.
        words = column.kind is Kind.FLAG or (first or "").strip().lower() in ("true", "false", "yes", "no")
        return [_number(text, f"try_cast({text} AS BOOLEAN)::DOUBLE" if words else "NULL")]

    def line_numbers(self, rows: int) -> np.ndarray:
        return np.arange(self._first_line, self._first_line + rows, dtype=np.int32)

    def text(self, column: str, row: int) -> str | None:
        return self._query(f"{_identifier(column)}::VARCHAR", f"LIMIT 1 OFFSET {row}").fetchall()[0][0]

    def _query(self, selected: str, tail: str = "") -> duckdb.DuckDBPyConnection:
        try:
            return self._connection.execute(f"SELECT {selected} FROM {self._reader} {tail}", self._parameters)
        except duckdb.Error as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: duckdb.Error) -> Refusal:
        # The lines after these advise on DuckDB options, which a user of Wakeline cannot set.
        cause = str(error).split("Possible")[0].split("The search space")[0].split("LINE 1")[0]
        cause = " ".join("".join(filter(str.isprintable, cause.replace("\n", " "))).split())[:400]
        return Refusal(
            f"Cannot read {self.name}: {cause} Logs are UTF-8 CSV with a header and the same number of "
            "fields in every row, Parquet, or JSON lines."
        )
