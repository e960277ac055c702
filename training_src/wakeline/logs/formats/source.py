"""Holds a file as DuckDB's queries see it."""

import glob
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import numpy as np

from wakeline_core.errors import Refusal


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    connection.execute("SET streaming_buffer_size = '128MB'")
    return connection


@dataclass(frozen=True)
class Source:
    connection: duckdb.DuckDBPyConnection
    name: str
    path: Path
    reader: str  # A table function, whose first parameter is the path.
    options: Sequence[object] = ()
    write: Callable[[], object] = lambda: None  # Makes the file, if that is put off until a query needs all of it.

    def at(self, path: Path) -> "Source":
        """Returns the same for a part of its rows, which lies in that file."""
        return replace(self, path=path, write=lambda: None)

    def query(self, selected: str, tail: str = "", parameters: Sequence[object] = ()) -> dict[str, np.ndarray]:
        """`parameters` are those in `selected`."""
        with self._opened() as values:
            query = f"SELECT {selected} FROM {self.reader} {tail}"
            return self.connection.execute(query, [*parameters, *values]).fetchnumpy()

    def numbers(self, selected: str, parameters: Sequence[object]) -> list[list[np.ndarray]]:
        """Returns batches of columns that are never NULL, with no copy. It may run beside other queries."""
        with self._opened() as values, self.connection.cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false")
            found = cursor.sql(f"SELECT {selected} FROM {self.reader}", params=[*parameters, *values])
            return [list(map(np.from_dlpack, batch.columns)) for batch in found.to_arrow_table().to_batches()]

    def texts(self, cells: Sequence[str], tail: str) -> list[list[str]]:
        selected = ", ".join(f"coalesce({cell}::VARCHAR, '') AS t{index}" for index, cell in enumerate(cells))
        return [column.tolist() for column in self.query(selected, tail).values()]

    @contextmanager
    def _opened(self) -> Iterator[list[object]]:
        self.write()
        try:
            yield [glob.escape(str(self.path)), *self.options]
        except duckdb.Error as error:
            # The lines after these advise on DuckDB options, which a user of Wakeline cannot set.
            cause = str(error).split("Possible")[0].split("The search space")[0].split("LINE 1")[0]
            cause = cause.split("Parse errors can")[0].replace(str(self.path), self.name).replace("\n", " ")
            cause = " ".join("".join(filter(str.isprintable, cause)).split())[:400]
            raise Refusal(f"Cannot read {self.name}: {cause} Correct the file, or export it again.") from None
