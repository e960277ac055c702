"""Reads lines in which each value stands behind its name, as a printer's or an Arduino's do.

In `Stats 5.0: bed: target=55 temp=54.8`, the columns are `Stats`, `bed target` and `bed temp`.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence

_NUMBER = r"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d+)?"
_NAME = r"[^\W\d][\w./\[\]@-]{0,80}+|@"
_STAMP = re.compile(r"^\W{0,2}((?:\d[-\d/.]{5,10}[ T])?\d\d?:\d\d:\d\d(?:[.,]\d+)?Z?|\d++\.?\d*+(?=[\s,;:\]]))")
_ITEM = re.compile(
    rf"(?<![\w.])(?P<name>{_NAME})(?:\s*[=:]\s*(?P<value>{_NUMBER}|nan\b)|=(?P<word>\w+)| (?P<lead>{_NUMBER}):|:)"
)
_NAMES_A_NUMBER = re.compile(r"(?:[^\W\d]|\])\d{0,3} ?[=:] {0,8}[-+]?\.?\d")
LONGEST_LINE = 4096  # Characters that are looked at.
LEAST_SHARE = 0.2  # Of the lines, that hold values; and of those, that hold one name. The rest are other messages.


def _values_in(line: str) -> dict[str, str]:
    stamp, group = _STAMP.match(line), ""
    values = {"time": stamp[1]} if stamp else {}
    for item in _ITEM.finditer(line, stamp.end() if stamp else 0):
        if value := item["value"] or item["word"] or item["lead"]:
            values[group + item["name"]] = value
        else:
            group = f"{item['name']} "
    return values if len(values) > 1 else {}


def labelled(lines: Sequence[str]) -> tuple[str, Callable[[str], str]] | None:
    """Returns a header, and what turns whole lines into rows with tabs, if the first `lines` are of this kind."""
    filled = [line[:LONGEST_LINE] for line in lines if line.strip()]
    named = [line for line in filled if len(_NAMES_A_NUMBER.findall(_STAMP.sub("", line, 1))) > 1]
    if len(named) < max(2, LEAST_SHARE * len(filled)):
        return None
    # In a table, such pairs are a note in one of its cells, or a preamble.
    cells = [line for line in filled if re.search(rf"[,;\t|]\s*{_NUMBER}\s*([,;\t|]|$)", line)]
    if len(cells) > LEAST_SHARE * len(filled):
        return None
    counts = Counter(name for line in named for name in _values_in(line))
    names = [name for name, count in counts.items() if count > LEAST_SHARE * len(named)]

    def row(line: str) -> str:
        values = _values_in(line[:LONGEST_LINE])
        cells = [values.get(name, "") for name in names]
        return "\t".join(cells) if sum(map(bool, cells)) > 1 else ""

    return ("\t".join(names), lambda chunk: "".join(f"{row(x)}\n" for x in chunk[:-1].split("\n"))) if names else None
