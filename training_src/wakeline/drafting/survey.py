"""Finds what each column of a log holds, before any job says what it is for."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from wakeline.logs.formats import numerals
from wakeline.logs.formats.opener import open_tables
from wakeline.logs.formats.quality import quality_parts
from wakeline.logs.formats.sql_table import SqlTable, is_list
from wakeline.logs.formats.table import Column, Kind, Table, is_bad
from wakeline.logs.formats.timestamps import holds_timestamps
from wakeline.logs.tables import long_format
from wakeline.logs.tables.missing import sentinels_in
from wakeline.logs.tables.point_files import point_name
from wakeline.logs.tables.roles import known_state
from wakeline_core.errors import Refusal
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import called, loosely

ENOUGH_ROWS, MOST_TAGS = 200_000, 4000  # A draft needs only a sample, and these bound its memory.
MOST_NAMES = 20  # A text column with more is a label, and no category.
FEWEST_SHEET_ROWS = 10  # A shorter one holds notes.


@dataclass
class Survey:
    columns: list[str]
    sample: dict[str, list[str]]  # The first cells, as text.
    numbers: dict[str, np.ndarray] = field(default_factory=dict)  # [rows, elements], with NaN for bad cells
    timestamps: list[str] = field(default_factory=list)
    extremes: dict[str, np.ndarray] = field(default_factory=dict)  # In all the files: a few values, and both ends.
    tags_in: str | None = None  # For a long table, whose `numbers` are those of its tags.
    names: dict[str, dict[str, None]] = field(default_factory=dict)  # The texts of columns that have a few.


def survey(spec: LogsSpec) -> Survey:
    """Surveys the columns that every file has; or all, where each file is a point or a part of a long export."""
    found, parts, tables_with = None, dict[str, list[np.ndarray]](), Counter[str]()
    count, in_points = 0, True
    with open_tables(spec) as (tables, _):
        for table in tables:
            if table.optional and table.sample() and len(table.sample()[table.columns[0]]) < FEWEST_SHEET_ROWS:
                continue
            own = _start(table, spec)
            found = found or own
            read = _numbers(table, own, spec)
            varied = [name for name, values in read.items() if not (np.diff(values[:, 0]) > 0).all()]
            if len(varied) <= 1 and not own.tags_in and (value := _nameless_value(read, varied)):
                read[point_name(table.name)] = read.pop(value)
            count, in_points = count + bool(read), in_points and (len(varied) <= 1 or bool(own.tags_in))
            for name, values in read.items():
                values, kept = np.where(is_bad(values), np.nan, values), parts.setdefault(name, [])
                if not kept or values.shape[1] == kept[0].shape[1]:
                    tables_with[name] += 1
                    is_a_clock = in_points and kept and name not in varied and name in own.columns
                    kept += [values] * (sum(map(len, kept)) < ENOUGH_ROWS and not is_a_clock)
                    found.extremes[name] = _extremes(np.concatenate([found.extremes.get(name, values[:0]), values]))
            for name in () if own.tags_in or not isinstance(table, SqlTable) else own.columns:
                if name in found.columns and name not in (*read, *own.timestamps) and isinstance(table, SqlTable):
                    found.names.setdefault(name, {}).update(dict.fromkeys(table.distinct(name, MOST_NAMES + 1)))
    if not found or not any(len(own[0]) for own in parts.values()):
        raise Refusal(f"There are no logged numbers at {spec.path}. Check the path.")
    in_topics = count > 1 and sum(tables_with[name] == count for name in parts) <= 2
    if in_points and not set(parts) <= set(found.columns):  # A point's flags and status are no signals.
        found.names = {}
    shared = [name for name in parts if in_points or in_topics or tables_with[name] == count]
    found.numbers = {name: np.concatenate(parts[name]) for name in shared or parts if shared or name in found.columns}
    return found


def _nameless_value(read: Collection[str], varied: list[str]) -> str | None:
    """Finds the value column of a point's file, where it says nothing of which point that is."""
    names = varied or list(read)[-1:]
    return next(iter(called([*long_format.VALUE_PATTERNS, r"column ?\d+"], names)), None)


