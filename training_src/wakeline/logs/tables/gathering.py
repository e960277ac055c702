"""Goes from the tables at a location to one set of rows, in file order."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wakeline.logs.findings import Findings, rows_are
from wakeline.logs.formats.array_table import ArrayTable
from wakeline.logs.formats.date_order import settle_dates
from wakeline.logs.formats.numerals import is_number
from wakeline.logs.formats.opener import open_tables
from wakeline.logs.formats.table import (
    Cells,
    Column,
    Kind,
    Table,
    column_in,
    is_bad,
    more_rows,
    require_few_enough_values,
)
from wakeline.logs.formats.timestamps import holds_timestamps
from wakeline.logs.tables import long_format
from wakeline.logs.tables.agents import Agents
from wakeline.logs.tables.clocks import count_turns, require_one_series
from wakeline.logs.tables.decisions import Decisions
from wakeline.logs.tables.explaining import by_unused_columns, tell
from wakeline.logs.tables.point_files import PointFile, as_points, point_file
from wakeline.logs.tables.roles import ColumnRoles, known_state, time_columns
from wakeline.logs.tables.rows import Rows, Schema
from wakeline.logs.tables.time_unit import in_seconds
from wakeline.logs.tables.unused_columns import Explained
from wakeline_core.errors import Refusal, listed, quoted, suggestion
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import spelling

FILES_CHECKED = 20  # For their direction, where no time is declared.
# From a table, and its columns or the tags that stand for them.
RolesOf = Callable[[Table, list[str]], ColumnRoles]


@dataclass
class _Files:
    roles: ColumnRoles
    columns: list[str]
    long: long_format.LongFormat | None
    unchanging: dict[str, str]
    names: list[str] = field(default_factory=list)
    parts: list[Cells] = field(default_factory=list)
    agents: Agents = field(default_factory=Agents)
    explained: list[tuple[str, Explained]] = field(default_factory=list)  # Each with its file.
    has_stamps: bool = False  # As against numbers, in its time column.


def gather(spec: LogsSpec, wanted: Collection[str], roles_of: RolesOf, findings: Findings) -> tuple[Rows, Schema, int]:
    """Returns the rows that have a place in time and in an episode, and how many rows the files hold."""
    served = Decisions(spec)
    with open_tables(spec, wanted) as (tables, sources):
        files = _read((t for t in tables if not served.take(t)), spec, wanted, roles_of, sources.skipped, served)
    findings.sources = sources.digests
    if sources.skipped:
        findings.info("passed_over", f"Passed over as empty or not logs: {listed(sources.skipped)}.")
    if files:
        rows, schema, count = _joined(files, spec, findings)
    else:
        names = list(dict.fromkeys([*served.columns, *wanted]))
        roles = roles_of(ArrayTable(served.names[0], dict.fromkeys(names)), names)
        spans = {c._replace(texts=()) if c.is_category else c: range(n, n + 1) for n, c in enumerate(roles.values())}
        rows, schema, count = None, Schema(roles, served.columns, spans, [], spec), 0
    if served.names:
        later = served.rows(schema.roles, schema.spans, rows, len(schema.files))
        schema, count = replace(schema, files=schema.files + served.names), count + len(later)
        rows = rows.followed_by(later) if rows else later
    assert rows is not None
    return rows, schema, count


def _joined(files: _Files, spec: LogsSpec, findings: Findings) -> tuple[Rows, Schema, int]:
    roles, parts = files.roles, files.parts
    settle_dates(files.names, parts)
    written = {(file, *place): text for file, part in enumerate(parts) for place, text in part.written.items()}
    file = np.repeat(np.arange(len(parts), dtype=np.int32), [len(part.line) for part in parts])
    line, damaged = (np.concatenate([getattr(part, name) for part in parts]) for name in ("line", "damaged"))

    def joined(column: Column, out: np.ndarray | None = None) -> np.ndarray:
        arrays = [part.arrays.pop(column) for part in parts]
        return arrays[0] if len(arrays) == 1 and out is None else np.concatenate(arrays, out=out)

    places = {column: joined(column)[:, 0] for column in roles.places() if column in parts[0].arrays}

    def total(kind: Kind, dtype: type) -> np.ndarray:
        found = [values for column, values in places.items() if column.kind is kind]
        return sum(found[1:], found[0].astype(dtype)) if found else np.zeros(len(line), dtype)

    columns = list(parts[0].arrays)
    ends = np.cumsum([parts[0].arrays[column].shape[1] for column in columns]).tolist()
    spans = {column: range(start, end) for column, start, end in zip(columns, [0, *ends], ends, strict=False)}
    values = np.empty((len(line), ends[-1]), order="F")
    for column, span in spans.items():
        joined(column, values[:, span.start : span.stop])
    label, time, clock = total(Kind.LABEL, np.uint64), total(Kind.TIME, np.float64), total(Kind.CLOCK, np.float64)
    if roles.timed and not files.has_stamps and len(roles.time) == 1:
        spec = in_seconds([time, *[clock] * roles.needs_clock], spec)
    if any(part.starts is not None for part in parts):
        starts = np.concatenate([np.zeros(len(x.line), bool) if x.starts is None else x.starts for x in parts])
        starts[1:] |= (np.diff(file) != 0) & (not roles.timed and not roles.episode)
        label += np.cumsum(starts, dtype=np.uint64)
        roles = replace(
            roles, episode=roles.episode or next(x.column for _, x in files.explained if "episode" in x.kind)
        )
    tell(files.explained, findings)
    rows = Rows(values, label, time, clock, file, line, np.zeros(len(line), np.int32))

    lost = _unplaceable(rows, files.names, written, damaged, places, bool(roles.agent), findings)
    rows = replace(rows, lost_before=np.cumsum(lost, dtype=np.int32)).take(~lost) if lost.any() else rows
    if not len(rows):
        raise Refusal(f"No row can be used. {findings.entries[-1].message}")
    if files.long:
        rows, spans = replace(files.long, spec=spec).widened(rows, spans, roles, files.names, findings)
        written = {}  # They are cells of records, which the new rows do not match.
    for column in (column for column in spans if column.is_category):
        if len(unknown := np.flatnonzero(rows.values[:, spans[column].start] == -1)):
            at = rows.file[unknown[0]], rows.line[unknown[0]]
            text = written.get((*at, column.name))
            raise Refusal(
                f"{files.names[at[0]]}, row {at[1]}: {quoted(column.name)} has {quoted(text) if text else 'a name'}, "
                f"which is not among {listed(column.texts)}.{more_rows(len(unknown))} "
                "Add it to [logs] categories, or to missing."
            )
    spans = {column._replace(texts=()) if column.is_category else column: span for column, span in spans.items()}
    schema = Schema(
        roles, files.columns, spans, files.names, spec, written, files.unchanging, bool(files.long), files.agents
    )
    return rows, replace(schema, has_stamps=files.has_stamps), len(line)


@dataclass
class _Parts:
    """Splits each table that holds only some of the job's columns into a table for each point."""

    spec: LogsSpec
    wanted: Collection[str]
    roles_of: RolesOf
    skipped: list[str]
    kinds: set[object] = field(default_factory=set)  # Each point's file is one, and so are all that are split alike.
    as_wide: Refusal | None = None  # What the first such table lacks, if it was meant to be whole.

    def of(self, tables: Iterable[Table], are_whole: Callable[[], bool]) -> Iterator[Table]:
        """`are_whole` says whether the tables so far have each held all the columns."""
        spec, wanted = self.spec, self.wanted
        for whole in tables:
            lacking = None if are_whole() else _refusal_as_wide(whole, self.roles_of)
            is_a_part = bool(lacking) and not long_format.is_long(whole, spec, wanted)
            self.as_wide = self.as_wide or (lacking if is_a_part else None)
            is_used = any(spelling(name, whole.columns) for name in _signals(spec, wanted))
            if is_a_part and spec.time and not is_used and not point_file(whole, spec, wanted):  # Another topic.
                self.skipped.append(whole.name)
                continue
            for part in as_points(whole, spec, wanted, is_a_part):
                self.kinds.add(whole.name if part is whole else tuple(whole.columns))
                yield part


