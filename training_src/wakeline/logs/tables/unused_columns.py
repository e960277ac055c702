"""Finds a column that the job leaves out, but that lines up with the jumps in those that it uses.

It goes by what the column does, whatever it is called. It may be a status beside values that are no readings, a mark
on an episode's first or last row, an index or a unit's name, or a clock that starts again.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from wakeline.logs.formats.array_table import ArrayTable
from wakeline.logs.formats.sql_table import SAMPLE_ROWS, SqlTable
from wakeline.logs.formats.table import Cells, Column, Kind, Table, column_in, is_bad
from wakeline.logs.formats.timestamps import holds_timestamps
from wakeline.logs.tables.missing import as_number
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import spelling

ORDINARY = 0.9  # The quantile of a signal's moves that is its usual step. Short episodes have many resets.
# In usual steps: a jump, where many line up; and one that speaks for itself. Noise gives up to three.
JUMP, LONE_JUMP, MANY = 2.5, 8.0, 4
LEAST_MOVING = 0.25  # Of its rows. A signal that moves in fewer is a setting, and each of its moves is a jump.
RARE = 0.2  # Of the rows, at most, that a status disowns by their values alone.
MOST_SIGNALS, MOST_COLUMNS, MOST_STATUSES = 32, 64, 16
SAMPLED, ALWAYS_READ = 20_000, 300_000  # Rows. A longer table's other columns are read only for a lone jump.


class Explained(NamedTuple):
    kind: Literal["unused_status", "unused_episode"]
    column: str
    line: int  # Where it first shows.
    places: int


@dataclass
class _Series:
    """Holds the signals in the order that they were logged. In a long export, that is tag by tag."""

    order: np.ndarray | slice
    signals: list[np.ndarray]  # In the file's order. Each is a view of the cells.
    follows: np.ndarray  # For each row but the last: the next is meant to be the step after it.
    size: np.ndarray = field(init=False)  # Of each such step, in usual steps of the signal that moves most.

    def sizes(self, signal: np.ndarray, groups: list[slice]) -> np.ndarray:
        with np.errstate(all="ignore"):
            moves = np.abs(np.diff(signal[self.order].astype(np.float32)))
        np.copyto(moves, 0, where=~(self.follows & (moves < 1e30)))
        for group in groups:
            some = moves[group][self.follows[group]][:: max(1, len(moves[group]) // SAMPLED)]
            is_measured = len(some) > 2 * MANY and np.mean(some > 0) > LEAST_MOVING
            moves[group] *= 1 / np.quantile(some[some > 0], ORDINARY) if is_measured else 0
        return moves

    def lines_up(self, edges: np.ndarray, aside: np.ndarray | bool = False) -> bool:
        """Says whether most of these steps jump, and by more than all but a few of the others."""
        edges = edges & self.follows
        own, others = self.size[edges], self.size[self.follows & ~(edges | aside)][:ALWAYS_READ]
        if not 0 < len(own) < len(others):
            return False
        least = max(JUMP if len(own) >= MANY else LONE_JUMP, np.quantile(others, 0.98))
        return bool(np.mean(own > least) >= 0.5)


def explained(
    table: Table,
    cells: Cells,
    signals: list[Column],
    actions: list[Column],
    ends: np.ndarray,
    tags: np.ndarray | None,
    unused: list[Column],
) -> Iterator[Explained]:
    """Blanks the values that a status disowns, and sets `cells.starts`. `ends` marks the episodes' known last rows."""
    if len(cells.line) <= 4 * MANY:
        return
    order = slice(None) if tags is None else np.argsort(tags, kind="stable")
    columns = [own for column in signals for own in cells.arrays[column].T][:MOST_SIGNALS]
    follows, groups = ~(ends | cells.damaged)[order][:-1] & ~cells.damaged[order][1:], [slice(None)]
    if tags is not None:
        follows &= (np.diff(tags[order]) == 0) & (tags[order][1:] >= 0)
        edges = np.flatnonzero(np.diff(tags[order], prepend=np.inf, append=np.inf)).tolist()
        groups = list(map(slice, edges, edges[1:]))
    series = _Series(order, columns, follows)
    series.size = np.zeros(len(follows), np.float32)
    for signal in columns:
        np.maximum(series.size, series.sizes(signal, groups), out=series.size)
    if len(follows) > ALWAYS_READ and series.size.max() < LONE_JUMP:
        return
    unclear, openings = None, [own for column in actions for own in cells.arrays[column].T][:MOST_SIGNALS]
    openings = [own for own in openings if len(np.unique(own[:SAMPLED])) > MOST_STATUSES]  # A switch has no range.
    for column, values in _read(table, unused, cells).items():
        values, name = values[order], column.name
        if column.kind is Kind.LABEL and (bad := _disowned(series, values, groups, openings)) is not None:
            yield Explained("unused_status", name, int(cells.line[order][bad].min()), int(bad.sum()))
            series.follows &= ~(bad[:-1] | bad[1:])
        elif tags is None and (cuts := _cuts(series, values, column.kind)) is not None:
            starts = np.append(False, cuts & series.follows)
            cells.starts = starts if cells.starts is None else cells.starts | starts
            yield Explained("unused_episode", name, int(cells.line[starts.argmax()]), int(starts.sum()))
            series.follows &= ~cuts
        elif column.kind is Kind.LABEL and tags is None and not unclear and series.lines_up(values[1:] != values[:-1]):
            unclear = name, values[1:] != values[:-1]
    if unclear and series.lines_up(unclear[1]):  # Unless another column has explained the same jumps.
        name, line = quoted(unclear[0]), cells.line[1 + np.argmax(unclear[1] * series.size * series.follows)]
        raise Refusal(
            f"{table.name}: the states jump where {name} changes, as in row {line}, but the job does not use that "
            f"column. If it names runs or units, set [logs] episode = {name}. If it acts on the plant, add it to "
            f"states. To pick rows by it, use where; and to read the log as it is, set ignore = [{name}]."
        )


