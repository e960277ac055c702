"""Opens each log file by what it holds, since logs often have no extension."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb

from wakeline.logs.formats import replay_pickle
from wakeline.logs.formats.array_files import hdf5_tables, matlab_table, numpy_table
from wakeline.logs.formats.array_table import ArrayTable
from wakeline.logs.formats.delimited import delimited_table
from wakeline.logs.formats.layouts import plain_tables
from wakeline.logs.formats.parquet import as_parquet, parquet_table
from wakeline.logs.formats.records import is_json, json_table
from wakeline.logs.formats.source import connect
from wakeline.logs.formats.sources import LogFile, Sources, zip_kind
from wakeline.logs.formats.sql_table import SqlTable
from wakeline.logs.formats.table import Table
from wakeline.logs.formats.text import Text
from wakeline.logs.formats.workbook import sheets
from wakeline_core.errors import Refusal
from wakeline_core.job.logs import LogsSpec

_UNREAD = {
    (b"\xd0\xcf\x11\xe0",): "an old Excel file, or one with a password. Save it as .xlsx or CSV",
    (
        b"\xfd7zXZ",
        b"7z\xbc\xaf",
        b"Rar!",
        b"\x28\xb5\x2f\xfd",
        b"BZh91AY",
    ): "an archive, but not zip or gzip. Unpack it",
}


@contextmanager
def open_tables(spec: LogsSpec, wanted: Collection[str] = ()) -> Iterator[tuple[Iterator[Table], Sources]]:
    """Returns the tables at `spec.path`, each readable until the next, and the files that they come from."""
    with (
        opened(spec, wanted) as (sources, opener),
        # Left to the collector, it would join its thread wherever that runs, which can deadlock.
        closing(table for file in sources for table in opener.tables(file)) as tables,
    ):
        yield tables, sources


@contextmanager
def opened(spec: LogsSpec, wanted: Collection[str]) -> Iterator[tuple[Sources, "Opener"]]:
    """The `wanted` column names help to find a header below a title."""
    with tempfile.TemporaryDirectory(prefix="wakeline-") as scratch, connect() as connection:
        yield Sources(spec.path, Path(scratch), spec.more_paths), Opener(connection, Path(scratch), spec, wanted)


class Opener:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, scratch: Path, spec: LogsSpec, wanted: Collection[str]
    ) -> None:
        self._connection, self._scratch, self._spec, self._wanted = connection, scratch, spec, wanted
        self._last_header: list[str] = []
        self._units: dict[str, set[str]] = {}

    def tables(self, file: LogFile) -> Iterator[Table]:
        for table in self._by_content(file):
            if isinstance(table, ArrayTable):
                table.good_quality = self._spec.good_quality
            yield table

    def _by_content(self, file: LogFile) -> Iterator[Table]:
        with file.path.open("rb") as stream:
            head = stream.read(8)
        for starts, what in _UNREAD.items():
            if head.startswith(starts):
                raise Refusal(f"{file.name} is {what}.")
        if head.startswith(b"PAR1"):
            yield parquet_table(self._connection, file, self._spec)
        elif head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
            with self._folder() as folder:
                yield parquet_table(self._connection, as_parquet(file, folder / "rows"), self._spec)
        elif head.startswith((b"MATLAB 5", b"MATLAB 7")):
            yield matlab_table(file, self._wanted, is_hdf5=head.endswith(b"7"))
        elif head.startswith(replay_pickle.STARTS):
            yield replay_pickle.replay_table(file)
        elif head.startswith(b"\x89HDF"):
            yield from hdf5_tables(file)
        elif head.startswith(b"\x93NUMPY") or (head.startswith(b"PK\x03\x04") and zip_kind(file.path) == "npz"):
            yield numpy_table(file)
        elif head.startswith(b"PK\x03\x04"):
            for sheet in sheets(file, self._scratch / "sheet"):
                yield from self._text_table(
                    Text(sheet, "utf-8"), self._spec.model_copy(update={"separator": ","}), True
                )
        else:
            yield from self._text_table(Text.of(file, self._spec.encoding), self._spec, optional=False)

    def _text_table(self, text: Text, spec: LogsSpec, optional: bool) -> Iterator[Table]:
        try:
            if is_json(text.head()):
                with self._folder() as folder:
                    yield self._known(json_table(self._connection, text, folder / "rows", spec), optional)
                return
            for plain, above, separator in plain_tables(text, self._scratch / "plain", spec.separator):
                own = spec.model_copy(update={"separator": separator})
                with self._folder() as folder:
                    table = delimited_table(self._connection, plain, folder, own, self._wanted, self._last_header)
                    self._last_header, table.first_line = table.columns, table.first_line + above
                    yield self._known(table, optional)
        except UnicodeError as error:
            raise Refusal(f"{text.file.name} is not {text.encoding} text ({error}). Set [logs] encoding.") from None

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        """Each has a new name, so that DuckDB serves nothing from its cache. A table that is kept keeps its folder."""
        yield (folder := Path(tempfile.mkdtemp(dir=self._scratch)))
        shutil.rmtree(folder)

    def _known(self, table: Table, optional: bool) -> Table:
        table.optional = optional
        if isinstance(table, SqlTable):
            table.units = self._units
        return table
