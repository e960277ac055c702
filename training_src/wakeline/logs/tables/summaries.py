"""Finds rows of sums or means that a spreadsheet puts below a table or a batch, found by their arithmetic."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from wakeline.logs.findings import Findings, rows_are
from wakeline.logs.tables.rows import Rows, Schema

FEWEST_SUMMED, LONGEST_BATCH, MOST_BELOW = 4, 20_000, 5  # Fewer rows add up by chance. The others bound the search.
CHANCE = 1e-3  # At most, that a row of the plant is taken for a summary.
BATCHES_TRIED = 3  # With no summary in so many, the rest have none.


def without_summaries(rows: Rows, schema: Schema, findings: Findings) -> Rows:
    found = np.zeros(len(rows), bool)
    values = schema.part(rows.values, [*schema.roles.states, *schema.roles.actions][:8])[:, :8]
    edges = np.flatnonzero(np.diff(rows.file, prepend=-1, append=-1))
    for number, (start, end) in enumerate(pairwise(edges)):
        if number >= 50 and not found[:start].any():
            break
        _mark(values[start:end], rows.label[start:end], found[start:end])
    if not found.any():
        return rows
    message = (
        f"{schema.where(rows, found.argmax())} holds the sums, means or extremes of the rows above it. "
        f"{rows_are(found.sum())} left out as summaries."
    )
    findings.warning("summary_rows", message, dropped=found.sum())
    return replace(rows, lost_before=rows.lost_before + np.cumsum(found, dtype=np.int32)).take(~found)


def _mark(values: np.ndarray, label: np.ndarray, found: np.ndarray) -> None:
    if len(values) > FEWEST_SUMMED and _sums_up(values[0], values[1:], 1):  # Totals may stand first.
        found[0], values, label, found = True, values[1:], label[1:], found[1:]
    ends = np.append(np.flatnonzero(np.diff(label)) + 1, len(label))
    start, misses, length = 0, 0, 0
    while start < len(values) and misses < BATCHES_TRIED:
        end = ends[np.searchsorted(ends, start, "right")]
        row = _first_summary(values[start : min(end + 1, start + LONGEST_BATCH)], end - start, length)
        if row is None:
            start, misses = end, misses + 1
            continue
        batch, start, misses, length = values[start : start + row], start + row, 0, row
        while start < len(values) and (not found[start - 1] or _sums_up(values[start], batch, 1, any_figure=True)):
            found[start], start = True, start + 1
    _mark_extremes(values, found)
    for row in range(max(FEWEST_SUMMED, len(values) - MOST_BELOW), len(values)):  # Of the whole table.
        if not found[row]:
            above = values[:row][~found[:row]] if found.any() else values[:row]
            found[row] = _sums_up(values[row], above, 1, any_figure=bool(found[row - 1]))


def _mark_extremes(values: np.ndarray, found: np.ndarray) -> None:
    """One last row may be the highest in every column by nature. Beside one that is the lowest in all, it is not."""
    if len(values) < 4 * MOST_BELOW:
        return
    below = values[-MOST_BELOW:]
    if not ((below == np.fmin.reduce(below)).all(axis=1).any() and (below == np.fmax.reduce(below)).all(axis=1).any()):
        return
    levels = max(len(np.unique(column)) for column in values[:200].T)
    for first in range(len(values) - 2, len(values) - MOST_BELOW - 1, -1):
        low, high = (fold.reduce(values[:first][~found[:first]]) for fold in (np.fmin, np.fmax))
        lowest, highest = ((values[first:] == own).all(axis=1) for own in (low, high))
        if lowest.any() and highest.any() and (high > low).sum() > 1 and levels > 10:
            found[first:] |= lowest | highest
            return


def _first_summary(values: np.ndarray, end: int, length: int) -> int | None:
    """`length` is that of the batch before. Where a summary is expected, fewer rows could fit by chance."""
    sums = np.nancumsum(values, axis=0)[:-1]
    means, below = sums / np.arange(1, len(values))[:, None], values[1:]
    near = np.minimum(np.abs(below - sums), np.abs(below - means)) <= _rounding(values)[1:]
    for row in np.flatnonzero((near | np.isnan(below)).all(axis=1))[:50] + 1:
        if row < FEWEST_SUMMED or not _sums_up(values[row], values[:row], 1):
            continue
        again = 2 * row + 1 < len(values) and _sums_up(values[2 * row + 1], values[row + 1 : 2 * row + 1], 1)
        if (
            again
            or row >= end - 2
            or row == length
            or _sums_up(values[row], values[:row], row if length else len(values))
        ):
            return int(row)
    return None


def _rounding(values: np.ndarray) -> np.ndarray:
    """Returns half of the last digit: a cell's own, or its column's if that is finer."""
    digits = sum(np.abs(values - values.round(places)) > 1e-9 * np.abs(values) for places in range(6))
    return 0.51 * 10.0 ** -np.maximum(digits, np.median(digits, axis=0)) + 1e-6 * np.abs(values)


def _sums_up(row: np.ndarray, above: np.ndarray, tries: int, any_figure: bool = False) -> bool:
    """Every cell fits, and so closely that it would not by chance. Below one summary, extremes count too."""
    chance, telling = float(tries), 0
    for value, column, margin in zip(row, above.T, _rounding(np.vstack([above[-200:], row]))[-1], strict=True):
        column = column[~np.isnan(column)] if np.isnan(total := column.sum()) else column
        if np.isnan(value) or not len(column):
            continue
        figures = [total := column.sum() if np.isnan(total) else total, total / len(column)]
        if any_figure:
            figures += [column.min(), column.max(), np.median(column), column.std(ddof=len(column) > 1)]
        miss = np.abs(np.array(figures) - value).min()
        if miss > margin and value == round(value, -round(np.log10(20 * margin))):
            margin *= 10  # It is shown with a digit less than its column.
        if miss > margin:
            return False
        spread = max(np.ptp(column), abs(value - column.mean()), margin)
        likely = min(1, max(np.mean(np.abs(column - value) <= margin), 2 * margin / spread))
        chance, telling = chance * likely, telling + (likely < 0.5)
    # One cell tells enough if it stands alone in its row.
    return telling >= 2 - np.isnan(row).any() * (chance < CHANCE / 100) and chance < (0.02 if any_figure else CHANCE)
