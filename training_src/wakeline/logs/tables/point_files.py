"""Reads a file for each point or topic, or a row for each value, as the records of a long export."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import PurePath

import numpy as np

from wakeline.logs.formats.quality import qualities_of, quality_columns, quality_parts
from wakeline.logs.formats.sql_table import BLANK, WHOLE, SqlTable
from wakeline.logs.formats.table import Cells, Column, Kind, Table
from wakeline.logs.formats.timestamps import holds_timestamps
from wakeline.logs.tables.long_format import LongFormat, likely_values
from wakeline.logs.tables.missing import as_number
from wakeline.logs.tables.roles import ColumnRoles, known_state, time_columns
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job.logs import LogsSpec, seconds
from wakeline_core.names import called, spelling, unnumbered, words_of

MOST_OTHER_COLUMNS = 3  # Beside the time: the value, and perhaps a quality, a unit or a second clock.
_ENDINGS = r"(\.(gz|csv|txt|tsv|dat|mos|log|json|parquet|xlsx))+$"
_DATED = r"[-_ ]*((19|20)\d\d[-_]?[01]\d[-_ T\d]*|part[-_]?\d+)$"  # A year alone may be a loop's number.


@dataclass(frozen=True)
class PointFile(LongFormat):
    point: str | None = None  # As the job spells it; None for one that the job does not use.

    def read(self, table: Table, roles: ColumnRoles) -> Cells:
        tags, *rest = self.columns(roles)
        cells = table.read([*rest, *roles.places()])
        place = tags.texts.index(self.point) if self.point in tags.texts else -1
        arrays = {tags: np.full((len(cells.line), 1), float(place))} | cells.arrays
        return replace(cells, arrays=arrays)


def _time_groups(table: Table, spec: LogsSpec, wanted: Collection[str]) -> dict[str, list[str]]:
    """Returns each time column, with the columns that it dates, if the job uses any of them."""
    columns, declared = table.columns, time_columns(spec)
    tags = [name for name in wanted if name not in declared]
    tag_words = {word for name in tags for word in words_of(name).split()}

    def stem(name: str) -> str:
        """Returns what time, time.1 and level_time share."""
        return re.sub(r"\d", "", "".join(word for word in words_of(unnumbered(name)).split() if word not in tag_words))

    def is_time(name: str, cells: list[str]) -> bool:
        if name in (spec.states or ()) or len(set(cells)) <= 0.9 * len(cells):
            return False
        if called([r"(.* )?(time|timestamp|zeit)( .*)?"], [name]) or holds_timestamps(cells[:20]):
            return True
        # T1 beside t is a temperature.
        is_twin = any(stem(name) == stem(own) and (stem(own) != "t" or name[0] == own[0]) for own in declared)
        is_twin = is_twin and not spelling(name, tags)
        return is_twin and len(set(np.sign(np.diff([as_number(cell) for cell in cells])).tolist())) == 1

    times = [i for i, (name, cells) in enumerate(table.sample().items()) if is_time(name, list(filter(None, cells)))]
    if len(times) < 2:
        return {}
    if times[0] and times[-1] == len(columns) - 1:  # Each stands on the right of its tag.
        groups = {columns[end]: columns[start + 1 : end] for start, end in pairwise([-1, *times])}
    else:
        groups = {columns[start]: columns[start + 1 : end] for start, end in pairwise([*times, len(columns)])}
    is_regular = not times[0] and len(set(map(len, groups.values()))) == 1
    groups = {time: own for time, own in groups.items() if any(spelling(name, tags) for name in own)}
    return groups if is_regular or len(set(map(stem, groups))) == 1 else {}


def as_points(table: Table, spec: LogsSpec, wanted: Collection[str], may_be_a_part: bool) -> Iterator[Table]:
    """Yields a table for each signal, where a row does not hold them all; and else the table as it is."""
    places = [*time_columns(spec), *filter(None, [spec.episode, spec.agent])]
    own = {name: found for name in wanted if (found := spelling(name, table.columns))}
    signals = [found for name, found in own.items() if name not in places]
    if not (isinstance(table, SqlTable) and spec.time and signals and own.keys() >= set(places)) or spec.tag:
        yield from _with_own_times(table, spec, wanted)
        return
    filled = np.array([[bool(cell.strip()) for cell in table.sample()[name]] for name in signals]).sum(axis=0)
    is_sparse = len(signals) > 1 and len(filled) and filled.max() < len(signals) and np.mean(filled <= 1) > 0.5
    is_sparse = is_sparse or _has_only_changes(table, spec)
    is_a_topic = may_be_a_part and len(own) < len(wanted) and not known_state(table.columns)
    if _time_groups(table, spec, wanted) or not (is_sparse or (is_a_topic and not point_file(table, spec, wanted))):
        yield from _with_own_times(table, spec, wanted)
        return
    qualities = quality_columns(table.columns, table.sample())
    for name in signals:
        kind = (
            f"(CASE WHEN coalesce(trim({table.cells[name]}::VARCHAR), '') = '' THEN {BLANK} ELSE {table.row_kind} END)"
        )
        vouching = qualities_of(name, table.columns, qualities)
        kept = [*(own[place] for place in places), name, *vouching][: len(places) + MOST_OTHER_COLUMNS]
        yield replace(table, cells={column: table.cells[column] for column in kept}, row_kind=kind)


def _has_only_changes(table: SqlTable, spec: LogsSpec) -> bool:
    """Says whether rows come less often than the job's period, which lets their values hold in between."""
    if not (spec.period and spec.max_gap and isinstance(spec.time, str)):
        return False
    time = table.top().read([Column(spec.time, Kind.TIME)]).arrays.popitem()[1][:, 0]
    steps = np.abs(np.diff(time))
    return len(time) > 2 and not spec.time_unit and bool(np.median(steps) > 1.1 * seconds(spec.period))