def unused_in(table: Table, cells: Cells, spec: LogsSpec) -> list[Column]:
    """Returns those that mostly rest, as labels, and those that mostly rise, as times."""
    used = {spelling(name, table.columns) for name in (*(column.name for column in cells.arrays), *(spec.ignore or ()))}
    found = []
    for name in (name for name in table.columns if name not in used):
        if isinstance(table, ArrayTable):
            array = table.arrays[name]
            fits = array.size == len(cells.line) == array.shape[0] and array.dtype.kind in "biufSU"
            texts = [str(own) for own in np.ravel(array[:SAMPLE_ROWS]).tolist()] if fits else []
        else:
            texts = table.sample().get(name, [])
        if len(texts) < 2 or texts[0].startswith(("[", "{'", '{"')):
            continue
        if np.mean(np.array(texts[1:]) == texts[:-1]) > 0.4 or len(set(texts)) <= MANY:
            found.append(Column(name, Kind.LABEL))
        elif np.mean(np.diff([as_number(text) for text in texts]) > 0) > 0.7 or (
            not spec.time and holds_timestamps(texts[:20])
        ):
            found.append(Column(name, Kind.TIME))
    return found[:MOST_COLUMNS]


def _read(table: Table, columns: list[Column], cells: Cells) -> dict[Column, np.ndarray]:
    try:
        read = table.read_plainly(columns) if isinstance(table, SqlTable) else table.read(columns)
    except Refusal:  # The job does not need these columns, so nothing that is wrong with them may stop it.
        labels = [column for column in columns if column.kind is Kind.LABEL]
        return _read(table, labels, cells) if 0 < len(labels) < len(columns) else {}
    return {Column(column_in(table, own.name), own.kind): values[:, 0] for own, values in read.arrays.items()}


