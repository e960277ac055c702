"""Reads text that is a table only after some rearranging: blocks under annotations, columns of spaces,
stacked names.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from wakeline.logs.formats.labelled import labelled
from wakeline.logs.formats.numerals import is_number
from wakeline.logs.formats.sources import LogFile
from wakeline.logs.formats.text import Text
from wakeline.logs.formats.timestamps import is_timestamp
from wakeline_core.names import loosely, spelling

WIDEST_ALIGNED = 4096  # Characters.
LABELLED_LINES = 2000  # Past the settings that a printer lists as it starts.
_ANNOTATIONS = ("#group,", "#datatype,", "#default,")
_SPACES = (" +", " {2,}", r"(?<! )(?! \d\d?:\d\d)(?! [AP]M\b) +")  # The last keeps a date and its time together.


def is_data(cells: Sequence[str]) -> bool:
    return any(is_number(cell) or is_timestamp(cell) for cell in cells)


def plain_tables(text: Text, scratch: Path, separator: str | None) -> Iterator[tuple[Text, int, str | None]]:
    """Each is readable until the next, and comes with how many lines stand above it and its separator."""
    lines, plain = text.head().split("\n")[:200], Text(LogFile(scratch, text.file.name), "utf-8")
    if text.head().lstrip().startswith((*_ANNOTATIONS, ",result,table,")):
        yield from ((plain, above, ",") for above in _blocks(text, scratch))
    elif separator is None and (found := labelled(text.head().split("\n")[:LABELLED_LINES])):
        with scratch.open("w", encoding="utf-8") as out:
            out.writelines(itertools.chain([f"{found[0]}\n"], map(found[1], text.whole_lines())))
        yield plain, -1, "\t"
    elif separator in (None, " ") and (tabbed := _splitter(lines)):
        with scratch.open("w", encoding="utf-8") as out:
            out.writelines(map(tabbed, text.whole_lines()))
        yield plain, 0, "\t"
    else:
        yield text, 0, separator


def _blocks(text: Text, scratch: Path) -> Iterator[int]:
    """Splits a file into InfluxDB's annotated blocks. Blocks with the same header are one table."""
    header = ""

    def table_of(numbered: tuple[int, str]) -> str:
        nonlocal header
        return (header := numbered[1] if numbered[1].startswith(",result,table,") else header)

    lines = enumerate(line for chunk in text.whole_lines() for line in chunk[:-1].split("\n"))
    for names, block in itertools.groupby(lines, table_of):
        if names:
            above = next(block)[0]
            rows = ("" if line == names or line.startswith(_ANNOTATIONS) else line for _, line in block)
            with scratch.open("w", encoding="utf-8") as out:
                out.writelines(f"{line}\n" for line in itertools.chain([names], rows))
            yield above