def _with_own_times(table: Table, spec: LogsSpec, wanted: Collection[str]) -> Iterator[Table]:
    """A table in which every tag has a time column beside it is a file for each point, side by side."""
    if not isinstance(table, SqlTable) or len(groups := _time_groups(table, spec, wanted)) < 2:
        yield table
        return
    first, *others = (f"{table.cells[time]}::VARCHAR" for time in groups)
    differing = " OR ".join(f"{first} <> {other}" for other in others)
    is_usable = not spec.time or all(spelling(name, table.columns) for name in time_columns(spec))
    if is_usable and not table.source.texts([first], f"{table.whole} AND ({differing}) LIMIT 1")[0]:
        yield table
        return
    if not isinstance(spec.time, str) or spec.episode:
        raise Refusal(
            f"{table.name} has a time for each tag, in {listed(groups)}, and they disagree. "
            "To pair the tags by time, name one of those in [logs] time, and give no episode."
        )
    for time, own in groups.items():
        kind = f"(CASE WHEN coalesce(trim({table.cells[time]}::VARCHAR), '') = '' THEN {BLANK} ELSE {WHOLE} END)"
        qualities = [name for name in own if quality_parts(name) and not spelling(name, wanted)]
        for name in (name for name in own if spelling(name, wanted)):
            cells = {spec.time: table.cells[time]} | {column: table.cells[column] for column in (name, *qualities)}
            types = table.types | ({spec.time: table.types[time]} if time in table.types else {})
            yield replace(table, cells=cells, row_kind=kind, types=types)


def point_file(table: Table, spec: LogsSpec, wanted: Collection[str]) -> PointFile | None:
    """The point is named by its value column, or else by its file."""
    places = [*time_columns(spec), *filter(None, [spec.episode, spec.agent])]
    if not spec.time or known_state(table.columns) or not all(spelling(name, table.columns) for name in places):
        return None
    points = [name for name in wanted if name not in (*places, spec.value)]
    others = [name for name in table.columns if not spelling(name, places)]
    others = [name for name in others if name in wanted or not quality_parts(name)] or others
    named = [name for name in points if spelling(name, others)]
    values = likely_values(others, table.sample())
    point = named[0] if named else _named_by_file(table.name, points)
    # A wider file is a point's only if it has one column that is called the value.
    if len(named) > 1 or not others or (len(others) > MOST_OTHER_COLUMNS and (named or len(values) > 1)):
        return None
    value = next(iter([*named, *filter(None, [spec.value])]), values[0] if len(values) == 1 else None)
    if point and not value:
        raise Refusal(f"{table.name} is the point {quoted(point)}. Set [logs] value to one of {listed(others)}.")
    return PointFile("point", value or others[0], spec, point)


def _named_by_file(file: str, points: list[str]) -> str | None:
    path = PurePath(file)
    names = [path.name.rpartition(", sheet ")[2]]
    while path.suffix:  # A name may hold dots, as in FIC101.PV, so endings are taken off one at a time.
        names.append((path := path.with_suffix("")).name)
    names += [re.sub(r"[-_ ]*((19|20)\d\d[-_ T\d]*|part[-_]?\d+)$", "", name) or path.parent.name for name in names]
    return next(filter(None, (spelling(name, points) for name in names)), None)


def point_name(file: str) -> str:
    """Returns what its sheet or file is called, less any date or part's number; or, if that is all, its folder."""
    path = PurePath(file)
    _, is_sheet, name = path.name.rpartition(", sheet ")
    return name if is_sheet else re.sub(_DATED, "", re.sub(_ENDINGS, "", name, flags=re.I)) or path.parent.name