def _disowned(
    series: _Series, labels: np.ndarray, groups: list[slice], openings: list[np.ndarray]
) -> np.ndarray | None:
    """Blanks a signal that is impossible, or has jumped to one value, while the label is unusual. Returns the rows."""
    kinds, counts = np.unique(labels[:ALWAYS_READ], return_counts=True)
    if not 1 < len(kinds) <= MOST_STATUSES:
        return None
    usual, found = kinds[counts.argmax()], np.zeros(len(labels), bool)
    places = np.arange(len(labels))[series.order]
    comes_back = np.count_nonzero(np.diff(labels == usual, prepend=False)) > 2  # Else these may be another unit's rows.
    for marked in (labels != usual, *(labels == kind for kind in kinds[kinds != usual] if len(kinds) > 2)):
        marked = marked & ~found
        for signal, group in itertools.product((*series.signals, *openings), groups) if marked.any() else ():
            values, own = signal[places[group]], marked[group]
            if (comes_back or not values[own].any()) and _is_impossible(values, own):
                signal[places[group][own]] = np.nan
                found[group] |= own
        marked = marked & ~found
        entries, exits = marked[1:] & ~marked[:-1], marked[:-1] & ~marked[1:]
        within = marked[1:] & marked[:-1] & series.follows
        sides = [
            series.lines_up(edges, entries | exits) for edges in (entries, exits) if (edges & series.follows).any()
        ]
        if not any(sides) or not (all(sides) or within.any()):
            continue
        for signal in series.signals:
            sizes = series.sizes(signal, groups)
            if np.mean(sizes[within] > 0, dtype=float) <= 0.2 if within.any() else True:
                spell = np.cumsum(np.append(marked[0], entries | (marked[1:] & ~series.follows))) * marked
                edge = np.where(entries, spell[1:], spell[:-1] * exits)
                if len(jumped := np.unique(edge[(sizes > JUMP) & (edge > 0)])) >= len(np.unique(edge[edge > 0])) / 4:
                    rows = marked if len(series.signals) == 1 else np.isin(spell, jumped) & marked
                    signal[places[rows]] = np.nan
                    found |= rows
    return found if found.any() else None


def _is_impossible(values: np.ndarray, marked: np.ndarray) -> bool:
    """Says whether a few marked values all lie far from every other."""
    own, others = (values[rows & ~is_bad(values)] for rows in (marked, ~marked))
    if not 0 < len(own) < RARE * len(values) or not len(others):
        return False
    low, high = others.min(), others.max()
    if low == high:  # A fixed set point, as against a switch.
        return abs(low) > 1 and not own.any()
    room = (high - low) * (0.5 if np.ptp(own) == 0 else 2)
    return bool(((own < low - room) | (own > high + room)).all())


def _cuts(series: _Series, values: np.ndarray, kind: Kind) -> np.ndarray | None:
    """Returns the steps that a column plainly marks as lying between two episodes."""
    if kind is Kind.TIME:
        falls = (values[1:] < values[:-1]) & ~is_bad(values[1:])
        is_a_clock = np.mean((values[1:] > values[:-1]) | falls) > 0.95 and falls.mean() < 0.3
        steps = np.diff(values)[~falls]
        is_steady = is_a_clock and np.nanquantile(steps, 0.9) < 3 * np.nanquantile(steps, 0.1)
        return falls if is_steady and series.lines_up(falls) else None
    changes = values[1:] != values[:-1]
    kinds, counts = np.unique(values[np.append(True, changes)], return_counts=True)
    if (counts > 1).sum() <= (len(kinds) > 3):  # No value comes back, unless to part the others.
        return changes if series.lines_up(changes) else None
    kinds, counts = np.unique(values[:ALWAYS_READ], return_counts=True)
    marked = values != kinds[counts.argmax()]
    if len(kinds) > 2 or (marked[1:] & marked[:-1]).sum() > marked.sum() / 10:
        return None
    return next((edges for edges in (marked[1:], marked[:-1]) if series.lines_up(edges)), None)
