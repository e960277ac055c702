"""Finds where time goes back over hours that are logged already. Sorting would shuffle two series together there."""

from collections.abc import Iterator, Sequence

import numpy as np

from wakeline.logs.findings import Findings, rows_are
from wakeline.logs.tables.rows import Rows, Schema, alike
from wakeline.logs.tables.timing import MISSED_STEP
from wakeline_core.errors import Refusal, quoted

SHORTEST_BLOCK, MOST_COMPARED = 5, 2000  # Rows in order that make an export; and a bound on the time.
MOST_REVISED_SHARE = 0.1  # Of the rows that two exports of one run share.
_CAUSES = "as at a clock change, where a counter starts again, or where another unit's rows begin"


def are_other_runs(differs: np.ndarray) -> bool:
    """Says whether these are other runs, from rows at the same times. A later export may have revised a few."""
    return bool(differs.sum() > max(MOST_REVISED_SHARE * len(differs), len(differs) >= 4))


def _blocks(rows: Rows, own: np.ndarray, series: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns the rows `own`, in file order, cut wherever a series turns against its usual direction; and where it
    does.
    """
    step, same = np.diff(rows.time[own]), (np.diff(series[own]) == 0) & (np.diff(rows.file[own]) == 0)
    forward, back = same & (step > 0), same & (step < 0)
    turns = forward if back.sum() > forward.sum() else back
    # Rows in no order are sorted. A timer's short runs are told from those by all going back to its start.
    before, after = (rows.time[own][part][turns] for part in (slice(-1), slice(1, None)))
    restarts = turns.any() and abs(np.median(before) - np.median(after)) > 4 * np.median(
        np.abs(after - np.median(after))
    )
    if not turns.any() or (turns.sum() * SHORTEST_BLOCK > len(own) and not (restarts and turns.mean() < 0.4)):
        return [], turns
    return np.split(own, np.flatnonzero(turns | ~same) + 1), turns


def _crowding(rows: Rows, blocks: list[np.ndarray], series: np.ndarray, by_values: bool) -> Iterator[np.ndarray]:
    """Returns a block's rows that fall among another's, where they neither fill a hole nor repeat what is there."""
    time = rows.time
    blocks = [own if time[own[0]] <= time[own[-1]] else own[::-1] for own in blocks[:MOST_COMPARED] if len(own) > 1]
    blocks.sort(key=lambda own: (series[own[0]], time[own[0]]))
    latest = blocks[0] if blocks else np.zeros(0, int)
    for own in blocks[1:]:
        if series[own[0]] == series[latest[0]] and len(shared := own[time[own] <= time[latest[-1]]]):
            earlier = time[latest]
            at, steps = np.searchsorted(earlier, time[shared]), np.diff(earlier)
            twins = earlier[at] == time[shared]
            differs = ~twins & (steps[at - 1] < MISSED_STEP * np.median(steps))
            for column in rows.values.T if by_values else ():
                differs |= twins & ~alike(column[latest[at]], column[shared])
            if differs.sum() > 1 and are_other_runs(differs):
                yield shared
        if series[own[0]] != series[latest[0]] or time[own[-1]] > time[latest[-1]]:
            latest = own


def apart_where_time_goes_back(rows: Rows, run: np.ndarray, schema: Schema, findings: Findings) -> np.ndarray:
    """Returns the runs, each cut wherever its time goes back, if any does so over rows that are there already."""
    if not (np.diff(rows.time) < 0).any():
        return run
    order = np.argsort(run, kind="stable")
    blocks, turns = _blocks(rows, order, run)
    if (shared := next(_crowding(rows, blocks, run, by_values=True), None)) is None:
        return run
    message = (
        f"{schema.where(rows, shared[0])}: {quoted(schema.roles.time[0])} goes back over times that are logged "
        f"already, {_CAUSES}. The episode is cut at {turns.sum():,} such place{'s' * bool(turns.sum() > 1)}. "
        "Export in UTC, or name the column of units or runs in [logs] episode."
    )
    findings.warning("time_goes_back", message)
    apart = np.empty_like(run)
    apart[order] = np.append(0, np.cumsum(turns | (np.diff(run[order]) != 0)))
    return apart


def doubled_records(records: Rows, tag: np.ndarray, files: Sequence[str], findings: Findings) -> np.ndarray:
    """Marks the records of the hours that a tag goes through twice, in a long export. A slow tag cannot show which is
    which.
    """
    doubled, first = np.zeros(len(records), bool), None
    if not (np.diff(records.time) < 0).any():
        return doubled
    series = records.label.view(np.int64) + tag.astype(np.int64)
    used = np.flatnonzero(tag >= 0)
    blocks, _ = _blocks(records, used[np.argsort(series[used], kind="stable")], series)
    for shared in _crowding(records, blocks, series, by_values=False):
        start, end = records.time[shared[[0, -1]]]
        margin = (end - start) / (len(shared) - 1)
        doubled |= (np.abs(records.time - (start + end) / 2) <= (end - start) / 2 + margin) & (tag >= 0)
        first = first or f"{files[records.file[shared[0]]]}, row {records.line[shared[0]]}"
    if first:
        message = f"{first}: a tag's time goes back over times that are logged already, {_CAUSES}."
        advice = "Export in UTC, or name the column of units or runs in [logs] episode."
        if doubled.sum() > 0.75 * len(used):
            raise Refusal(f"{message} {advice}")
        findings.warning("time_goes_back", f"{message} {rows_are(doubled.sum())} left out. {advice}", doubled.sum())
    return doubled
