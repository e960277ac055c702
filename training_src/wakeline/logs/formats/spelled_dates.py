"""Reads timestamps in any spelling. The clock is cut out, and dateutil parses what is left once for each day."""

import functools
import re
import warnings
import zoneinfo
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from dateutil import parser

from wakeline.logs.formats.numerals import list_sql

YEAR_OF_NONE = 2001
# What stands before the clock, the clock, its half of the day, and what follows. Python and DuckDB read it alike.
_PARTS = (
    r"^(.*?(?:^|[^0-9]))([0-9][0-9]?:[0-9][0-9](?::[0-9][0-9](?:[.,:][0-9]+)?)?)(?: ?([AaPp])[.]? ?[Mm]\b[.]?)?(.*)$"
)
_YEAR_AND_COLON = r"([0-9]{4}):([0-9][0-9]:[0-9][0-9]:)"  # As in a web server's log, where the hour has to be freed.
_WORDS = parser.parserinfo()
_OFFSET = re.compile(r"([-+])(\d\d?):?(\d\d)?\b")
_REGION = re.compile(r"[A-Z][A-Za-z]+(/[A-Z][\w+-]+){1,2}")
_regions = functools.cache(zoneinfo.available_timezones)  # Each call of it walks the zone files.


@functools.cache
def _abbreviations() -> dict[str, timedelta | None]:
    """Where two places share a name, only the hour between its summer and its winter matters."""
    zones = sorted(_regions(), key=lambda name: (not name.startswith(("US/", "Europe/L")), name))
    moments = (datetime(2024, month, 15, tzinfo=zoneinfo.ZoneInfo(zone)) for zone in zones[::-1] for month in (1, 7))
    found = {str(moment.tzname()): moment.utcoffset() for moment in moments}
    return found | {"MEZ": found.get("CET"), "MESZ": found.get("CEST")}


def zone_of(text: str) -> tzinfo | None:
    """Returns the zone that the text after a clock names: by an offset, a region, an abbreviation, or its initials."""
    if offset := _OFFSET.search(text):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]) % 24, minutes=int(offset[3] or 0)))
    if (region := _REGION.search(text)) and region[0] in _regions():
        return zoneinfo.ZoneInfo(region[0])
    words = re.findall("[A-Za-z]+", text)
    name = "".join(word[0] for word in words) if len(words) > 2 else "".join(words).upper()
    ahead = _abbreviations().get(name) if name not in ("", "Z", "UTC") else None
    return None if ahead is None else timezone(ahead)


@functools.lru_cache(4096)
def _day(before: str, after: str, order: str, year: int) -> datetime | None:
    late_year = re.search(r"(?<![-+:\d])\b\d{4} *$", after)
    text = re.sub(r"[^\w\s./-]|[^\x00-\x7f]", " ", f"{before} {late_year[0] if late_year else ''}")
    parts = [part for part in re.findall(r"\d+|[A-Za-z]{3,}", text) if _WORDS.weekday(part) is None]
    if not re.search(r"\d", before) or len(parts) < 2:
        return None
    text = f"{'/'.join(parts)}/{year}" if len(parts) == 2 else text
    is_year_first = order == "ymd" or bool(re.match(r"\D*\d{4}", text))
    try:
        with warnings.catch_warnings(action="ignore"):
            options = {"dayfirst": order == "dmy" and not is_year_first, "yearfirst": is_year_first}
            day, skipped = parser.parse(
                text.strip(" .-T_"), default=datetime(year, 1, 1), fuzzy_with_tokens=True, **options
            )
    except (ValueError, OverflowError):
        return None
    # dateutil swaps a day and a month that do not fit, and passes over any word.
    numbers = re.fullmatch(r"\D{0,4}(\d\d?)\W+(\d\d?)\b.*", text)
    is_swapped = numbers and not is_year_first and day.day != int(numbers[1 + (order == "mdy")])
    return None if is_swapped or re.search("[A-Za-z]{3}", "".join(skipped)) else day


def parts_of(cell: str) -> tuple[str, str] | None:
    """Returns what stands before and after the clock, if the cell is a date with a time."""
    match = re.match(_PARTS, re.sub(_YEAR_AND_COLON, r"\1 \2", cell.strip()[:100]))
    is_dated = match and any(_day(match[1], match[4], order, YEAR_OF_NONE - 1) for order in ("dmy", "mdy"))
    return (match[1], match[4]) if match and is_dated else None


def lacks_a_year(cells: Sequence[str]) -> bool:
    if not (parts := next(filter(None, map(parts_of, cells[:20])), None)):
        return False
    return any(_day(*parts, order, 2000) != _day(*parts, order, 2004) for order in ("dmy", "mdy"))


def spelled_sql(cell: str, orders: Sequence[str], local: bool, distinct: Callable[[str], list[str]]) -> list[str]:
    """Returns the SQL for the seconds under each order. `distinct` gives the values that an expression takes."""
    text = rf"regexp_replace(trim({cell}), '{_YEAR_AND_COLON}', '\1 \2')"
    before, clock, half, after = (f"regexp_extract({text}, '{_PARTS}', {group})" for group in range(1, 5))
    keys = distinct(key := f"{before} || chr(1) || {after}")
    days = [own.split("\x01")[:2] for own in keys if "\x01" in own]
    place = (
        f"enum_code(try_cast({key} AS ENUM({list_sql(map(chr(1).join, days)).removesuffix('::VARCHAR[]')[1:-1]}))) + 1"
    )
    seconds = rf"epoch(try_cast(regexp_replace({clock}, '^(.*:.*:..)[,:]', '\1.') AS INTERVAL))"
    seconds = (
        f"CASE lower({half}) WHEN '' THEN {seconds} ELSE {seconds} % 43200 + 43200 * (lower({half}) = 'p')::INTEGER END"
    )
    is_leap = any(_day(*own, x, 2000) and not _day(*own, x, YEAR_OF_NONE) for own in days for x in orders)
    zones = [None if local else zone_of(own) for _, own in days]

    def under(order: str) -> str:
        found = (_day(*own, order, YEAR_OF_NONE - is_leap) for own in days)
        starts = [
            day.replace(tzinfo=zone if isinstance(zone, timezone) else UTC).timestamp() if day else "NULL"
            for day, zone in zip(found, zones, strict=True)
        ]
        moment = f"([{', '.join(map(str, starts))}]::DOUBLE[])[{place}] + {seconds}"
        regions = {zone.key for zone in zones if isinstance(zone, zoneinfo.ZoneInfo)}
        return f"epoch(timezone('{min(regions)}', make_timestamp((({moment}) * 1e6)::BIGINT)))" if regions else moment

    return list(map(under, orders)) if days else ["NULL"]
