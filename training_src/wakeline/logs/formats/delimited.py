"""Reads CSV and its relatives: where the table starts, what its columns are called, and which rows are whole."""

import csv
import functools
import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import duckdb

from wakeline.logs.formats.layouts import is_data, stacked_names
from wakeline.logs.formats.numerals import is_noted, is_number
from wakeline.logs.formats.pieces import Pieces
from wakeline.logs.formats.source import Source
from wakeline.logs.formats.sql_table import BLANK, DAMAGED, RUNS_ON, SAMPLE_ROWS, WHOLE, SqlTable
from wakeline.logs.formats.table import require_few_enough_columns
from wakeline.logs.formats.text import Text
from wakeline.logs.formats.text_rows import TextRows
from wakeline.logs.formats.timestamps import is_timestamp
from wakeline_core.errors import Refusal
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import loosely

MOST_TITLE_LINES, MOST_STACKED = 2000, 6  # Above any export's preamble, and its rows of headers.
_SNIFFED_LINES, _SURELY_DATA = 30, 4  # Lines that show the usual width; and so many of data end the header.
_NEAR_THE_TOP = 100  # Lines after the first that is as wide as the data, within which the header is.
_SEPARATORS = ",;\t|"
_UNIT = re.compile(r"[\[(].*|.{0,6}[°%/:].*|.{1,3}")
_MATRIX = re.compile(r"(double|float) +\w+ *\(\d+, *\d+\)")  # Stands before the rows of a Modelica table.
_TOTALS = (
    "((grand |sub ?|zwischen)?(totals?|sum|summe)|gesamt|average|avg|mean|mittel(wert)?|durchschnitt|moyenne|median"
    "|min(imum)?|max(imum)?|std ?(dev)?|count|anzahl)[.:]?"
)
_FIXED = "header = false, comment = '', compression = 'none', hive_partitioning = false, quote = '\"', escape = '\"'"


def header_line(lines: Sequence[str], wanted: Collection[str], separator: str | None) -> int | None:
    """Returns the line that holds the job's names; or else the fullest line of words above the data."""
    between = re.compile(rf'\s*[{re.escape(separator or _SEPARATORS)}"]\s*')
    words = [[word for word in between.split(line.strip()) if word] for line in lines]
    usual = statistics.median_low([len(line) for line in words[-_SNIFFED_LINES:] if line] or [0])
    reach = _NEAR_THE_TOP + next((number for number, line in enumerate(words) if len(line) >= usual), 0)
    names, words = set(map(loosely, wanted)), words[: min(reach, MOST_TITLE_LINES)]
    hits = [len(names & set(map(loosely, line))) for line in words]
    if hits and max(hits) >= max(2, len(names) / 2):
        return hits.index(max(hits))
    if named := [number for number, line in enumerate(words) if _property_of(line).lower() == "name"]:
        return named[0]
    best, data_lines = None, 0
    for number, line in enumerate(words):
        if is_data(line) or sum(map(is_noted, line)) > len(line) / 2:
            data_lines = data_lines + 1 if len(line) >= usual else 0
            if data_lines >= _SURELY_DATA:
                break
        elif 2 * len(line) >= usual and len(line) >= min(2, usual):
            # Of two that are as full, the upper is a title, unless the lower holds units.
            units = 2 * sum(bool(_UNIT.fullmatch(word)) for word in line) >= len(line)
            if best is None or len(line) + (len(line) > 1 and not units and not data_lines) > len(words[best]):
                best, data_lines = number, 0
    return best


def _property_of(cells: Sequence[str]) -> str:
    """A scope gives each channel a time and a value, and above them each of its properties a label and a value."""
    return (
        cells[0].strip() if len(cells) > 3 and {cell.strip() for cell in cells[::2]} <= {cells[0].strip(), ""} else ""
    )


