"""Puts rows in episode and time order, and finds which of them belong to one run."""

import numpy as np

from wakeline.logs.rows import Rows, Schema
from wakeline_core.errors import Refusal, quoted
from wakeline_core.result import Finding


def in_runs(rows: Rows, schema: Schema, findings: list[Finding]) -> tuple[Rows, np.ndarray]:
    """The sorted rows, and for each its run: rows that share an episode id, or else a file."""
    layout = schema.layout
    if not layout.episode:
        # Rows that carry their next state show for themselves where one run ends.
        run = np.zeros(len(rows), np.int64) if layout.next_states and not layout.time_is_declared else rows.file
        return _sorted(rows, run, schema) if layout.time and layout.time_is_declared else (rows, run)
    run = _numbered(rows.label)
    if len(schema.files) > 1 and _ids_restart(rows, run, schema):
        message = f"The ids in {quoted(layout.episode)} start again in each file, so no episode spans two files."
        findings.append(Finding(severity="info", message=message))
        run = _numbered(run * len(schema.files) + rows.file)
    return _sorted(rows, run, schema)


def _numbered(labels: np.ndarray) -> np.ndarray:
    """0, 1, 2... in order of first appearance."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _ids_restart(rows: Rows, run: np.ndarray, schema: Schema) -> bool:
    """Whether an id that recurs in another file names another episode there."""
    layout = schema.layout
    if layout.next_states and not layout.time_is_declared:
        return False
    order = np.lexsort((rows.time, run))
    before, after = order[:-1], order[1:]
    crosses = (run[before] == run[after]) & (rows.file[before] != rows.file[after])
    if not layout.time:
        return bool((crosses & (after != before + 1)).any())
    clashes = crosses & (rows.time[before] == rows.time[after])
    # Identical rows come from overlapping exports instead, which `_sorted` reports.
    before, after = before[clashes], after[clashes]
    return bool((rows.state[before] != rows.state[after]).any() or (rows.action[before] != rows.action[after]).any())


def _sorted(rows: Rows, run: np.ndarray, schema: Schema) -> tuple[Rows, np.ndarray]:
    layout = schema.layout
    order = np.lexsort((rows.time, run))
    if not layout.time_is_declared and layout.time == "t":
        # A reused id restarts `t`; sorting would then interleave two episodes.
        repeats = (np.diff(run[order]) == 0) & (np.diff(rows.time[order]) == 0)
        order = np.argsort(run, kind="stable") if repeats.any() else order
    if (np.diff(order) != 1).any():
        rows, run = rows.take(order), run[order]
    if layout.time and layout.time_is_declared:
        repeats = np.flatnonzero((np.diff(run) == 0) & (np.diff(rows.time) == 0))
        if len(repeats):
            other_cause = "" if layout.episode else " If the log holds several runs, name their id in [logs] episode."
            raise Refusal(
                f"{schema.where(rows, repeats[0] + 1)} has the same {quoted(layout.time)} as "
                f"{schema.where(rows, repeats[0])}, in the same episode. Remove the repeated rows.{other_cause}"
            )
    return rows, run
