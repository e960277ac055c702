"""Puts a table's unused columns to the test in the job's own terms, and tells what came of it."""

import itertools
from collections.abc import Iterable

import numpy as np

from wakeline.logs.findings import Findings
from wakeline.logs.formats.sql_table import SAMPLE_ROWS
from wakeline.logs.formats.table import Cells, Column, Kind, Table
from wakeline.logs.tables.long_format import LongFormat
from wakeline.logs.tables.roles import ColumnRoles
from wakeline.logs.tables.timing import LONG_GAP
from wakeline.logs.tables.unused_columns import Explained, explained, unused_in
from wakeline_core.errors import quoted
from wakeline_core.job.logs import LogsSpec


def by_unused_columns(
    table: Table, cells: Cells, roles: ColumnRoles, long: LongFormat | None, spec: LogsSpec
) -> Iterable[Explained]:
    """Rows that carry their next state, or that belong to several agents, show their own ends."""
    if roles.next_states or roles.agent or not (unused := unused_in(table, cells, spec)):
        return ()
    ends = np.zeros(len(cells.line), bool)
    if roles.episode:
        ends[:-1] = np.diff(cells.arrays[Column(roles.episode, Kind.LABEL)][:, 0]) != 0
    if long:
        tags, *values = long.columns(roles)
        numbers = [column for column in values if column.kind is Kind.NUMBER and not column.texts]
        return explained(table, cells, numbers, [], ends, cells.arrays[tags][:, 0], unused) if numbers else ()
    for condition in (own for own in (roles.terminal, roles.where) if own):
        holds = np.nan_to_num(condition(lambda column, _: _cells_of(cells, column), len(ends))) != 0
        ends |= holds if condition is roles.terminal else ~(holds & np.roll(holds, -1))
    ends |= cells.arrays[Column(roles.truncated, Kind.FLAG)][:, 0] == 1 if roles.truncated else False
    if roles.timed:  # A gap or a restart in the job's own clock cuts the episode anyway.
        steps = np.diff(sum(cells.arrays[Column(name, Kind.TIME)][:, 0] for name in roles.time))
        usual = np.median(steps[:SAMPLE_ROWS]) if len(steps) else 0
        ends[:-1] |= (steps * usual < 0) | (np.abs(steps) > LONG_GAP * abs(usual)) & (usual != 0)
    signals = [Column(name, Kind.NUMBER) for name in roles.states if name not in (*roles.categories, *spec.angles)]
    return explained(table, cells, signals, [Column(name, Kind.NUMBER) for name in roles.actions], ends, None, unused)


def _cells_of(cells: Cells, column: Column) -> np.ndarray:
    return next(values for own, values in cells.arrays.items() if column in (own, own._replace(texts=())))


def tell(found: list[tuple[str, Explained]], findings: Findings) -> None:
    for (kind, column), alike in itertools.groupby(sorted(found, key=lambda own: own[1][:2]), lambda own: own[1][:2]):
        (file, first), *rest = alike
        count = first.places + sum(own.places for _, own in rest)
        how = (
            f"a signal jumps to no possible value where {quoted(column)} is unusual, so that is taken for a status. "
            f"{count:,} such values are taken as missing."
            if kind == "unused_status"
            else f"the states jump just where {quoted(column)} marks a new run, so the episode is cut at {count:,} "
            "such places."
        )
        findings.warning(kind, f"{file}, row {first.line}: {how} To undo that, set [logs] ignore = [{quoted(column)}].")
