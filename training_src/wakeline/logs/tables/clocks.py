"""Finds what only the order of a file's rows can tell about their times, and about what they are rows of."""

import contextlib
import re
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from wakeline.logs.findings import Findings
from wakeline.logs.formats.epochs import DAY, counts_in_a_second
from wakeline.logs.formats.numerals import is_number, is_word
from wakeline.logs.formats.spelled_dates import lacks_a_year
from wakeline.logs.formats.sql_table import SqlTable
from wakeline.logs.formats.table import Cells, Column, Kind, Table, column_in
from wakeline.logs.formats.timestamps import holds_timestamps, is_time_of_day
from wakeline.logs.tables.missing import as_number
from wakeline.logs.tables.roles import ColumnRoles
from wakeline.logs.tables.rows import Rows, Schema
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.logs import LogsSpec, seconds
from wakeline_core.names import called, spelling

_STEP_NAMES = (
    r"(t|ts|t stamp|time( ?(stamp|step))?|date ?(time|serial)?|zeit|datum)( ?(s|sec|ms|min|h|utc))?"
    r"|step|epoch|tick|seconds|sekunden|elapsed.*|sample( n[or])?|scan",
)
_UNIT_NAMES = (r"(.* )?(id|unit|line|tank|zone|machine|device|asset|site|room|plant|reactor|no|nr)",)
FEWEST_ROUNDINGS, HOUR = 4, 3600  # Fewer odd steps may be real gaps.


def count_turns(table: Table, cells: Cells, name: str, spec: LogsSpec) -> None:
    """A time of day starts again at midnight, and a date with no year at New Year."""
    sample = table.sample().get(column_in(table, name), [])
    if zone := re.search(r"\d[^-+]* [(\[]?([A-Za-z]+/[\w/-]+)[)\]]?$", sample[0] if sample else ""):
        for values in cells.arrays[Column(name, Kind.TIME)].T:
            _part_doubled_hours(values[::-1] if values[0] > values[-1] else values, zone[1])
    if not (period := DAY if is_time_of_day(sample) else 365 * DAY * lacks_a_year(sample)):
        return
    clocks = [
        own for column, own in cells.arrays.items() if column.name == name and column.kind in (Kind.TIME, Kind.CLOCK)
    ]
    if period == DAY and not any(re.search(":.*:|[a-zA-Z]", cell) for cell in sample):
        has_fractions = any(re.search("[.,]", cell) for cell in sample)
        if has_fractions or _counts_minutes(clocks[0][:, 0], spec, f"{table.name}: {quoted(name)}", sample[0]):
            period = HOUR
            for readings in () if has_fractions else clocks:
                readings /= 60
    for readings in clocks:
        for values in readings.T:
            known = np.flatnonzero(~np.isnan(values))
            step = np.sign(np.diff(values[known]))
            if (
                len(step)
                and abs(step.sum()) > 0.8 * np.count_nonzero(step)
                and (period > DAY or values[known].max() <= period)
            ):
                values[known] = np.unwrap(values[known], period=period)


def _counts_minutes(as_hours: np.ndarray, spec: LogsSpec, where: str, example: str) -> bool:
    """Says whether times such as 12:30 are minutes and seconds. Only a timer starts at zero, and it may be either."""
    if spec.time_unit or len(known := as_hours[~np.isnan(as_hours)]) < 2:
        return spec.time_unit == "s"
    step, falls = np.median(np.abs(np.diff(known))), np.diff(known) < -HOUR
    if falls.any() and known.max() > 22 * HOUR:  # It starts again at 24 or at 60.
        return bool(known.max() > DAY)
    if any(isinstance(own, str) and seconds(own) < step / 1.1 for own in (spec.period, spec.max_gap)):
        return True
    if known.max() > DAY or (known.min() < HOUR and known.max() < 23 * HOUR):
        raise Refusal(
            f"{where} holds times such as {quoted(example)}, which may be hours and minutes, or minutes and seconds. "
            'Set [logs] time_unit to the unit of their last part, "min" or "s".'
        )
    return False


