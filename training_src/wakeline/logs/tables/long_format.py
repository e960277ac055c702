"""Turns a historian's export, with one record for each tag and time, into one row for each time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wakeline.logs.findings import Findings, rows_are
from wakeline.logs.formats.numerals import is_number
from wakeline.logs.formats.quality import quality_parts
from wakeline.logs.formats.sql_table import SqlTable
from wakeline.logs.formats.table import Cells, Column, Kind, Table, column_in, require_few_enough_values
from wakeline.logs.tables.overlaps import doubled_records
from wakeline.logs.tables.roles import ColumnRoles
from wakeline.logs.tables.rows import Rows, alike
from wakeline.logs.tables.timing import MISSED_STEP, duration
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import called, loosely, spelling

TAG_NAMES = (
    "tag",
    "tagname",
    "tagid",
    "name",
    "variable",
    "signal",
    "point",
    "pointname",
    "sensor",
    "metric",
    "field",
    "measurement",
    "item",
)
VALUE_NAMES = ("value", "val", "reading", "tagvalue", "wert", "valeur")
VALUE_PATTERNS = ("|".join(VALUE_NAMES), f"({'|'.join(VALUE_NAMES)}) .*|.*(value|wert)")


class NeedsPeriod(Refusal):
    period = 0.0  # The busiest tag's usual step.


@dataclass(frozen=True)
class LongFormat:
    tag: str
    value: str
    spec: LogsSpec
    value_sql: str | None = field(default=None, kw_only=True)  # Where the values lie in several columns.

    def _tags(self, roles: ColumnRoles) -> Column:
        return Column(self.tag, Kind.MATCH, tuple(dict.fromkeys(column.name for column in roles.values())))

    def _value_of(self, column: Column) -> Column:
        return column._replace(name=self.value)

    def columns(self, roles: ColumnRoles) -> list[Column]:
        if not roles.timed:
            raise Refusal(f"The log has one record for each {quoted(self.tag)} and time. Declare [logs] time.")
        # Tags that are on or off lie among those that are measured.
        values = [Column(self.value, Kind.WORD), *map(self._value_of, roles.values())]
        return [self._tags(roles), *dict.fromkeys(values)]

    def records(self, table: Table, tags: Sequence[str]) -> Table:
        if not isinstance(table, SqlTable):
            return table
        table = replace(table, tags=(column_in(table, self.tag), tags))
        if self.value_sql:
            table.cells, table.types = table.cells | {self.value: self.value_sql}, dict(table.types)
            table.types.pop(self.value, None)
        return table

    def read(self, table: Table, roles: ColumnRoles) -> Cells:
        return self.records(table, self._tags(roles).texts).read([*self.columns(roles), *roles.places()])

    def widened(
        self, records: Rows, spans: dict[Column, range], roles: ColumnRoles, files: Sequence[str], findings: Findings
    ) -> tuple[Rows, dict[Column, range]]:
        def read(column: Column) -> np.ndarray:
            return records.values[:, spans[column].start]

        tags = self._tags(roles)
        tag = read(tags)
        if absent := [name for number, name in enumerate(tags.texts) if not (tag == number).any()]:
            raise Refusal(f"{files[0]}: no record has the {quoted(self.tag)} {listed(absent)}. Check the job's names.")
        if others := int((~(tag >= 0)).sum()):
            findings.info("other_tags", f"{rows_are(others)} of tags that the job does not use.", dropped=others)

        used = np.flatnonzero((tag >= 0) & ~doubled_records(records, tag, files, findings))
        used = used[np.lexsort((records.time[used], records.label[used]))]
        tag, time, label = tag[used], records.time[used], records.label[used]
        grid, at = self._grid(time, label, tag == np.bincount(tag.astype(int)).argmax(), len(tags.texts), files[0])
        rows = Rows(
            np.empty((len(grid), len(roles.values())), order="F"),
            label[at],
            grid,
            records.clock[used[at]] + grid - time[at],
            records.file[used[at]],
            records.line[used[at]],
            np.zeros(len(grid), np.int32),
        )
        for position, column in enumerate(roles.values()):
            own = np.flatnonzero(tag == tags.texts.index(column.name))
            source = used[own]
            values = read(self._value_of(column))[source]
            if column.kind is Kind.NUMBER and not column.texts:
                words, lacking = read(Column(self.value, Kind.WORD))[source], np.isnan(values)
                if np.sum(lacking & ~np.isnan(words)) > np.sum(~lacking & np.isnan(words)):
                    values = np.where(lacking, words, values)
            values[_clashes(column.name, values, time[own], label[own], records.file[source], roles, findings)] = np.nan
            if roles.reward.is_column and column in roles.reward.columns and 2 * len(own) < len(rows):
                message = (
                    f"The reward {quoted(column.name)} has {len(own):,} records for {len(rows):,} rows, and is earned "
                    "again in each row until its next record. If each counts once, log a 0 after it."
                )
                findings.warning("held_reward", message)
            rows.values[:, position] = self._as_of(rows, at, own, time[own], label[own], values)
        findings.info("long_format", f"{len(used):,} records of {len(tags.texts)} tags are read as {len(rows):,} rows.")
        return rows, {column: range(i, i + 1) for i, column in enumerate(roles.values())}

    def _grid(
        self, time: np.ndarray, label: np.ndarray, busiest: np.ndarray, width: int, file: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows' times, and for each the last record at or before it."""
        ends_episode = np.append(label[1:] != label[:-1], True)
        at = np.flatnonzero(ends_episode | np.append(np.diff(time) != 0, True))
        steps = np.diff(time[at])[~ends_episode[at[:-1]]]
        together = len(at) <= max(1.5 * busiest.sum(), len(time) / 1.5)
        period = duration(self.spec, "period", time)
        if not period and not together:
            refusal = NeedsPeriod(
                f'{file}: each tag has its own times. Set [logs] period, as in "1min", to line them up.'
            )
            refusal.period = float(np.median(np.abs(np.diff(time[busiest], append=time[-1]))))
            raise refusal
        if not period or (together and np.isclose(steps, np.median(steps) if len(steps) else 0).mean() > 0.9):
            return time[at], at
        tick = np.ceil(time / period - 1e-9)
        at = np.flatnonzero(ends_episode | np.append(np.diff(tick) != 0, True))
        # Where every tag is silent, either nothing changed or nothing was logged. Only `max_gap` can say.
        ticks = np.where(ends_episode[at], 1, np.append(np.diff(tick[at]), 1))
        ticks = np.where(ticks * period <= (duration(self.spec, "max_gap", time) or 0), ticks, 1).astype(np.int64)
        require_few_enough_values(int(ticks.sum()) * width, file)
        at, within = np.repeat(at, ticks), np.arange(ticks.sum()) - np.repeat(np.cumsum(ticks) - ticks, ticks)
        return (tick[at] + within) * period, at

    def _as_of(
        self, rows: Rows, at: np.ndarray, own: np.ndarray, time: np.ndarray, label: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Returns a tag's last value. One that is logged at even steps is missing where a step is; any other holds."""
        last = np.searchsorted(own, at, side="right") - 1
        known = (last >= 0) & (label[last] == rows.label)
        age, steps = rows.time - time[last], np.diff(time)[(label[1:] == label[:-1]) & (np.diff(time) > 0)]
        if hold := duration(self.spec, "hold", time):
            known &= age <= hold
        elif len(steps) >= 10 and (np.abs(steps / (step := np.median(steps)) - 1) < 0.25).mean() > 0.9:
            until_next = np.append(np.where(label[1:] == label[:-1], np.diff(time), np.inf), np.inf)[last]
            known &= (age < 0.99 * step) | (until_next <= MISSED_STEP * step)
        return np.where(known, values[last], np.nan)


def _clashes(
    tag: str,
    values: np.ndarray,
    time: np.ndarray,
    label: np.ndarray,
    file: np.ndarray,
    roles: ColumnRoles,
    findings: Findings,
) -> np.ndarray:
    """Returns which of a tag's records contradict the one before, at the same time."""
    again = np.append(False, (np.diff(time) == 0) & (label[1:] == label[:-1]))
    clash = again & ~alike(values, np.roll(values, 1))
    switches = np.count_nonzero(np.diff(file[~again]))
    if clash.sum() > max(4, 0.4 * len(clash)):
        raise Refusal(
            f"The tag {quoted(tag)} has several values at most of its times. If the log is of several plants, name "
            "their column in [logs] episode. If its times are too coarse, export finer ones."
        )
    if clash.any():
        what = f"{clash.sum():,} of its times have two values, and are taken as missing"
    elif not roles.episode and switches > max(len(file) / 2, 4 * (file.max() + 1)):
        what = "it goes back and forth between files"
    else:
        return clash
    advice = "If it is of several plants, read each apart, or set [logs] episode."
    findings.warning("clashing_rows", f"The tag {quoted(tag)} is in doubt: {what}. {advice}")
    return clash


def likely_values(names: Sequence[str], sample: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns the columns that are called a value, as VarValue and Value (%) are, less any that is empty.

    Or else all.
    """
    named = called(VALUE_PATTERNS, names)
    return [name for name in named if any(sample.get(name, "?"))] or named or list(names)


def _one_for_each_type(values: Sequence[str], table: SqlTable) -> list[str]:
    """Returns the columns of values, if no record fills two. One that is empty at first may be used later."""
    filled = np.array([[cell.strip().lower() not in ("", "null") for cell in table.sample()[name]] for name in values])
    if not filled.size or filled.sum(axis=0).max() > 1:
        return []
    return list(dict.fromkeys([*values, *called(VALUE_PATTERNS, table.columns)]))


def is_long(table: Table, spec: LogsSpec, wanted: Collection[str]) -> bool:
    try:
        return recognise(table, spec, wanted) is not None
    except Refusal:
        return True


def recognise(table: Table, spec: LogsSpec, wanted: Collection[str]) -> LongFormat | None:
    """A table is long if the job says so, or if the job's states are not its columns and it has a column of tags."""
    present = [name for name in wanted if spelling(name, table.columns)]
    if not spec.tag and (len(present) > max(len(wanted) - 2, 0) or any(name in present for name in spec.states or ())):
        return None
    sample, names = table.sample(), set(map(loosely, wanted)) - set(map(loosely, present))
    holding = [name for name, cells in sample.items() if names & set(map(loosely, set(cells)))]
    named = [name for name, cells in sample.items() if loosely(name) in TAG_NAMES and not any(map(is_number, cells))]
    tag = spec.tag or next(iter(holding + named), None)
    rest = [name for name in table.columns if name != tag and not any(spelling(other, [name]) for other in present)]
    rest = [name for name in rest if not quality_parts(name)]
    values = [name for name in rest if loosely(name) in VALUE_NAMES]
    values = values or (likely_values(rest, sample) if holding or spec.tag else [])
    if not tag or not (spec.value or values):
        return None
    if not spec.value and isinstance(table, SqlTable) and len(typed := _one_for_each_type(values, table)) > 1:
        texts = (f"nullif(nullif(trim({table.cells[name]}::VARCHAR), ''), 'NULL')" for name in typed)
        return LongFormat(tag, typed[0], spec, value_sql=f"coalesce({', '.join(texts)})")
    if not spec.value and len(values) > 1:
        raise Refusal(f"{table.name} has tags in {quoted(tag)}. Set [logs] value to one of {listed(values)}.")
    return LongFormat(tag, spec.value or values[0], spec)