def _read(
    tables: Iterable[Table],
    spec: LogsSpec,
    wanted: Collection[str],
    roles_of: RolesOf,
    skipped: list[str],
    served: Decisions,
) -> _Files | None:
    files: _Files | None = None
    shape, size, other, points = None, 0, None, set[str | None]()
    untested: list[str] = []
    parts = _Parts(spec, wanted, roles_of, skipped)

    def are_whole() -> bool:
        return files is not None and not isinstance(files.long, PointFile)

    for table in parts.of(tables, are_whole):
        point = point_file(table, spec, wanted)
        long = long_format.recognise(table, spec, wanted) if not (point and point.point) or spec.tag else None
        if point and not long and not are_whole():
            long = point
            points.add(point.point)
            if not point.point:
                skipped.append(table.name)
                continue
        if table.optional and not (
            long or known_state(table.columns) or any(spelling(n, table.columns) for n in wanted)
        ):
            skipped.append(table.name)
            other = other or table
            continue
        roles = roles_of(table, [*table.columns, *wanted] if long else table.columns)
        cells = long.read(table, roles) if long else _with_test_signals(table, roles, untested)
        if not len(cells.line):
            skipped.append(table.name)
            continue
        if len(roles.time) == 1 and roles.timed:
            count_turns(table, cells, roles.time[0], spec)
        if not isinstance(long, PointFile) and (not files or (not roles.time and len(files.names) < FILES_CHECKED)):
            require_one_series(table, cells, roles, long.columns(roles)[0] if long else None)
        unchanging = _unchanging(table)
        files = files or _Files(roles, table.columns, long, unchanging)
        files.unchanging = {name: text for name, text in unchanging.items() if files.unchanging.get(name) == text}
        files.has_stamps |= roles.timed and holds_timestamps(
            table.sample().get(column_in(table, roles.time[0]), [])[:20]
        )
        files.explained += [(table.name, own) for own in by_unused_columns(table, cells, roles, long, spec)]
        files.agents.split(cells, roles)
        found = _shape(roles, cells)
        if found != (shape := shape or found):
            raise Refusal(
                f"{table.name} does not have the same columns and list lengths as {files.names[0]}. "
                "Point [logs] path at files of one kind."
            )
        require_few_enough_values(size := size + sum(values.size for values in cells.arrays.values()), spec.path)
        if files.parts:  # RLlib has several names for one part.
            cells.arrays = dict(zip(files.parts[0].arrays, cells.arrays.values(), strict=True))
        files.names.append(table.name)
        files.parts.append(cells)
    if files and (absent := [name for name in untested if untested.count(name) >= len(files.names)]):
        raise Refusal(
            f"{files.names[0]} has no column {quoted(absent[0])}, a test_signal. {suggestion(absent[0], files.columns)}"
        )
    is_one_table = files and isinstance(files.long, PointFile) and len(parts.kinds) < 2
    lacks = files and not points >= {column.name for column in files.roles.values()}
    if (
        parts.as_wide and (not files or (is_one_table and lacks)) and not served.names
    ):  # It is a table that lacks a column.
        raise parts.as_wide
    if files is None and served.names:
        return None
    if files is None and other:
        raise Refusal(f"{other.name} has none of the job's columns. It has {listed(other.columns)}.")
    if files is None:
        raise Refusal(f"There are no logged rows at {spec.path}. Check [logs] path, which starts at the job file.")
    return files


