"""Numbers and truth values as people write them, and the SQL that reads them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from wakeline_core.errors import Refusal, quoted

TRUE_WORDS: tuple[str, ...] = (
    "true",
    "t",
    "yes",
    "y",
    "on",
    "x",
    "wahr",
    "ja",
    "ein",
    "vrai",
    "oui",
    "verdadero",
    "vero",
    "si",
    "sí",
)
FALSE_WORDS: tuple[str, ...] = ("false", "f", "no", "n", "off", "falsch", "nein", "aus", "faux", "non", "falso")
TRUE_WORDS += ("open", "opened", "running", "run", "started", "active", "enabled", "occupied", "auf", "offen")
FALSE_WORDS += ("closed", "close", "shut", "stopped", "stop", "inactive", "disabled", "unoccupied", "zu", "geschlossen")
TRUE_WORDS += ("start", "enable", "energized", "an", "läuft", "ouvert", "marche", "abierto", "aperto")
FALSE_WORDS += ("not running", "disable", "de-energized", "steht", "fermé", "arrêt", "cerrado", "chiuso")
_AT_REST = ("idle", "standby")  # False beside a true word, but as often one of several modes.
_AT_WORK = ("heating", "cooling")  # Either is true by itself. Together they are two sides of a split range.
# A number and then its unit or word, or a word and then its number. Python and DuckDB read it alike.
NOTED = re.compile(
    "^ *(?:([-+\u2212]?[.,]?[0-9][0-9.,]*(?:[ \u00a0\u202f'][0-9]{3}[0-9.,]*)*(?:[eE][-+]?[0-9]+)?)"
    "(?:[ \u00a0\u202f]*(?:[-=:|] *|[(\\[])?"
    "((?:[a-df-zA-DF-Z%°\u00b5º$€£\u2030\uff05\u0391-\u044f\u2103-\u2126]|[eE][a-zA-Z])"
    "(?:[^0-9:()\\[\\]]|[(][a-z]+[)]){0,20}(?:[23](?:O|/[^0-9: ]{1,5})?)?| 1/[a-z]+)[)\\]]?)"
    "|([a-zA-Z]+)(?: *[(=]| \\[) *([0-9]{1,2})[)\\]]?) *$"
)
_DECORATION = "[\\s'’\u00a0\u202f\u2009$€£]"  # noqa: RUF001 - these group digits, or name a currency
_MINUS = "[\u2212\u2013]"


def _with_mark(decimal: str, grouping: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}([{grouping}][0-9]{{2,3}})*[{grouping}][0-9]{{3}}"
    return f"[-+]?([0-9]*|{grouped})([{decimal}][0-9]*)?([eE][-+]?[0-9]+)?"


# What is a number if that sign is the decimal mark. 1,234 and 1.234 match both.
_VALID = {".": _with_mark(".", ","), ",": _with_mark(",", ".")}


def _marks(cell: str) -> set[str]:
    """Returns the decimal marks under which a cell is a number."""
    bare = re.sub(f"{_DECORATION}|{_MINUS}|[()]|-$", "", cell)
    return {mark for mark, valid in _VALID.items() if re.fullmatch(valid, bare) and re.search("[0-9]", bare)}


def is_number(cell: str) -> bool:
    return bool(_marks(cell))


def is_noted(cell: str) -> bool:
    return bool(NOTED.match(cell)) and not is_number(cell)


def shown_marks(cells: Iterable[str]) -> set[str]:
    return {mark for cell in set(cells) if len(marks := _marks(cell)) == 1 for mark in marks}


def decimal_marks(
    sample: Mapping[str, Sequence[str]], unused: Iterable[str], usual: str | None, table: str
) -> dict[str, str]:
    """Returns each column's mark, from its own cells or else the job's other columns, or else `unused` cells.

    `usual` is what the format suggests.
    """
    shown = {name: shown_marks(cells) for name, cells in sample.items()}
    anywhere = set().union(*shown.values()) or shown_marks(unused)
    marks = {}
    for name, cells in sample.items():
        possible = shown[name] or anywhere
        doubtful = (cell for cell in cells if len(possible) != 1 and re.search("[.,]", cell) and len(_marks(cell)) == 2)
        if cell := next((cell for cell in doubtful if "," in cell or usual is None), None):
            raise Refusal(
                f"{table}: {quoted(name)} holds {quoted(cell)}, and nothing tells whether that sign marks decimals "
                'or thousands. Set [logs] decimal to "," or ".".'
            )
        marks[name] = "," if possible == {","} else "."
    return marks


def number_sql(cell: str, mark: str) -> str:
    """Returns the SQL that reads a number, and gives NULL for what is none. A cell that is a number under the other
    mark alone is read so.
    """
    bare = f"regexp_replace({cell}, {_literal(_DECORATION)}, '', 'g')"
    signed = rf"regexp_replace(regexp_replace({bare}, '{_MINUS}', '-'), '^\((.*)\)$|^([^-].*)-$', '-\1\2')"

    def under(decimal: str) -> str:
        digits = f"replace(replace({signed}, '{',' if decimal == '.' else '.'}', ''), ',', '.')"
        return f"CASE WHEN regexp_full_match({signed}, '{_VALID[decimal]}') THEN try_cast({digits} AS DOUBLE) END"

    # Two readings with a space between are damage, not one number.
    spaced = rf"regexp_matches({cell}, '[0-9] +([0-9]{{1,2}}([^0-9]|$)|[0-9]{{4}})')"
    slowly = f"CASE WHEN NOT {spaced} THEN coalesce({under(mark)}, {under('.' if mark == ',' else ',')}) END"
    return f"coalesce({plain_number_sql(cell, mark)}, {slowly})"


def plain_number_sql(cell: str, mark: str) -> str:
    """Returns the quick part of `number_sql`."""
    if mark == ".":
        return f"try_cast({cell} AS DOUBLE)"
    return f"CASE WHEN NOT contains({cell}, '.') THEN try_cast(replace({cell}, ',', '.') AS DOUBLE) END"


def double_sql(value: str) -> str:
    return f"coalesce(({value})::DOUBLE, 'nan'::DOUBLE)"


def is_word(cell: str) -> bool:
    return cell.strip().lower() in TRUE_WORDS + FALSE_WORDS


def relay_words(cells: Sequence[str]) -> tuple[str, ...]:
    """Returns the further words that mean true and false in a column with these cells."""
    at_work = tuple(set(_AT_WORK) & {cell.strip().lower() for cell in cells})
    return at_work + _AT_REST if len(at_work) == 1 else ()


def count_words(cells: Sequence[str]) -> int:
    further = relay_words(cells)
    return sum(is_word(cell) or cell.strip().lower() in further for cell in cells)


def word_sql(cell: str, sample: Sequence[str] = ()) -> str:
    word, true = f"lower(trim({cell}))", TRUE_WORDS + relay_words(sample)[:1]
    slowly = f"CASE WHEN {word} IN {FALSE_WORDS + _AT_REST} THEN 0 WHEN {word} IN {true} THEN 1 END"
    return f"coalesce(try_cast({cell} AS BOOLEAN)::INTEGER, {slowly})"


def list_sql(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_literal, texts))}]::VARCHAR[]"


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"
