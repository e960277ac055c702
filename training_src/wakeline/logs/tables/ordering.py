"""Puts rows in episode and time order, finds which of them belong to one run, and drops repeats."""

import numpy as np

from wakeline.logs.findings import Findings, rows_are
from wakeline.logs.tables.clocks import with_finer_times
from wakeline.logs.tables.overlaps import SHORTEST_BLOCK, apart_where_time_goes_back, are_other_runs
from wakeline.logs.tables.rows import Rows, Schema, alike, jumps_among, some
from wakeline.logs.tables.summaries import without_summaries
from wakeline.logs.tables.timing import LONG_GAP
from wakeline_core.errors import Refusal, quoted

MOST_CLASHING_SHARE = 0.25  # Of the rows. More that share a time are several units, and no repeats.


def in_runs(rows: Rows, schema: Schema, findings: Findings) -> tuple[Rows, np.ndarray]:
    """Returns the sorted rows, and for each its run: rows that share an episode id, or else a file."""
    roles = schema.roles
    if roles.actions and not schema.long:
        rows = without_summaries(rows, schema, findings)
    if roles.timed and not (schema.long and schema.spec.period):
        rows = with_finer_times(rows, schema, findings)
    if roles.episode:
        label = run = _numbered(rows.label)
        if roles.timed:
            run = _apart_where_ids_clash(rows, run)
    elif roles.timed:
        continuous = bool(schema.spec.episode_period or schema.spec.max_gap) and not schema.spec.last_row_is_terminal
        run = np.zeros(len(rows), np.int32) if schema.long else _runs_of_files(rows, continuous)[rows.file]
    else:
        # Rows that carry their next state show for themselves where one run ends.
        run = np.zeros(len(rows), np.int32) if roles.next_states else rows.file

    if roles.timed and not schema.long:
        run = apart_where_time_goes_back(rows, run, schema, findings)
    order = _sorted(run, rows.time)
    if not roles.timed and (not roles.episode or _same_moment(run[order], rows.time[order]).any()):
        order = np.argsort(run, kind="stable")  # RLlib's step columns give an order only if they never repeat.
    if (np.diff(order) != 1).any():
        rows, run = rows.take(order), run[order]
    if roles.timed and not (kept := _without_repeats(rows, run, schema, findings)).all():
        rows, run, order = rows.take(kept), run[kept], order[kept]

    if roles.episode:
        reused = _id_is_reused(rows, run, order, schema)
        run = np.cumsum(np.append(False, (np.diff(run) != 0) | reused), dtype=np.int32)
        if run[-1] > label.max():
            message = (
                f"The {label.max() + 1:,} ids in {quoted(roles.episode)} start again, in other files or further "
                f"down, so they are read as {run[-1] + 1:,} separate runs."
            )
            findings.info("reused_ids", message)
    return rows, run


def _sorted(run: np.ndarray, time: np.ndarray) -> np.ndarray:
    step = np.diff(run)
    in_order = ((step > 0) | ((step == 0) & (np.diff(time) >= 0))).all()
    return np.arange(len(run), dtype=np.int32) if in_order else np.lexsort((time, run)).astype(np.int32)


def _same_moment(run: np.ndarray, time: np.ndarray) -> np.ndarray:
    return (np.diff(run) == 0) & (np.diff(time) == 0)


def _numbered(labels: np.ndarray) -> np.ndarray:
    """Numbers the labels from 0. in order of first appearance."""
    starts = np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))
    _, first, inverse = np.unique(labels[starts], return_index=True, return_inverse=True)
    return np.repeat(np.argsort(np.argsort(first)).astype(np.int32)[inverse], np.diff(starts, append=len(labels)))