def _signals(spec: LogsSpec, wanted: Collection[str]) -> list[str]:
    return [name for name in wanted if name not in (*time_columns(spec), spec.episode, spec.agent)]


def _with_test_signals(table: Table, roles: ColumnRoles, untested: list[str]) -> Cells:
    """A file from before the test has no column for it. Each that is absent is added to `untested`."""
    absent = [name for name in roles.test_signals.values() if not spelling(name, table.columns)]
    columns = [*roles.values(), *roles.places()]
    cells = table.read([column for column in columns if column.name not in absent])
    cells.arrays = {c: np.zeros((len(cells.line), 1)) if c.name in absent else cells.arrays[c] for c in columns}
    untested += absent
    return cells


def _refusal_as_wide(table: Table, roles_of: RolesOf) -> Refusal | None:
    try:
        roles = roles_of(table, table.columns)
        for column in roles.values():
            if column.name not in roles.test_signals.values():
                column_in(table, column.name)
    except Refusal as refusal:
        return refusal
    return None


def _unchanging(table: Table) -> dict[str, str]:
    sample = {name: cells for name, cells in table.sample().items() if len(cells) >= 100 and len(set(cells)) == 1}
    return {name: cells[0].strip() for name, cells in sample.items() if is_number(cells[0])}


def _shape(roles: ColumnRoles, cells: Cells) -> tuple[object, ...]:
    widths = [(column.kind, column.kind is Kind.NUMBER and array.shape[1]) for column, array in cells.arrays.items()]
    return roles.states, roles.actions, roles.terminal_may_be_time_limit, widths


def _unplaceable(
    rows: Rows,
    files: Sequence[str],
    written: dict[tuple[int, int, str], str],
    damaged: np.ndarray,
    places: dict[Column, np.ndarray],
    has_agents: bool,
    findings: Findings,
) -> np.ndarray:
    def where(index: int) -> str:
        return f"{files[rows.file[index]]}, row {rows.line[index]}"

    if len(found := np.flatnonzero(damaged)):
        message = (
            f"{rows_are(len(found))} damaged, or no part of the table, and left out: "
            f"{'; '.join(map(where, found[:10]))}"
            f"{' and others' * (len(found) > 10)}. A row needs as many fields as its fellows, and a JSON record must "
            "be whole. Mend them to keep them."
        )
        findings.warning("damaged_rows", message, dropped=len(found))
    lost = damaged.copy()
    for column, values in places.items():
        if len(found := np.flatnonzero(is_bad(values) & ~lost)):
            text = written.get((rows.file[found[0]], rows.line[found[0]], column.name))
            either = ", or its agent," * (column.kind is Kind.LABEL and has_agents)
            message = (
                f"{where(found[0])}: {quoted(column.name)}{either} is {quoted(text) if text else 'empty'}, but "
                f"should be {column.kind.value}. {rows_are(len(found))} left out for this. Correct them to keep them."
            )
            findings.warning("bad_rows", message, dropped=len(found))
            lost[found] = True
    return lost
