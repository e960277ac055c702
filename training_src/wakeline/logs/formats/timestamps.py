"""Dates and times as people write them, and the SQL that reads them as seconds."""

import re
from collections.abc import Sequence
from datetime import datetime

_ZONE = r" ?(Z|UTC|GMT|[-+][0-9]{2}:?([0-9]{2})?)"
_STAMP = re.compile(
    r"(?P<weekday>[a-z]{3,9},? )??"
    r"(?P<date>\d{8}|(?:\d{1,4}|[a-z]{3,9})[-./ ] ?(?:\d{1,2}|[a-z]{3,9})[-./, ] ?\d{1,4})?"
    r"(?:(?P<glue>[T_ ]|, | - |(?<=\d{8})-(?=\d\d:)|)"
    r"(?P<time>\d{1,2}[-:.]\d\d(?:[-:.]\d\d(?:[.,:]\d+)?)?|\d{6}|\d{4})(?P<half> ?[ap]m)?"
    rf"(?P<zone>{_ZONE})?)?",
    re.I | re.ASCII,
)
_SECONDS_FROM_1900 = 2_208_988_800  # Where strptime puts a time that has no date.


def is_timestamp(cell: str) -> bool:
    match = _STAMP.fullmatch(" ".join(cell.split()))
    if not match or not (match["date"] or ":" in (match["time"] or "")):
        return False
    if not cell.strip().isdigit():
        return True
    try:
        return 1970 <= datetime.strptime(cell.strip().ljust(14, "0"), "%Y%m%d%H%M%S").year < 2100
    except ValueError:
        return False


def holds_timestamps(cells: Sequence[str]) -> bool:
    """A count such as 20260304 is a date only if nearly all its fellows are."""
    filled = [cell for cell in cells if cell.strip()]
    share = 0.95 if all(cell.strip().isdigit() for cell in filled) else 0.5
    return sum(map(is_timestamp, filled)) > share * len(filled)


def is_time_of_day(cells: Sequence[str]) -> bool:
    return (
        bool(cells) and all(re.match(r"\s*(\d{1,2}:\d\d|$)", cell) for cell in cells[:20]) and holds_timestamps(cells)
    )


def zones_in(cells: Sequence[str]) -> set[str]:
    """As they are written, such as Z or -05:00."""
    matches = (_STAMP.fullmatch(" ".join(cell.split())) for cell in cells)
    return {match["zone"].strip().upper() for match in matches if match and match["zone"]}


def _date_format(date: str, order: str) -> str:
    if date.isdigit():
        return "%Y%m%d"
    first, glue, second, other_glue, third = re.split(r"([-./, ]+)", date)
    if len(first) == 4 and first.isdigit():
        order = "ymd"
    elif first.isalpha():
        order = "mdy"
    elif second.isalpha() and order != "ymd":
        order = "dmy"
    codes = [
        {"d": "%d", "m": "%m", "y": "%Y" if len(text) == 4 else "%y"}[part]
        if text.isdigit()
        else ("%b" if len(text) == 3 else "%B")
        for part, text in zip(order, (first, second, third), strict=True)
    ]
    return codes[0] + glue + codes[1] + other_glue + codes[2]


def _format(match: re.Match[str], order: str) -> str:
    """Built from fixed codes and the signs that `_STAMP` allows, so it is safe in a query."""
    weekday = re.sub(r"\w+", lambda day: "%a" if len(day[0]) == 3 else "%A", match["weekday"] or "")
    date = weekday + (_date_format(match["date"], order) if match["date"] else "")
    if not match["time"]:
        return date
    codes = iter(["%I" if match["half"] else "%H", "%M", "%S", "%n"])
    time = (
        re.sub(r"\d+", lambda _: next(codes), match["time"])
        if not match["time"].isdigit()
        else "%H%M%S"[: len(match["time"])]
    )
    half = re.sub(r"\w+", "%p", match["half"] or "")
    return date + match["glue"] + time + half


def timestamp_sql(cell: str, sample: Sequence[str], declared_order: str | None, local: bool) -> list[str]:
    """One expression, or two where the order of day and month is open: day first, then month first."""
    shapes = {re.sub(r"\d", "0", text): text for text in sample if is_timestamp(text)}
    matches = [match for text in list(shapes.values())[:100] if (match := _STAMP.fullmatch(" ".join(text.split())))]
    # 03.04.2026 is day first wherever it is written so, unless the log shows otherwise.
    dotted = all(re.match(r"\s*\d+\.(0?\d|1[0-2])\.", text) for text in sample if is_timestamp(text))
    orders = [declared_order] if declared_order else ["dmy"] if dotted else ["dmy", "mdy"]

    text, offset = cell, "0"
    if any(match["zone"] for match in matches):
        text = f"trim({cell})"
        zone = f"regexp_extract({text}, ':[0-9.,]+( ?[AaPp][Mm])?{_ZONE}$', 2)"
        offset = "0" if local else f"coalesce(-epoch(try_cast('1970-01-01 00:00:00' || {zone} AS TIMESTAMPTZ)), 0)"
        text = rf"regexp_replace({text}, '(:[0-9.,]+( ?[AaPp][Mm])?){_ZONE}$', '\1')"
    if any(not shape.isascii() for shape in shapes):
        text = f"regexp_replace({text}, '[\u00a0\u202f]', ' ', 'g')"
    shift = "" if any(match["date"] for match in matches) else f" + {_SECONDS_FROM_1900}"
    matches = [match for match in matches if match["date"] or shift]

    def under(order: str) -> str:
        # Two-digit years go first, since %Y would take 26 for the year 26.
        formats = sorted({_format(match, order) for match in matches}, key=lambda code: ("%Y" in code, code))
        seconds = f"epoch(try_strptime({text}, {formats})) - {offset}{shift}"
        # Time since a start may pass 24 hours.
        return (
            f"coalesce({seconds}, CASE WHEN contains({text}, ':') THEN epoch(try_cast({text} AS INTERVAL)) END)"
            if shift
            else seconds
        )

    return list(dict.fromkeys(map(under, orders)))