def _part_doubled_hours(time: np.ndarray, zone: str) -> None:
    """With a region and no offset, both rounds of autumn's doubled hour are read as the second."""
    for start in np.flatnonzero(np.diff(time) > HOUR)[:10_000] + 1:
        with contextlib.suppress(KeyError, ValueError, OverflowError, OSError):
            if datetime.fromtimestamp(time[start], ZoneInfo(zone)).fold:
                later = time[start : start + 10**6]
                step = np.diff(later[: np.append(later // HOUR == later[0] // HOUR, False).argmin()])
                if len(turns := np.flatnonzero(step == step.min(initial=0))):
                    later[: turns[len(turns) // 2] + 1] -= HOUR


def is_epoch(values: np.ndarray) -> bool:
    """Says whether these are counts since 1970 that keep one direction. A meter's reading is as large, but grows by
    more.
    """
    step = np.sign(np.diff(values := values[~np.isnan(values)]))
    unit = len(step) > 2 and counts_in_a_second(values[0])
    return bool(unit and abs(step.sum()) > 0.8 * np.count_nonzero(step) and np.ptp(values) < 0.2 * values[0])


def require_one_series(table: Table, cells: Cells, roles: ColumnRoles, tags: Column | None = None) -> None:
    """Refuses a table of several series, from the first rows of the columns that the job leaves out. In a long export,
    from the first state's records.
    """
    if not isinstance(table, SqlTable) or not roles.actions or roles.next_states:
        return
    used = [column.name for column in (*roles.values(), *cells.arrays)]
    unused = {name: texts for name, texts in table.sample().items() if len(texts) > 5 and not spelling(name, used)}
    if not roles.time:
        _require_oldest_first(table, unused)
    if roles.episode or not unused:
        return
    first = np.flatnonzero(~cells.damaged[:5000])[: len(next(iter(unused.values())))]
    own = np.flatnonzero(cells.arrays[tags][first, 0] == 0) if tags else np.arange(len(first))
    state = next(values for column, values in cells.arrays.items() if column.kind is Kind.NUMBER)[first[own], 0]
    steps = np.abs(np.diff(cells.arrays[Column(roles.time[-1], Kind.TIME)][first[own], 0])) if roles.timed else []
    if len(steps := np.array(steps)) > 5:
        doubled = np.mean((steps == 0) & (np.diff(state) != 0)) > 0.25
        is_uneven = steps.min() < HOUR and np.ptp(np.quantile(steps, [0.1, 0.9])) > steps.mean() / 2
    else:
        doubled = is_uneven = False
    for name, texts in unused.items():
        kinds, kind = np.unique(np.array(texts)[own], return_inverse=True)
        if not 1 < len(kinds) <= len(kind) / 5 or np.mean(np.diff(kind) != 0) <= 0.5:
            continue
        # A number may be a setting or a weekday. It names a unit if it comes round in turn, at uneven steps.
        in_turn = is_uneven and np.mean(kind[len(kinds) :] == kind[: -len(kinds)]) > 0.8
        if in_turn or called(_UNIT_NAMES, [name]) or not any(is_number(text) or is_word(text) for text in kinds[:5]):
            mixed, apart = _roughness(state, 1), _roughness(state[np.argsort(kind, kind="stable")], 1)
            if 2 * apart < mixed or (
                doubled and all(kinds) and (called(_UNIT_NAMES, [name]) or not is_number(kinds[0]))
            ):
                raise Refusal(
                    f"{table.name} takes turns between several series, which {quoted(name)} tells apart. "
                    f"Set [logs] episode = {quoted(name)}" + ", or pick one with [logs] where" * (not tags) + "."
                )


def _require_oldest_first(table: SqlTable, unused: dict[str, list[str]]) -> None:
    for name, texts in unused.items():
        is_count = is_epoch(np.array([as_number(text) for text in texts[:50]]))
        if is_count or holds_timestamps(texts[:20]) or called(_STEP_NAMES, [name]):
            step = np.zeros(0)
            with contextlib.suppress(Refusal):
                step = np.diff(table.top().read([Column(name, Kind.TIME)]).arrays.popitem()[1], axis=0)
            if np.sum(step < 0) > max(4, 4 * int(np.sum(step > 0))):
                raise Refusal(
                    f"{table.name}: {quoted(name)} runs backwards, so the newest row seems to be first. "
                    f"Set [logs] time = {quoted(name)}."
                )


def _roughness(values: np.ndarray, lag: int) -> float:
    changes = np.abs(values[lag:] - values[:-lag])
    return float(np.nansum(changes) / max(1, len(changes)))


def with_finer_times(rows: Rows, schema: Schema, findings: Findings) -> Rows:
    """Stamps to the second or minute repeat or skip in a steady rhythm where the scan is no whole number of them.

    Rows that are lost or doubled keep no rhythm.
    """

    def follows(part: slice) -> np.ndarray:
        return np.all([np.diff(own[part]) == 0 for own in (rows.file, rows.label, rows.lost_before)], axis=0)

    first = np.diff(rows.time[:50_001])[follows(slice(50_001))]
    sign = -1 if np.sum(first < 0) > np.sum(first > 0) else 1
    unit = np.min(np.abs(first[first != 0]), initial=np.inf)
    if not np.isfinite(unit):
        return rows
    first = (first * sign / unit).round(3)
    is_clock = unit in (1, 60) and not (rows.time[:1000] % unit).any()
    fewer = int(np.sum(first == 0) < np.sum(first == 2) / 2)
    odd = np.flatnonzero(first == min(fewer, fewer + 1, key=lambda size: np.sum(first == size)))
    if len(odd) < FEWEST_ROUNDINGS - (np.mean(first == 0) > 0.8) or (fewer and not is_clock):
        return rows
    # Other stamps, such as dates or tenths, are coarse only if most rows share theirs.
    is_round = unit in (HOUR, DAY) or abs(np.log10(unit) - round(np.log10(unit))) < 1e-3
    if not is_clock and not (is_round and np.mean(first == 0) > 0.45):
        return rows
    low, middle, high = np.quantile(np.diff(odd), [0.2, 0.5, 0.8])
    is_steady = high - low <= max(1, 0.6 * middle) and middle <= 200
    # A scan that jitters keeps no rhythm, but any 30 rows take the same time to within a stamp.
    spans = np.convolve(first, np.ones(30), "valid")
    jitters = (
        not fewer and len(first) > 60 and np.mean(first == 0) > 0.1 and np.ptp(np.quantile(spans, [0.1, 0.9])) <= 2
    )
    if not (is_steady or jitters) or not (
        fewer or _is_one_series(rows, schema, first, 1.2 if is_clock and is_steady else 0.9)
    ):
        return rows
    step, joined = (np.diff(rows.time) * sign / unit).round(3), follows(slice(None))
    joined &= (step == fewer) | (step == fewer + 1) | (jitters & (step == 2) & (first.mean() > 0.9))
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


def _is_one_series(rows: Rows, schema: Schema, steps: np.ndarray, rougher: float) -> bool:
    """Rows that share a stamp differ, and each is nearer to its neighbour than to the row a stamp away."""
    state, lag = (
        schema.part(rows.values[: len(steps)], schema.roles.states),
        round(1 / max(float(np.mean(steps > 0)), 1e-3)),
    )
    if not np.nansum(np.abs(np.diff(rows.values[: len(steps) + 1], axis=0))[steps == 0]):
        return False
    near, far = (np.array([_roughness(own, apart) for own in state.T]) for apart in (1, lag))
    return (
        lag < 2 or bool((near <= 1.2 * far).all() and (near[far > 0] <= rougher * far[far > 0]).any()) or not far.any()
    )
