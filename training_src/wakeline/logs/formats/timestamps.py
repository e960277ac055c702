"""Recognises dates and times as people write them, and the SQL that reads them as seconds."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime

from wakeline.logs.formats.epochs import DAY
from wakeline.logs.formats.spelled_dates import parts_of, spelled_sql, zone_of

_OFFSET, _REGION = "[-+][0-9]{2}:?(?:[0-9]{2})?", "[A-Z][A-Za-z]+(?:/[A-Z][A-Za-z0-9_+-]+){1,2}"
_ZONE = f" ?({_REGION}|Z|UTC|GMT|{_OFFSET})"
_MINUTES_AND_SECONDS = r"^ *([0-9]+:[0-9][0-9])[.,]([0-9]+) *$"  # No clock has a fraction of a minute.
# The forms that DuckDB's own strptime reads, at its speed. Any other is left to dateutil.
_STAMP = re.compile(
    r"(?P<weekday>[a-z]{3,9},? )??"
    r"(?P<date>\d{8}|(?![a-z]+\W+[a-z])(?:\d{1,4}|[a-z]{3,9})[-./ ] ?(?:\d{1,2}|[a-z]{3,9})[-./, ] ?\d{1,4})?"
    r"(?:(?P<glue>[T_ ]|, | - |(?<=\d{8})-(?=\d\d:)|(?<=\d{8})|^)"
    r"(?P<time>\d{1,2}[-:.]\d\d(?:[-:.]\d\d(?:[.,:]\d+)?)?|\d{6}|\d{4})(?P<half> ?[ap]m(?!e))?"
    rf"(?P<zone>{_ZONE})?)?",
    re.I | re.ASCII,
)
_SECONDS_FROM_1900 = 2_208_988_800  # Where strptime puts a time that has no date.


def _parts(cell: str) -> re.Match[str] | None:
    cell = " ".join(cell[:100].split())
    return None if re.fullmatch(r"\d{1,13}[.,]\d+", cell) else _STAMP.fullmatch(cell)


def is_timestamp(cell: str) -> bool:
    match = _parts(cell)
    if not match or not (match["date"] or ":" in (match["time"] or "")):
        return ":" in cell and bool(parts_of(cell) or re.match(_MINUTES_AND_SECONDS, cell))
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
    """Returns the time zones as they are written, such as Z or -05:00."""
    plain = {match["zone"] for match in map(_parts, cells) if match and match["zone"]}
    spelled = {parts[1] for cell in cells if not _parts(cell) and (parts := parts_of(cell)) and zone_of(parts[1])}
    return {zone.strip().upper() for zone in plain | spelled}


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
    """Returns a format that is built from fixed codes and the signs that `_STAMP` allows, so it is safe in a query."""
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


def timestamp_sql(
    cell: str, sample: Sequence[str], declared_order: str | None, local: bool, distinct: Callable[[str], list[str]]
) -> list[str]:
    """Returns one expression, or one for each order that is open: day first, month first, and with a short year, year
    first.
    """
    stamps = [text for text in dict.fromkeys(sample) if is_timestamp(text)]
    shapes = {re.sub(r"\d", "0", text): text for text in stamps}
    matches = [match for text in list(shapes.values())[:200] if (match := _parts(text))]
    # 03.04.2026 is day first wherever it is written so, unless the log shows otherwise.
    dotted = all(re.match(r"\s*\d+\.(0?\d|1[0-2])\.", text) for text in stamps)
    orders = [declared_order] if declared_order else ["dmy", "dmy" if dotted else "mdy"]
    if not declared_order and all(
        re.match(r"\s*\d\d\W(\d\d|[a-zA-Z]+)\W\d\d(?![\d:])", text) for text in shapes.values()
    ):
        orders.append("ymd")

    text = cell
    if any(not shape.isascii() for shape in shapes):
        text = f"regexp_replace({text}, '[\u00a0\u202f]', ' ', 'g')"
    if all(re.match(_MINUTES_AND_SECONDS, stamp) for stamp in shapes.values()):
        return [rf"epoch(try_cast(regexp_replace({text}, '{_MINUTES_AND_SECONDS}', '0:\1.\2') AS INTERVAL))"]
    if 2 * len(matches) <= len(shapes) or any(not _parts(stamp) for stamp in stamps[:20]):
        return _open_ones(spelled_sql(text, orders, local, distinct))
    zone, zones = "''", {match["zone"].strip() for match in matches if match["zone"]}
    if zones:
        zone = f"regexp_extract(trim({text}), ':[0-9.,]+( ?[AaPp][Mm])?{_ZONE}$', 2)"
        text = rf"regexp_replace(trim({text}), '(:[0-9.,]+( ?[AaPp][Mm])?){_ZONE}$', '\1')"
    shift = "" if any(match["date"] for match in matches) else f" + {_SECONDS_FROM_1900}"
    matches, late = [match for match in matches if match["date"] or shift], ""
    if not shift and any(re.search("[ T]24:00", stamp) for stamp in stamps):
        late = f" + {DAY} * regexp_matches({text}, '[ T]24:00')::INTEGER"
        text = rf"regexp_replace({text}, '([ T])24:00', '\100:00')"

    def under(order: str) -> str:
        # Two-digit years go first, since %Y would take 26 for the year 26.
        formats = sorted({_format(match, order) for match in matches}, key=lambda code: ("%Y" in code, code))
        clock = f"try_strptime({text}, {formats})"
        if len(orders) > 1 and len(formats) == 1 and re.match(r"(%d[-./]%m|%m[-./]%d)", formats[0]):
            clock = f"CASE WHEN {_may_have_its_month(text, formats[0].startswith('%m'))} THEN {clock} END"
        seconds = _in_utc(clock, zone, set() if local else zones) + late + shift
        # Time since a start may pass 24 hours.
        return (
            f"coalesce({seconds}, CASE WHEN contains({text}, ':') THEN epoch(try_cast({text} AS INTERVAL)) END)"
            if shift
            else seconds
        )

    return _open_ones(list(map(under, orders)))


def _may_have_its_month(text: str, is_first: bool) -> str:
    """Returns a quick test, since a reading that fails takes ten times as long, and under the wrong order most do."""
    is_a_day = " OR ".join(f"{text} BETWEEN '{low}' AND '{low // 10}:'" for low in (13, 20, 30))
    return (
        f"NOT ({is_a_day})"
        if is_first
        else f"{is_a_day} OR NOT regexp_matches({text}, '^[0-9]+[-./](1[3-9]|[23][0-9])')"
    )


def _open_ones(readings: list[str]) -> list[str]:
    return readings if len(readings) == 3 and len(set(readings)) > 1 else list(dict.fromkeys(readings))


def _in_utc(clock: str, zone: str, zones: set[str]) -> str:
    if not zones:
        return f"epoch({clock})"
    if any("/" in name for name in zones):
        return f"epoch(timezone(nullif({zone}, ''), {clock}))"
    offset = f"-epoch(try_cast('1970-01-01 00:00:00' || {zone} AS TIMESTAMPTZ))"
    return f"epoch({clock}) - coalesce({offset}, 0)"
