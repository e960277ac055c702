"""Exports with one file for each point, read as the records of a long export."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from wakeline.logs.formats.table import Cells, Column, Kind, Table
from wakeline.logs.tables.long_format import VALUE_NAMES, LongFormat, quality_of
from wakeline.logs.tables.roles import ColumnRoles, known_state, time_columns
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import loosely, spelling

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


def point_file(table: Table, spec: LogsSpec, wanted: Collection[str]) -> PointFile | None:
    """The point is named by its value column, or else by its file."""
    places = [*time_columns(spec), *filter(None, [spec.episode, spec.agent])]
    if not spec.time or known_state(table.columns) or not all(spelling(name, table.columns) for name in places):
        return None
    points = [name for name in wanted if name not in (*places, spec.value)]
    others = [name for name in table.columns if not spelling(name, places)]
    named = [name for name in points if spelling(name, others)]
    if len(named) > 1 or not 0 < len(others) <= MOST_OTHER_COLUMNS:
        return None
    usual = [name for name in others if loosely(name) in VALUE_NAMES]
    value = next(iter([*named, *filter(None, [spec.value]), *usual]), others[0] if len(others) == 1 else None)
    point = named[0] if named else _named_by_file(table.name, points)
    if point and not value:
        raise Refusal(f"{table.name} is the point {quoted(point)}. Set [logs] value to one of {listed(others)}.")
    # Every file gives the same columns, whether it has a quality or not.
    quality = quality_of(table, others) or Column(time_columns(spec)[0], Kind.MATCH)
    return PointFile("point", value or others[0], quality, spec, point)


def _named_by_file(file: str, points: list[str]) -> str | None:
    """A name may hold dots, as in FIC101.PV, so endings are taken off one at a time."""
    path = PurePath(file)
    while not (point := spelling(path.name, points)) and path.suffix:
        path = path.with_suffix("")
    return point
