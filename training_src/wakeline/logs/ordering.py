"""Puts rows in episode and time order, and finds which of them belong to one run."""

import numpy as np

from wakeline.logs.layout import Layout
from wakeline.logs.rows import Rows, Schema, jumps_among
from wakeline_core.errors import Refusal, quoted
from wakeline_core.result import Finding

_LONG_GAP = 10  # Times the usual step.


def in_runs(rows: Rows, schema: Schema, findings: list[Finding]) -> tuple[Rows, np.ndarray]:
    """The sorted rows, and for each its run: rows that share an episode id, or else a file."""
    layout = schema.layout
    timed = bool(layout.time) and layout.time_is_declared
    if layout.episode:
        label = run = _numbered(rows.label)
        if timed and _clash_between_files(rows, run):
            run = _numbered(run * len(schema.files) + rows.file)
    else:
        # Rows that carry their next state show for themselves where one run ends.
        label = run = np.zeros(len(rows), np.int32) if layout.next_states and not timed else rows.file

    order = np.lexsort((rows.time, run))
    repeats = np.flatnonzero((np.diff(run[order]) == 0) & (np.diff(rows.time[order]) == 0))
    if timed and len(repeats):
        other_cause = " If the log holds several runs, each needs its own id in [logs] episode."
        raise Refusal(
            f"{schema.where(rows, order[repeats[0] + 1])} has the same {quoted(layout.time)} as "
            f"{schema.where(rows, order[repeats[0]])}, in the same episode. Remove the repeated rows.{other_cause}"
        )
    if not timed and (len(repeats) or not layout.episode):
        order = np.argsort(run, kind="stable")  # RLlib's step columns give an order only if they never repeat.
    if (np.diff(order) != 1).any():
        rows, run = rows.take(order), run[order]

    if layout.episode:
        run = np.append(0, np.cumsum((np.diff(run) != 0) | _id_is_reused(rows, run, order, layout, timed)))
        if run[-1] > label.max():
            message = (
                f"The {label.max() + 1:,} ids in {quoted(layout.episode)} start again, in other files or further "
                f"down, so they are read as {run[-1] + 1:,} separate runs."
            )
            findings.append(Finding(severity="info", message=message))
    return rows, run


def _numbered(labels: np.ndarray) -> np.ndarray:
    """0, 1, 2... in order of first appearance."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _clash_between_files(rows: Rows, run: np.ndarray) -> bool:
    """Whether two files give one id and time different values. Overlapping exports give the same."""
    if rows.file[0] == rows.file[-1]:
        return False
    order = np.lexsort((rows.time, run))
    before, after = order[:-1], order[1:]
    clash = (
        (run[before] == run[after]) & (rows.time[before] == rows.time[after]) & (rows.file[before] != rows.file[after])
    )
    before, after = before[clash], after[clash]
    return bool((rows.state[before] != rows.state[after]).any() or (rows.action[before] != rows.action[after]).any())


def _id_is_reused(rows: Rows, run: np.ndarray, order: np.ndarray, layout: Layout, timed: bool) -> np.ndarray:
    """For each sorted row but the last: the next has its id, but belongs to another run.

    That can happen only at a seam, where an id goes on in another file or after other ids.
    """
    same = np.diff(run) == 0
    seam = same & ((np.abs(np.diff(order)) != 1) | (np.diff(rows.file) != 0))
    if not seam.any():
        return seam
    if timed:
        gap = np.diff(rows.time)
        return seam & (gap > _LONG_GAP * np.median(gap[same]))
    ordinary = same & ~seam
    if seam.sum() > ordinary.sum():  # Runs logged side by side, row by row.
        return np.zeros_like(seam)
    jumps = (
        ~rows.joins_up()[:-1][seam] if layout.next_states else jumps_among(np.diff(rows.state, axis=0), seam, ordinary)
    )
    return seam & (jumps.mean() > 0.25)