def _agree(rows: Rows, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    agree = np.ones(len(these), bool)
    for column in rows.values.T:
        agree &= alike(column[these], column[those])
    return agree


def _apart_where_ids_clash(rows: Rows, run: np.ndarray) -> np.ndarray:
    """If an id and a time come again with other values, each file, or each block of an id's rows, is a run."""
    block = np.append(0, np.cumsum((np.diff(run) != 0) | (np.diff(rows.file) != 0), dtype=np.int32))
    if block[-1] == run.max():
        return run
    order = _sorted(run, rows.time)
    repeats = _same_moment(run[order], rows.time[order])
    by_file = _numbered(run.astype(np.int64) * (rows.file.max() + 1) + rows.file)
    for apart in (block, by_file) if len(rows) >= SHORTEST_BLOCK * (block[-1] + 1) else (by_file,):
        pairs = np.flatnonzero(repeats & (np.diff(apart[order]) != 0))
        differs = ~_agree(rows, order[pairs], order[pairs + 1])
        if are_other_runs(differs) and differs.sum() >= min(SHORTEST_BLOCK, len(rows) / 4):
            return apart
    return run


def _runs_of_files(rows: Rows, continuous: bool) -> np.ndarray:
    """Returns each file's run.

    Overlapping exports are one run; if `continuous`, so are files that follow each other.
    """
    run = np.arange(rows.file.max() + 1, dtype=np.int32)
    if len(run) == 1:
        return run
    files = [own for own in np.split(np.arange(len(rows)), np.searchsorted(rows.file, run[1:])) if len(own)]
    files = sorted((own[np.argsort(rows.time[own], kind="stable")] for own in files), key=lambda own: rows.time[own[0]])
    latest, side_by_side = files[0], False
    for own in files[1:]:
        if len(shared := own[rows.time[own] <= rows.time[latest[-1]]]):
            twins = latest[np.searchsorted(rows.time[latest], rows.time[shared])]
            if not are_other_runs((rows.time[twins] != rows.time[shared]) | ~_agree(rows, twins, shared)):
                run[rows.file[own[0]]] = run[rows.file[latest[0]]]
            else:
                side_by_side = True
        latest = own if rows.time[own[-1]] >= rows.time[latest[-1]] else latest
    return np.zeros_like(run) if continuous and not side_by_side else run


def _without_repeats(rows: Rows, run: np.ndarray, schema: Schema, findings: Findings) -> np.ndarray:
    """Returns a mask that keeps one of each set of equal rows, and none of rows that differ at one time."""
    again = np.append(False, _same_moment(run, rows.time))
    later = np.flatnonzero(again)
    if not len(later):
        return ~again
    first = np.maximum.accumulate(np.where(again, 0, np.arange(len(rows))))[later]
    differs = ~_agree(rows, first, later)
    for column in rows.values.T:  # A cell that one export lacks, the other may have.
        has = np.isnan(column[first]) & ~np.isnan(column[later])
        column[first[has]] = column[later[has]]

    kept = ~again
    kept[first[differs]] = False
    clashing = len(np.unique(first[differs])) + int(np.isin(first, first[differs]).sum())
    if clashing:
        clash = (
            f"{schema.where(rows, later[differs][0])} has the same {quoted(schema.roles.time[0])} as "
            f"{schema.where(rows, first[differs][0])}, in the same episode, but other values."
        )
        if clashing > max(2, MOST_CLASHING_SHARE * len(rows)):
            raise Refusal(
                f"{clash} So it goes for {clashing:,} rows. If the log holds several runs, each needs its own id in "
                "[logs] episode. If its times are too coarse, export them with seconds, or remove [logs] time."
            )
        message = f"{clash} {rows_are(clashing)} left out for this. Remove the wrong ones; at a clock change, use UTC."
        findings.warning("clashing_rows", message, dropped=clashing)
    if repeats := len(rows) - int(kept.sum()) - clashing:
        message = (
            f"{schema.where(rows, later[~differs][0])} repeats {schema.where(rows, first[~differs][0])}. "
            f"{rows_are(repeats)} left out as duplicates."
        )
        findings.info("repeated_rows", message, dropped=repeats)
    return kept


def _id_is_reused(rows: Rows, run: np.ndarray, order: np.ndarray, schema: Schema) -> np.ndarray:
    """Returns for each sorted row but the last the next has its id, but belongs to another run.

    That can happen only at a seam, where an id goes on in another file or after other ids.
    """
    same = np.diff(run) == 0
    seam = same & ((np.abs(np.diff(order)) != 1) | (np.diff(rows.file) != 0))
    if not seam.any():
        return seam
    if schema.roles.timed:
        gap = np.diff(rows.time)
        return seam & (gap > LONG_GAP * np.median(gap[same]))
    ordinary = same & ~seam
    if seam.sum() > ordinary.sum():  # Runs logged side by side, row by row.
        return np.zeros_like(seam)
    if schema.roles.next_states:
        return seam & ((~schema.joins_up(rows)[:-1][seam]).mean() > 0.25)
    state = schema.part(rows.values, schema.roles.states)
    at_seams, elsewhere = (np.nan_to_num(state[at + 1] - state[at]) for at in (some(seam), some(ordinary)))
    return seam & (jumps_among(at_seams, elsewhere).mean() > 0.25)