def _splitter(lines: Sequence[str]) -> Callable[[str], str] | None:
    """Returns what turns spaces into tabs, if spaces part the columns."""
    filled = [line for line in lines if line.strip()]
    body = [line.strip(" #%") for line in filled[len(filled) // 2 :][:20]]
    if not body or any(
        re.search("[;\t|]|, | ,", line) or not any(map(is_number, line.split())) for line in body[:-1] or body
    ):
        return None
    spaces, (header, cuts) = _spacing(filled, body), _gutters(filled[:-1])

    def by_spaces(chunk: str) -> str:
        return re.sub(spaces or _SPACES[1], "\t", re.sub(r"(?m)^[ #%]+|(?<! ) +$", "", chunk))

    def by_place(line: str) -> str:
        if any(line[cut : cut + 1].strip() for cut in cuts):  # A value has outgrown its column.
            return by_spaces(line)
        return "\t".join(line[start:end].strip() for start, end in itertools.pairwise([0, *cuts, None]))

    # Places also show an empty cell, and one with a space in it.
    if cuts and (not spaces or len({by_spaces(line).count("\t") for line in filled[header:-1]}) > 1):
        return lambda chunk: "".join(f"{by_place(line)}\n" for line in chunk[:-1].split("\n"))
    return by_spaces if spaces else None


def _spacing(lines: Sequence[str], body: Sequence[str]) -> str | None:
    """Returns the spacing that gives the rows as many cells as a line of names."""
    words = [line.strip(" #%") for line in lines if not is_data(line.split()) and re.search("[A-Za-z]", line)]
    for spaces in _SPACES:
        width = Counter(len(re.split(spaces, line)) for line in body).most_common(1)[0][0]
        if width > 1 and any(len(re.split(spaces, line)) == width and "," not in line for line in words):
            return spaces
    cells = [cell for line in body[:-1] for cell in re.split(_SPACES[-1], line)]
    return _SPACES[-1] if len(cells) >= 2 * len(body[:-1]) > 0 and all(is_data([cell]) for cell in cells) else None


def _gutters(lines: Sequence[str]) -> tuple[int, list[int]]:
    """Returns the line of names, and the places that are blank in it and in every row.

    One space parts only columns that each have a name and cells.
    """
    rows = [line for line in lines if is_data(line.split())]
    rows = rows[next((n for n, row in enumerate(rows) if len(row) > len(rows[len(rows) // 2]) / 2), 0) :]
    above = lines[: lines.index(rows[0])] if len(rows) > 5 else []
    names = next((line for line in above[::-1] if re.match(r" *[A-Za-z][^,]*  [^,]*$", line)), None)
    if not names or max(map(len, rows)) > WIDEST_ALIGNED:
        return 0, []
    places = itertools.zip_longest(names, *rows[:-1], fillvalue=" ")
    used = "".join("x" if "".join(place).strip() else " " for place in places)
    fields: list[tuple[int, int]] = []
    for start, end in (match.span() for match in re.finditer("x+", used)):
        if (
            fields
            and start == fields[-1][1] + 1
            and not all(
                names[a:b].strip() and any(row[a:b].strip() for row in rows) for a, b in (fields[-1], (start, end))
            )
        ):
            start = fields.pop()[0]
        fields.append((start, end))
    # Only a row's number goes without a name.
    heads = [names[start:end].strip() for start, end in fields]
    fits = all(heads[1:]) and not any("  " in head for head in heads)
    return lines.index(names), [end for _, end in fields[:-1] if fits]


def _own_or_left(left: str, own: str) -> str:
    return own or left


def stacked_names(stack: Sequence[Sequence[str]], main: int, wanted: Collection[str]) -> list[str]:
    """Makes one name for each column from several rows of names. A column has the job's name from any row, or from two
    that are joined by a space.
    """
    rows = [[cell.strip() for cell in row] for row in stack]
    # A merged cell is written once, above the first of its columns.
    spread = [list(itertools.accumulate(row, _own_or_left)) for row in rows]
    joined = {
        pair: [
            f"{group} {below}".strip() if below else above
            for group, above, below in zip(spread[pair[0]], rows[pair[0]], rows[pair[1]], strict=True)
        ]
        for pair in itertools.combinations(range(len(rows)), 2)
    }
    names, counts = list(rows[main]), Counter(rows[main])
    telling = (both for pair, both in joined.items() if main in pair and len(set(both)) == len(both))
    if not any("(column " in name for name in wanted) and (both := next(telling, None)):
        names = [own if own and counts[own] == 1 else pair for own, pair in zip(names, both, strict=True)]
    for both in joined.values():  # A tag stands over its time, value and quality, and means the value.
        if valued := {own: name for name in wanted if (own := spelling(f"{name} value", both))}:
            names = [
                valued.get(pair, pair if spelling(own, valued.values()) else own)
                for own, pair in zip(names, both, strict=True)
            ]
    for name in (name for name in wanted if not spelling(name, names)):
        places = (
            [i for i, cell in enumerate(row) if loosely(cell) == loosely(name)] for row in (*rows, *joined.values())
        )
        if found := next((own for own in places if len(own) == 1 and not spelling(names[own[0]], wanted)), None):
            names[found[0]] = name
    return names
