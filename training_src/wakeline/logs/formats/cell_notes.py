"""Reads what an export writes beside a number: a quality in another column, or a unit or a word in its own cell.

Each is dealt with by changing the SQL for the cell, so the rest of the reading sees a number or none.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from wakeline.logs.formats.numerals import NOTED, is_word, list_sql
from wakeline.logs.formats.quality import MOST_CODES, distrusted, qualities_of, quality_columns
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.names import called, loosely, loosely_sql

if TYPE_CHECKING:
    from wakeline.logs.formats.sql_table import SqlTable

DISTRUSTED = "of quality "
_MULTIPLIERS = {"k", "K", "m", "M", "G"}
_UNIT_NAMES = (r"((eng|engineering|value) )?units?( (abbreviation|of measure(ment)?))?|uom|egu?|einheit|unité",)


class _Noted(NamedTuple):
    """Holds the cells that have one note."""

    cells: int
    kinds: int  # Of number.
    number: str  # One of them.
    size: float


def without_bad_values(table: "SqlTable", names: Collection[str], used: Collection[str]) -> dict[str, str]:
    """Returns the new SQL of those of `names` that a quality column distrusts somewhere."""
    parts = quality_columns(table.columns, table.sample())
    vouching = {name: qualities_of(name, table.columns, parts) for name in names}
    columns = [
        column
        for column in dict.fromkeys(column for own in vouching.values() for column in own)
        if column not in used and len(set(table.sample()[column])) < MOST_CODES / 2
    ]
    if not columns:
        return {}
    texts = {column: f"trim({table.cells[column]}::VARCHAR)" for column in columns}
    lists = (f"coalesce(list(DISTINCT {text}), [])[:{MOST_CODES * 16}]::JSON" for text in texts.values())
    found = table.source.query(", ".join(f"{sql}::VARCHAR[] AS q{i}" for i, sql in enumerate(lists)), table.whole)
    entries = {c: sorted(filter(None, own[0].tolist())) for c, own in zip(columns, found.values(), strict=True)}
    cells: dict[str, str] = {}
    for name, own in vouching.items():
        own = {column: is_own or len(names) == 1 for column, is_own in own.items() if column in entries}
        for column, bad in distrusted(table.name, own, entries, table.spec.good_quality).items():
            instead = "NULL" if name in table.types else f"'{DISTRUSTED}' || {texts[column]}"
            cell = cells.get(name, table.cells[name])
            cells[name] = f"CASE WHEN list_contains({list_sql(bad)}, {texts[column]}) THEN {instead} ELSE {cell} END"
    return cells


def without_units(table: "SqlTable", name: str) -> str | None:
    """Returns the column's new SQL.

    A unit is dropped only if it is the same all down a column or tag, in every file.
    """
    cell = table.cells[name]
    tag = f"coalesce({loosely_sql(table.cells[table.tags[0]] + '::VARCHAR')}, '')" if table.tags else "''"
    noted = NOTED.pattern.replace("'", "''")
    number, note = (f"regexp_replace({cell}, '{noted}', '{groups}')" for groups in (r"\1\4", r"\2\3"))
    note = f"CASE WHEN regexp_full_match({cell}, '{noted}') THEN trim({note}) ELSE '' END"
    is_plain = f"try_cast(replace({cell}, ',', '.') AS DOUBLE) <> 0"
    size = f"coalesce(avg(abs(try_cast(replace({number}, ',', '.') AS DOUBLE))), 0) AS size"
    counted = table.source.query(
        f"{tag} AS tag, {note} AS note, count(*) AS n, count(DISTINCT {number}) AS kinds, min({number}) AS one, {size}",
        f"{table.whole} AND ({note} <> '' OR {is_plain}) GROUP BY 1, 2 ORDER BY 3 DESC, 2 LIMIT 10000",
    )
    notes: dict[str, dict[str, _Noted]] = defaultdict(dict)
    for own, text, *figures in zip(*(column.tolist() for column in counted.values()), strict=True):
        notes[own][text] = _Noted(*figures)
    dropped, known = [], {loosely(text): text for text in table.tags[1]} if table.tags else {"": name}
    for own in known.keys() & notes.keys():
        plain, units = notes[own].pop("", _Noted(0, 0, "", 0)), notes[own]
        if sum(unit.cells for unit in units.values()) <= plain.cells:
            continue  # Messages among readings.
        if not _are_states(units):
            seen = table.units.setdefault(own or (table.name if loosely(name) == "value" else name), set())
            seen |= {re.sub(r"\s", "", unit) for unit in units}
            # Bare numbers are in the same unit only if they are of the same size: 0.45 beside 45% is not.
            apart = any(unit.size and not 0.05 < plain.size / unit.size < 20 for unit in units.values())
            seen |= {"none"} if plain.cells and (apart or _MULTIPLIERS & set(units)) else set()
            if len(seen) > 1:
                raise _several_units(table, known[own], seen, "Export it in one unit, or with none.")
        dropped.append(own)
    return f"CASE WHEN list_contains({list_sql(dropped)}, {tag}) THEN {number} ELSE {cell} END" if dropped else None


def require_one_unit_a_tag(table: "SqlTable", used: Collection[str]) -> None:
    """Refuses a tag with several units, where a long export gives the unit in a column of its own."""
    for name in (name for name in called(_UNIT_NAMES, table.columns) if name not in used and table.tags):
        assert table.tags
        tag, unit = (f"trim({table.cells[column]}::VARCHAR)" for column in (table.tags[0], name))
        found = table.source.texts([tag, unit], f"{table.whole} AND {unit} <> '' GROUP BY 1, 2 LIMIT 10000")
        units: dict[str, set[str]] = defaultdict(set)
        for own, text in zip(*found, strict=True):
            units[loosely(own)].add(text)
        for own in (own for own in table.tags[1] if len(units[loosely(own)]) > 1):
            advice = f"Export it in one unit. If those are parts of the plant, set [logs] episode = {quoted(name)}."
            raise _several_units(table, own, units[loosely(own)], advice)


def _several_units(table: "SqlTable", name: str, units: set[str], advice: str) -> Refusal:
    return Refusal(f"{table.name}: {quoted(name)} is given in several units: {listed(sorted(units))}. {advice}")


def _are_states(notes: dict[str, _Noted]) -> bool:
    """Says whether the words are states, as in 1 Running: each goes with one small number, and none is another with a
    prefix.
    """
    return all(
        kinds == 1
        and re.fullmatch(r"-?\d\d?([.,]0)?", number)
        and (is_word(note) or len(note) > 3)
        and (is_word(note) or not any(other != note and other.endswith(note) for other in notes))
        for note, (_, kinds, number, _) in notes.items()
    )


def with_cells(table: "SqlTable", cells: dict[str, str]) -> "SqlTable":
    return replace(table, cells=table.cells | cells) if cells else table
