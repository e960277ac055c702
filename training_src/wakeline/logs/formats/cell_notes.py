"""What an export writes beside a number: a quality in another column, or a unit or a word in its own cell.

Each is dealt with by changing the SQL for the cell, so the rest of the reading sees a number or none.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from wakeline.logs.formats.numerals import NOTED, is_word, list_sql
from wakeline.logs.formats.quality import MOST_CODES, bad_entries, qualities_of
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.names import loosely, loosely_sql

if TYPE_CHECKING:
    from wakeline.logs.formats.sql_table import SqlTable

DISTRUSTED = "of quality "
_MULTIPLIERS = {"k", "K", "m", "M", "G"}


def without_bad_values(table: "SqlTable", names: Collection[str], used: Collection[str]) -> dict[str, str]:
    """The new SQL of those of `names` that a quality column distrusts somewhere."""
    vouching = {name: qualities_of(name, table.columns) for name in names}
    columns = [
        column
        for column in dict.fromkeys(column for own in vouching.values() for column in own)
        if column not in used and len(set(table.sample()[column])) < MOST_CODES / 2
    ]
    if not columns:
        return {}
    texts = {column: f"trim({table.cells[column]}::VARCHAR)" for column in columns}
    lists = (f"list(DISTINCT {text})[:{MOST_CODES * 16}]::JSON" for text in texts.values())
    found = table.source.query(", ".join(f"{sql}::VARCHAR[] AS q{i}" for i, sql in enumerate(lists)), table.whole)
    entries = {c: sorted(filter(None, own[0].tolist())) for c, own in zip(columns, found.values(), strict=True)}
    cells: dict[str, str] = {}
    for name, own in vouching.items():
        for column in (column for column in own if column in entries):
            bad = bad_entries(column, entries[column], own[column] or len(names) == 1, table.spec.good_quality)
            if bad is None:
                raise Refusal(
                    f"{table.name}: {quoted(column)} holds {listed(entries[column])}, and nothing tells which mark a "
                    "good value. List those in [logs] good_quality, or give [] if it is no quality."
                )
            if bad:
                instead = "NULL" if name in table.types else f"'{DISTRUSTED}' || {texts[column]}"
                cell = cells.get(name, table.cells[name])
                cells[name] = (
                    f"CASE WHEN list_contains({list_sql(bad)}, {texts[column]}) THEN {instead} ELSE {cell} END"
                )
    return cells


def without_units(table: "SqlTable", name: str) -> str | None:
    """The column's new SQL. A unit is dropped only if it is the same all down a column or tag, in every file."""
    cell = table.cells[name]
    tag = f"coalesce({loosely_sql(table.cells[table.tags[0]] + '::VARCHAR')}, '')" if table.tags else "''"
    number, note = (f"regexp_replace({cell}, '{NOTED.pattern}', '{groups}')" for groups in (r"\1\4", r"\2\3"))
    note = f"CASE WHEN regexp_full_match({cell}, '{NOTED.pattern}') THEN trim({note}) ELSE '' END"
    is_plain = f"try_cast(replace({cell}, ',', '.') AS DOUBLE) <> 0"
    counted = table.source.query(
        f"{tag} AS tag, {note} AS note, count(*) AS n, count(DISTINCT {number}) AS kinds, min({number}) AS one",
        f"{table.whole} AND ({note} <> '' OR {is_plain}) GROUP BY 1, 2 ORDER BY 3 DESC, 2 LIMIT 10000",
    )
    notes: dict[str, dict[str, tuple[int, int, str]]] = defaultdict(dict)
    for own, text, *figures in zip(*(column.tolist() for column in counted.values()), strict=True):
        notes[own][text] = tuple(figures)
    dropped, known = [], {loosely(text): text for text in table.tags[1]} if table.tags else {"": name}
    for own in known.keys() & notes.keys():
        plain, units = notes[own].pop("", (0,))[0], notes[own]
        if sum(count for count, _, _ in units.values()) <= plain:
            continue  # Messages among readings.
        if not _are_states(units):
            seen = table.units.setdefault(own or (table.name if loosely(name) == "value" else name), set())
            seen |= {re.sub(r"\s", "", unit) for unit in units} | (
                {"none"} if plain and _MULTIPLIERS & set(units) else set()
            )
            if len(seen) > 1:
                raise Refusal(
                    f"{table.name}: {quoted(known[own])} is given in several units: {listed(sorted(seen))}. "
                    "Export it in one unit, or with none."
                )
        dropped.append(own)
    return f"CASE WHEN list_contains({list_sql(dropped)}, {tag}) THEN {number} ELSE {cell} END" if dropped else None


def _are_states(notes: dict[str, tuple[int, int, str]]) -> bool:
    """As in 1 Running: each word goes with one small number, and none is another with a prefix."""
    return all(
        kinds == 1
        and re.fullmatch(r"-?\d\d?", number)
        and (is_word(note) or len(note) > 3)
        and (is_word(note) or not any(other != note and other.endswith(note) for other in notes))
        for note, (_, kinds, number) in notes.items()
    )


def with_cells(table: "SqlTable", cells: dict[str, str]) -> "SqlTable":
    return replace(table, cells=table.cells | cells) if cells else table