def _extremes(values: np.ndarray) -> np.ndarray:
    if values.shape[1] > 1:
        return np.array([np.fmin.reduce(values), np.fmax.reduce(values)]) if len(values) else values
    if len(values) and (marked := sentinels_in(values[:, 0])) is not None:
        values = values[~marked]
    distinct = np.unique(values[~np.isnan(values)])
    return np.append(distinct[:-1][:MOST_NAMES], distinct[-1:])[:, None]


def _start(table: Table, spec: LogsSpec) -> Survey:
    sample = table.sample()
    found = Survey(
        table.columns, sample, timestamps=[name for name, cells in sample.items() if holds_timestamps(cells)]
    )
    plain = [name for name in sample if not _is_quality(name, found)]
    long_shaped = len(plain) == 3 or bool(called(long_format.VALUE_PATTERNS, sample))
    texts = [name for name in plain if name not in found.timestamps and not _is_numeric(sample[name])]
    texts = [name for name in texts if not quality_parts(name)]
    named = [name for name in texts if loosely(name) in long_format.TAG_NAMES]
    named = named or [name for name in plain if loosely(name) == "tagid"]
    named = named or [name for name in texts if _takes_turns(sample[name]) and len(plain) <= 6]
    if len(named) > 1 and isinstance(table, SqlTable):  # InfluxDB's tags may be in either of two columns.
        named.sort(key=lambda name: len(table.distinct(name, 2)) < 2)
    is_long = long_shaped and (named or len(plain) == 3)
    texts = [name for name in texts if not called([".*flags?"], [name])]
    found.tags_in = spec.tag or (next(iter(named or texts), None) if is_long else None)
    return found


def _takes_turns(cells: list[str]) -> bool:
    return 1 < len(set(cells)) < len(cells) / 4 and np.mean(np.array(cells[1:]) != cells[:-1]) > 0.5


def _is_numeric(cells: list[str]) -> bool:
    return any(numerals.is_number(x) or numerals.is_noted(x) or is_list(x) for x in cells) or bool(
        numerals.count_words(cells)
    )


def _is_quality(name: str, found: Survey) -> bool:
    """A status may be a pump's, and Q a flow."""
    parts, cells = quality_parts(name), {cell.lower() for cell in found.sample[name]}
    is_plain = parts and (parts[1] not in ("status", "q") or "192" in cells or (not parts[0] and "true" in cells))
    return bool(is_plain and len(cells) < 10)


def _numbers(table: Table, found: Survey, spec: LogsSpec) -> dict[str, np.ndarray]:
    if found.tags_in:
        return _by_tag(table, found, spec)
    if known_state(table.columns):
        names = ["actions"]
    elif found.sample:
        names = [name for name, cells in found.sample.items() if name not in found.timestamps and _is_numeric(cells)]
        names = [name for name in names if not _is_quality(name, found)]
    else:
        names = table.columns
    if not names:
        return {}
    cells = table.read([Column(name, Kind.NUMBER) for name in names])
    return {column.name: values[~cells.damaged] for column, values in cells.arrays.items()}


def _by_tag(table: Table, found: Survey, spec: LogsSpec) -> dict[str, np.ndarray]:
    assert found.tags_in
    long = long_format.recognise(
        table, spec.model_copy(update={"tag": found.tags_in}), [*found.timestamps, "time", "timestamp"]
    )
    if not long or not isinstance(table, SqlTable):
        raise Refusal(f"{table.name} has no column of values beside its tags. Set [logs] tag and value with --set.")
    names = table.distinct(long.tag, MOST_TAGS)
    columns = [Column(long.tag, Kind.MATCH, tuple(names)), *(Column(long.value, k) for k in (Kind.NUMBER, Kind.WORD))]
    tag, value, flag = long.records(table, names).read(columns).arrays.values()
    order = np.argsort(tag[:, 0], kind="stable")
    records = np.split(order, np.searchsorted(tag[order, 0], np.arange(len(names))))[1:]
    return {
        name: flag[own] if np.isnan(value[own]).all() else value[own] for name, own in zip(names, records, strict=True)
    }
