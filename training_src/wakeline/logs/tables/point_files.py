"""Exports with one file for each point, read as the records of a long export."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from wakeline.logs.formats.quality import quality_parts
from wakeline.logs.formats.sql_table import BLANK, WHOLE, SqlTable
from wakeline.logs.formats.table import Cells, Table
from wakeline.logs.formats.timestamps import holds_timestamps
from wakeline.logs.tables.long_format import VALUE_NAMES, LongFormat
from wakeline.logs.tables.roles import ColumnRoles, known_state, time_columns
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import called, loosely, spelling, unnumbered

MOST_OTHER_COLUMNS = 3  # Beside the time: the value, and perhaps a quality, a unit or a second clock.


@dataclass(frozen=True)
class PointFile(LongFormat):
    point: str | None = None  # As the job spells it; None for one that the job does not use.

    def read(self, table: Table, roles: ColumnRoles) -> Cells:
        tags, *rest = self.columns(roles)
        cells = table.read([*rest, *roles.places()])
        place = tags.texts.index(self.point) if self.point in tags.texts else -1
        arrays = {tags: np.full((len(cells.line), 1), float(place))} | cells.arrays
        return replace(cells, arrays=arrays)


def with_own_times(table: Table, spec: LogsSpec, wanted: Collection[str]) -> Iterator[Table]:
    """A table in which every tag has a time column on its left is a file for each point, side by side."""
    sample, columns = table.sample(), table.columns
    named = called([r"(.* )?(time|timestamp|zeit)( .*)?"], columns)
    times = [
        place
        for place, (name, cells) in enumerate(sample.items())
        if (name in named or holds_timestamps(cells[:20]))
        and name not in (spec.states or ())
        and len(set(filled := [cell for cell in cells if cell])) > 0.9 * len(filled)
    ]
    widths = set(np.diff([*times, len(columns)]).tolist())
    groups = {columns[place]: columns[place + 1 : place + max(widths)] for place in times}
    groups = {time: own for time, own in groups.items() if any(spelling(name, wanted) for name in own)}
    if not isinstance(table, SqlTable) or len(groups) < 2 or len(widths) > 1 or times[0]:
        yield table
        return
    first, *others = (f"{table.cells[time]}::VARCHAR" for time in groups)
    differing = " OR ".join(f"{first} <> {other}" for other in others)
    is_usable = not spec.time or all(unnumbered(time) == time for time in groups)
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
    others = [
        name for name in table.columns if not spelling(name, places) and (name in wanted or not quality_parts(name))
    ]
    named = [name for name in points if spelling(name, others)]
    if len(named) > 1 or not 0 < len(others) <= MOST_OTHER_COLUMNS:
        return None
    usual = [name for name in others if loosely(name) in VALUE_NAMES]
    value = next(iter([*named, *filter(None, [spec.value]), *usual]), others[0] if len(others) == 1 else None)
    point = named[0] if named else _named_by_file(table.name, points)
    if point and not value:
        raise Refusal(f"{table.name} is the point {quoted(point)}. Set [logs] value to one of {listed(others)}.")
    return PointFile("point", value or others[0], spec, point)


def _named_by_file(file: str, points: list[str]) -> str | None:
    """A name may hold dots, as in FIC101.PV, so endings are taken off one at a time."""
    path = PurePath(file)
    while not (point := spelling(path.name, points)) and path.suffix:
        path = path.with_suffix("")
    return point
