"""Reads JSON with one object for each step: as lines, in an array, or with nothing between them."""

import re
from itertools import islice
from pathlib import Path

import duckdb

from wakeline.logs.formats.numerals import list_sql
from wakeline.logs.formats.sample_batch import SampleBatchTable, is_sample_batch, objects_in
from wakeline.logs.formats.source import Source
from wakeline.logs.formats.sql_table import DAMAGED, WHOLE, SqlTable, identifier
from wakeline.logs.formats.table import Table, flattened
from wakeline.logs.formats.text import Text
from wakeline_core.errors import Refusal
from wakeline_core.job.logs import LogsSpec

LONGEST_FIRST_LINE = 2**28  # One line may hold a whole batch of episodes.
_RECORDS_FOR_KEYS = 200  # The first ones, which name the columns.


def is_json(head: str) -> bool:
    """Says whether a file is JSON, also where its first line or two are something else."""
    return head.lstrip("[ \t\n").startswith("{") or any(line.startswith('{"') for line in head.split("\n", 3)[:3])


def json_table(connection: duckdb.DuckDBPyConnection, text: Text, scratch: Path, spec: LogsSpec) -> Table:
    file = text.saved(scratch)
    with scratch.open(encoding="utf-8") as stream:
        start = stream.read(2**16)
        start = start if start.lstrip().startswith(("[", "{")) else start[start.find('\n{"') :]
        # A stream of small records is one endless line, of which the start is enough.
        start += stream.readline(2**16 if "}{" in start else LONGEST_FIRST_LINE)
    records = [record for record, _ in islice(objects_in(start), _RECORDS_FOR_KEYS)]
    if not records or not any(records):
        raise Refusal(f"{file.name}, row 1 is not a whole JSON object. Correct it, or copy the file again.")
    if is_sample_batch(records[0]):
        return SampleBatchTable(file, records[0])

    keys = {key: identifier(key) for record in records for key in record if key}
    cells = dict(keys)
    nested = {key: value for record in records[::-1] for key, value in record.items() if isinstance(value, dict)}
    for key, value in ((key, nested[key]) for key in keys if key in nested):
        cells.pop(key)
        for part in flattened(value):
            cells[f"{key}/{part}"] = f"json_extract_string(try_cast({keys[key]} AS JSON), {list_sql(['/' + part])})[1]"
    # Only in lines can reading go on after a damaged record, and only if no line holds several.
    in_lines = start.lstrip().startswith("{") and not any(re.search(r"\}[ \t]*\{", chunk) for chunk in text.chunks())
    in_lines = in_lines and start.lstrip().partition("\n")[0].rstrip().endswith("}")
    form = "format = 'newline_delimited', ignore_errors = true" if in_lines else "format = 'auto'"
    reader = (
        f"read_json(?, columns = ?, records = true, {form}, compression = 'uncompressed', hive_partitioning = false)"
    )
    empty = " AND ".join(f"{cell} IS NULL" for cell in keys.values())
    return SqlTable(
        Source(connection, file.name, scratch, reader, [dict.fromkeys(keys, "VARCHAR")]),
        spec,
        cells,
        rows=scratch.stat().st_size * len(records) // len(start),
        row_kind=f"CASE WHEN {empty} THEN {DAMAGED} ELSE {WHOLE} END",
    )
