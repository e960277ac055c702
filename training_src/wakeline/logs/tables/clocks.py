"""What only the order of a file's rows can tell about their times, and about what they are rows of."""

import contextlib
from dataclasses import replace

import numpy as np

from wakeline.logs.findings import Findings
from wakeline.logs.formats.epochs import DAY, counts_in_a_second
from wakeline.logs.formats.numerals import is_number, is_word
from wakeline.logs.formats.sql_table import SqlTable
from wakeline.logs.formats.table import Cells, Column, Kind, Table, column_in
from wakeline.logs.formats.timestamps import holds_timestamps, is_time_of_day, lacks_a_year
from wakeline.logs.tables.roles import ColumnRoles
from wakeline.logs.tables.rows import Rows, Schema
from wakeline_core.errors import Refusal, quoted
from wakeline_core.names import called, spelling

_STEP_NAMES = (r"t|ts|t stamp|time( ?(stamp|step|s))?|step|epoch|tick|seconds|elapsed.*",)
_UNIT_NAMES = (r"(.* )?(id|unit|line|tank|zone|machine|device|asset|site|room|plant|reactor|no|nr)",)
FEWEST_ROUNDINGS = 4


def count_turns(table: Table, cells: Cells, name: str) -> None:
    """A time of day starts again at midnight, and a date with no year at New Year."""
    sample = table.sample().get(column_in(table, name), [])
    if not (period := DAY if is_time_of_day(sample) else 365 * DAY * lacks_a_year(sample)):
        return
    for column, readings in cells.arrays.items():
        for values in readings.T if column.name == name and column.kind in (Kind.TIME, Kind.CLOCK) else ():
            known = np.flatnonzero(~np.isnan(values))
            step = np.sign(np.diff(values[known]))
            if (
                len(step)
                and abs(step.sum()) > 0.8 * np.count_nonzero(step)
                and (period > DAY or values[known].max() < DAY)
            ):
                values[known] = np.unwrap(values[known], period=period)


def is_epoch(values: np.ndarray) -> bool:
    """Counts since 1970 that keep one direction. A meter's reading is as large, but grows by more."""
    step = np.sign(np.diff(values := values[~np.isnan(values)]))
    unit = len(step) > 2 and counts_in_a_second(values[0])
    return bool(unit and abs(step.sum()) > 0.8 * np.count_nonzero(step) and np.ptp(values) < 0.2 * values[0])


def require_one_series(table: Table, cells: Cells, roles: ColumnRoles) -> None:
    """From the first rows of the columns that the job leaves out."""
    if not isinstance(table, SqlTable) or not roles.actions or roles.next_states:
        return
    used = [column.name for column in (*roles.values(), *roles.places())]
    unused = {name: texts for name, texts in table.sample().items() if len(texts) > 5 and not spelling(name, used)}
    for name, texts in () if roles.time else unused.items():
        if holds_timestamps(texts[:20]) or called(_STEP_NAMES, [name]):
            step = np.zeros(0)
            with contextlib.suppress(Refusal):
                step = np.diff(table.top().read([Column(name, Kind.TIME)]).arrays.popitem()[1], axis=0)
            if np.sum(step < 0) > max(4, 4 * int(np.sum(step > 0))):
                raise Refusal(
                    f"{table.name}: {quoted(name)} runs backwards, so the newest row seems to be first. "
                    f"Set [logs] time = {quoted(name)}."
                )
    state = cells.arrays[roles.values()[0]][:5000][~cells.damaged[:5000], 0]
    for name, texts in () if roles.episode else unused.items():
        kinds, kind = np.unique(texts[: len(state)], return_inverse=True)
        is_name = called(_UNIT_NAMES, [name]) or not any(is_number(text) or is_word(text) for text in kinds[:5])
        if is_name and 1 < len(kinds) <= len(kind) / 5 and np.mean(np.diff(kind) != 0) > 0.5:
            mixed, apart = (
                _roughness(state[order], 1) for order in (slice(len(kind)), np.argsort(kind, kind="stable"))
            )
            times = table.sample()[column_in(table, roles.time[-1])] if roles.timed else None
            if 2 * apart < mixed or (times and len(set(times)) < 0.75 * len(times) and all(kinds)):
                raise Refusal(
                    f"{table.name} takes turns between several series, which {quoted(name)} tells apart. "
                    f"Set [logs] episode = {quoted(name)}, or pick one with [logs] where."
                )


def _roughness(values: np.ndarray, lag: int) -> float:
    changes = np.abs(values[lag:] - values[:-lag])
    return float(np.nansum(changes) / max(1, len(changes)))


def with_finer_times(rows: Rows, schema: Schema, findings: Findings) -> Rows:
    """Stamps to the second or minute repeat or skip in a steady rhythm where the scan is no whole number of them.

    Rows that are lost or doubled keep no rhythm.
    """
    step = np.diff(rows.time)
    joined = (np.diff(rows.file) == 0) & (np.diff(rows.label) == 0) & (np.diff(rows.lost_before) == 0)
    first = step[:50_000][joined[:50_000]]
    sign = -1 if np.sum(first < 0) > np.sum(first > 0) else 1
    unit = np.min(np.abs(first[first != 0]), initial=np.inf)
    if unit not in (1, 60) or (rows.time[:1000] % unit).any():
        return rows
    step, first = step * sign / unit, first * sign / unit
    fewer = int(np.sum(first == 0) < np.sum(first == 2))
    odd = np.flatnonzero(first == min(fewer, fewer + 1, key=lambda size: np.sum(first == size)))
    if len(odd) < FEWEST_ROUNDINGS:
        return rows
    low, middle, high = np.quantile(np.diff(odd), [0.2, 0.5, 0.8])
    if high - low > max(1, 0.6 * middle) or middle > 200 or not (fewer or _is_one_series(rows, schema, first)):
        return rows
    joined &= (step == fewer) | (step == fewer + 1)
    scan, time = step[joined].mean() * unit, rows.time.copy()
    for own in np.split(time, np.flatnonzero(~joined) + 1):
        own = own[::sign]
        early, late = (
            (0, 0) if fewer else (max(0, unit - scan * np.sum(own == own[0])), scan * (np.sum(own == own[-1]) - 1))
        )
        own[:] = np.linspace(own[0] + early * (own[0] != own[-1]), own[-1] + late, len(own))
    message = f"{quoted(schema.roles.time[0])} is coarser than the samples, which are taken to be {scan:.3g} apart."
    findings.info("coarse_times", message)
    return replace(rows, time=time)


def _is_one_series(rows: Rows, schema: Schema, steps: np.ndarray) -> bool:
    """Rows that share a stamp differ, and each is nearer to its neighbour than to the row a stamp away."""
    state, lag = (
        schema.part(rows.values[: len(steps)], schema.roles.states),
        round(1 / max(float(np.mean(steps > 0)), 1e-3)),
    )
    if not np.nansum(np.abs(np.diff(rows.values[: len(steps) + 1], axis=0))[steps == 0]):
        return False
    return lag < 2 or all(_roughness(own, 1) <= 1.2 * _roughness(own, lag) for own in state.T)