def delimited_table(
    connection: duckdb.DuckDBPyConnection,
    text: Text,
    scratch: Path,
    spec: LogsSpec,
    wanted: Collection[str],
    neighbour: Sequence[str],
) -> SqlTable:
    """A file with no header takes `[logs] columns`, or a `neighbour` file's names if it is as wide.

    `scratch` is an empty folder.
    """
    name, lines = text.file.name, next(text.whole_lines(), "").split("\n")[: MOST_TITLE_LINES + SAMPLE_ROWS]
    header = header_line(lines, wanted, spec.separator)
    skip = 0 if header is None else header + 1
    if declared := [number for number, line in enumerate(lines[:MOST_TITLE_LINES]) if _MATRIX.match(line)]:
        names_above = [number for number in range(declared[0]) if lines[number].lower().startswith("# columns:")]
        header, skip = names_above[0] if names_above and not spec.columns else None, declared[0] + 1
    heading = [] if header is None else [lines[header]]
    top = [line.replace("\0", " ") for line in heading + lines[skip : skip + SAMPLE_ROWS] if line.strip()] or ["-"]
    require_few_enough_columns(max(map(top[0].count, _SEPARATORS)), name)
    separator = spec.separator or _sniffed(connection, name, scratch / "top", top[:_SNIFFED_LINES])

    def fields(line: str) -> list[str]:
        return next(
            csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=separator != " ")
        )

    heads = fields(top[0])
    if header is not None and _property_of(heads):
        skip = next((n for n in range(skip, len(lines)) if is_data(fields(lines[n] or " ")[:1])), skip)
        top = [top[0], *filter(str.strip, lines[skip : skip + SAMPLE_ROWS])]
    elif header is not None and not declared:
        above = [fields(line.replace("\0", " ")) for line in lines[: header + MOST_STACKED]]
        # A row of merged cells may stop at its last name.
        above = [row + [""] * (len(heads) - len(row)) if row[:1] == [""] else row for row in above]
        first, end = _stack(above, header)
        stack = above[first:end]
        if len(stack) > 1 and (named := stacked_names(stack, header - first, wanted)) != list(map(str.strip, heads)):
            heads, top, skip = named, [top[0], *top[end - header :]], end
    rows = list(map(fields, top[header is not None :] or top))
    usual_count = Counter(map(len, rows)).most_common(1)[0][0]
    if header is not None:
        names = _distinct(heads)
    elif spec.columns and len(spec.columns) not in (usual_count, usual_count - 1):
        raise Refusal(f"{name} has {usual_count} columns, but [logs] columns names {len(spec.columns)}. Name each.")
    else:
        numbered = [f"column{number + 1}" for number in range(usual_count)]
        names = list(spec.columns or (neighbour if len(neighbour) == usual_count else numbered))

    found = TextRows.of(text, skip)
    quotes, (first_piece, *later) = found.has_quotes, found.pieces()
    cells = [f"c{index}" for index in range(max(usual_count, len(names)) + 1)]
    # Only a field that is absent is NULL, so that short and long rows show.
    options = "auto_detect = false, strict_mode = false, null_padding = true, nullstr = chr(1), max_line_size = 8388608"
    reader = f"read_csv(?, {_FIXED}, {options}, delim = ?, columns = ?, decimal_separator = ?, parallel = "
    source = Source(
        connection,
        name,
        scratch / "rows",
        f"{reader}{not quotes})",
        [separator, dict.fromkeys(cells, "VARCHAR"), "."],
        functools.cache(lambda: found.copy(found.blocks, scratch / "rows")),
    )
    pieces = (
        Pieces(found, found.copy(first_piece, scratch / "first"), f"{reader}false)", separator, cells)
        if later
        else None
    )
    return SqlTable(
        source,
        spec,
        dict(zip(names, cells, strict=False)),
        found.count,
        excerpt=None if quotes else functools.partial(found.excerpt, folder=scratch),
        pieces=pieces,
        first_line=skip + 1,
        row_kind=_row_kind(cells, len(names), usual_count, rows, separator if quotes else None),
        usual_mark=None if separator == ";" else ".",
    )


def _stack(rows: Sequence[Sequence[str]], header: int) -> tuple[int, int]:
    """Returns the first of the rows of words around the header, and the one after the last."""
    fits = [len(row) == len(rows[header]) and sum(map(bool, row)) > 1 and not is_data(row) for row in rows]
    first, end = header, header + 1
    while first > max(0, header - MOST_STACKED) and fits[first - 1]:
        first -= 1
    while end < len(rows) and fits[end]:
        end += 1
    if end > first + 1 and (last := rows[end : end + 1]) and len(last[0]) == len(rows[header]):
        end += any(last[0][:1]) and not any(last[0][1:]) and not is_data(last[0])  # Where pandas names its index.
    return first, end


def _sniffed(connection: duckdb.DuckDBPyConnection, name: str, scratch: Path, lines: list[str]) -> str:
    scratch.write_text("".join(f"{line}\n" for line in lines if line.count('"') % 2 == 0) or "-", encoding="utf-8")
    sniffer = f"sniff_csv(?, {_FIXED}, all_varchar = true, ignore_errors = true, max_line_size = 8388608)"
    return str(Source(connection, name, scratch, sniffer).query("Delimiter")["Delimiter"][0])


def _distinct(header: list[str]) -> list[str]:
    """A repeated name is made unusable, so that a job that needs it is told rather than given the first."""
    header = [re.sub(r"^#[# ]* (columns: )?", "", header[0], flags=re.I), *header[1:]]
    header = [name.strip() for name in header]
    counts = Counter(header)
    return [f"{name} (column {i})" if counts[name] > 1 or not name else name for i, name in enumerate(header, 1)]


def _row_kind(cells: list[str], named: int, usual_count: int, sample: list[list[str]], separator: str | None) -> str:
    """Given a `separator`, it also finds a quoted cell that holds whole rows."""
    blank = " AND ".join(f"coalesce(trim({cell}::VARCHAR, ' ' || chr(9) || chr(26)), '') = ''" for cell in cells)
    # Some writers leave off a row's last fields where they are empty, as a column of notes mostly is.
    needed = usual_count
    while 1 < needed <= named and 2 * sum(bool("".join(row[needed - 1 : needed]).strip()) for row in sample) < len(
        sample
    ):
        needed -= 1
    damaged = [f"{cells[needed - 1]} IS NULL", f"{cells[-1]} IS NOT NULL"]
    damaged += [f"trim({cell}) <> ''" for cell in cells[named:-1]]
    if any(row and (is_number(row[0]) or is_timestamp(row[0])) for row in sample[:3]):
        damaged.append(f"(c0 >= 'A' AND regexp_full_match(lower(trim(c0)), '{_TOTALS}'))")
    runs_on = "false"
    if separator:
        sign = f"\\x{{{ord(separator):x}}}"
        row = f"\\n([^{sign}\\n]*{sign}){{{min(usual_count - 1, 50)}}}"
        runs_on = " OR ".join(f"(contains({cell}, chr(10)) AND regexp_matches({cell}, '{row}'))" for cell in cells)
    return (
        f"CASE WHEN {runs_on} THEN {RUNS_ON} WHEN c0 < '!' AND {blank} THEN {BLANK} "
        f"WHEN {' OR '.join(damaged)} THEN {DAMAGED} ELSE {WHOLE} END"
    )
