"""What each column of a log holds, before any job says what it is for."""

from dataclasses import dataclass, field

import numpy as np

from wakeline.logs.formats import numerals
from wakeline.logs.formats.opener import open_tables
from wakeline.logs.formats.sql_table import SqlTable
from wakeline.logs.formats.table import Column, Kind, Table, is_bad
from wakeline.logs.formats.timestamps import holds_timestamps
from wakeline.logs.tables import long_format
from wakeline.logs.tables.roles import known_state
from wakeline_core.errors import Refusal
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import loosely

ENOUGH_ROWS, MOST_TAGS = 200_000, 200
MOST_NAMES = 20
FEWEST_SHEET_ROWS = 10  # A shorter one holds notes.


@dataclass
class Survey:
    columns: list[str]
    sample: dict[str, list[str]]  # The first cells, as text.
    numbers: dict[str, np.ndarray] = field(default_factory=dict)  # [rows, elements], with NaN for bad cells
    timestamps: list[str] = field(default_factory=list)
    tags_in: str | None = None  # For a long table, whose `numbers` are those of its tags.
    names: dict[str, dict[str, None]] = field(default_factory=dict)  # The texts of columns that have a few.


def survey(spec: LogsSpec) -> Survey:
    """From the first files that have the same columns."""
    found, parts, rows = None, dict[str, list[np.ndarray]](), 0
    with open_tables(spec) as (tables, _):
        for table in tables:
            if table.optional and table.sample() and len(table.sample()[table.columns[0]]) < FEWEST_SHEET_ROWS:
                continue
            found = found or _start(table, spec)
            if table.columns != found.columns:
                continue
            for name, values in (read := _numbers(table, found, spec)).items():
                parts.setdefault(name, []).append(np.where(is_bad(values), np.nan, values))
            for name in () if found.tags_in or not isinstance(table, SqlTable) else found.columns:
                if name not in (*read, *found.timestamps) and isinstance(table, SqlTable):
                    found.names.setdefault(name, {}).update(dict.fromkeys(table.distinct(name, MOST_NAMES + 1)))
            if (rows := rows + max(map(len, read.values()), default=0)) >= ENOUGH_ROWS:
                break
    if not found or not rows:
        raise Refusal(f"There are no logged numbers at {spec.path}. Check the path.")
    alike = {name: [part for part in own if part.shape[1] == own[0].shape[1]] for name, own in parts.items()}
    found.numbers = {name: np.concatenate(own) for name, own in alike.items()}
    return found


def _start(table: Table, spec: LogsSpec) -> Survey:
    sample = table.sample()
    found = Survey(
        table.columns, sample, timestamps=[name for name, cells in sample.items() if holds_timestamps(cells)]
    )
    long_shaped = len(sample) == 3 or any(loosely(name) in long_format.VALUE_NAMES for name in sample)
    texts = [name for name, cells in sample.items() if name not in found.timestamps and not _is_numeric(cells)]
    named = [name for name in texts if loosely(name) in long_format.TAG_NAMES]
    found.tags_in = spec.tag or (
        next(iter(named or texts), None) if long_shaped and (named or len(sample) == 3) else None
    )
    return found


def _is_numeric(cells: list[str]) -> bool:
    return any(numerals.is_number(cell) or numerals.is_word(cell) or cell.startswith("[") for cell in cells)


def _numbers(table: Table, found: Survey, spec: LogsSpec) -> dict[str, np.ndarray]:
    if found.tags_in:
        return _by_tag(table, found, spec)
    if known_state(table.columns):
        names = ["actions"]
    elif found.sample:
        names = [name for name, cells in found.sample.items() if name not in found.timestamps and _is_numeric(cells)]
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
    tag, value = table.read(
        [Column(long.tag, Kind.MATCH, tuple(names)), Column(long.value, Kind.NUMBER)]
    ).arrays.values()
    return {name: value[tag[:, 0] == number] for number, name in enumerate(names)}
