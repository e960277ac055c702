"""Opens each log file by what it holds, since logs often have no extension."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from wakeline.logs.sample_batch import SampleBatchTable, is_sample_batch
from wakeline.logs.sources import LogFile, Sources
from wakeline.logs.sql_table import SqlTable, connect
from wakeline.logs.table import Table
from wakeline_core.errors import Refusal

_LONGEST_FIRST_LINE = 2**28


@contextmanager
def open_tables(location: str) -> Iterator[tuple[Iterator[Table], list[str]]]:
    """The tables at a location, each readable until the next, and the names of the files passed over."""
    with tempfile.TemporaryDirectory(prefix="wakeline-") as scratch, connect() as connection:
        sources = Sources(location, Path(scratch))
        yield (_open(connection, file) for file in sources), sources.skipped


def _open(connection: duckdb.DuckDBPyConnection, file: LogFile) -> Table:
    with file.path.open("rb") as stream:
        head = stream.read(2**16)
        if head.startswith(b"PAR1"):
            return SqlTable.from_parquet(connection, file)
        if not head.decode("utf-8-sig", errors="replace").lstrip("[ \t\r\n").startswith("{"):
            return SqlTable.from_csv(connection, file)
        record = _first_record(head + stream.readline(_LONGEST_FIRST_LINE), file.name)
    if is_sample_batch(record):
        return SampleBatchTable(file, record)
    return SqlTable.from_json(connection, file, list(record))


def _first_record(start: bytes, name: str) -> dict[str, Any]:
    text = start.decode("utf-8-sig", errors="replace")
    try:
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        raise Refusal(f"{name}, row 1 is not a whole JSON object. Correct it, or copy the file again.") from None
