"""Recognises dates and times as people write them, and the SQL that reads them as seconds."""

import re
from collections.abc import Sequence
from datetime import datetime

from wakeline.logs.formats.epochs import DAY

# Hours ahead of UTC. Where two places share a name, only the hour between its summer and winter matters.
_ZONE_NAMES = {
    name: hours
    for hours, names in {
        -10: "HST", -9: "AKST", -8: "PST AKDT PT", -7: "MST PDT MT", -6: "CST MDT CT", -5: "EST CDT ET COT PET",
        -4: "AST EDT CLT", -3.5: "NST", -3: "ADT BRT ART CLST", -2.5: "NDT", 0: "Z UTC GMT WET",
        1: "CET MEZ BST WEST WAT",
        2: "CEST MESZ EET SAST CAT", 3: "EEST MSK EAT TRT",
        4: "GST", 5: "PKT", 5.5: "IST", 7: "ICT WIB", 8: "SGT HKT AWST PHT MYT", 9: "JST KST",
        9.5: "ACST", 10: "AEST", 10.5: "ACDT", 11: "AEDT", 12: "NZST", 13: "NZDT",
    }.items()
    for name in names.split()
}  # fmt: skip
_OFFSET, _REGION = "[-+][0-9]{2}:?(?:[0-9]{2})?", "[A-Z][A-Za-z]+(?:/[A-Z][A-Za-z0-9_+-]+){1,2}"
_ZONE = f" ?({_REGION}|{'|'.join(_ZONE_NAMES)}|{_OFFSET})"
_CLOCK, YEAR_OF_NONE = r"(\d\d?:\d\d.*)$", 2001
# Other forms, rewritten to the usual one. Python and DuckDB read these alike.
_REWRITES = [
    (r"^ *([A-Za-z]{3} +(?:[A-Za-z]{3} +\d\d?|\d\d? +[A-Za-z]{3})) +(\d\d?:\d\d.*) (\d{4}) *$", r"\1 \3 \2"),
    (r"^ *(\d{4})年 ?(\d\d?)月 ?(\d\d?)日 ?", r"\1-\2-\3 "),
    (r"(\d\d)(?: at | @ |,)(\d\d?:\d\d)", r"\1 \2"),
    (r"^ *(?:DT#)?(\d{4}-\d\d-\d\d|\d\d/[A-Za-z]{3}/\d{4})[-:](\d\d[:.])", r"\1 \2"),
    (r"(\d ?[ap])[.] ?m[.]", r"\1m"),
    (r"(:\d\d) (?:Uhr|utc)$", r"\1"),
    (r" \(?([ECMP])(?:astern|entral|ountain|acific) ([SD])[a-z]+ Time\)?$", r" \1\2T"),
    (r"(\d|[AP]M) \(?[A-Z][A-Za-z. ]+ Time\)?$", r"\1"),
    (r" \(((?:GMT|UTC)[-+][0-9:]+)\)$", r" \1"),
    (r"([^/])(?:GMT|UTC)([-+])(\d(?::\d\d)?)$", r"\1\2 0\3"),
    (r"([-+]) (0\d(?::\d\d)?)$", r"\1\2"),
    (r"([^/A-Z])[A-Z]{3,4}([-+]\d\d)", r"\1\2"),
    (rf"(:\d[0-9.,]* ?{_OFFSET})(?: ?\[.*\]| \(.*\)| [A-Z][A-Za-z_/]+)$", r"\1"),
    (rf" ?[(\[]({_REGION}|[A-Z]{{3,4}})[)\]]$", r" \1"),
]
_WEEKDAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? +)?"
_WITH_A_YEAR = [
    (rf"^ *{_WEEKDAY}(\d\d?)([-/.])(\d\d?)[.]? +{_CLOCK}", r"\1\2\3\2YEAR \4"),
    (rf"^ *{_WEEKDAY}([A-Za-z]{{3,9}}|\d\d?)([- ]) *(\d\d?|[A-Za-z]{{3,9}}),? +{_CLOCK}", r"\1\2\3\2YEAR \4"),
]
_STAMP = re.compile(
    r"(?P<weekday>[a-z]{3,9},? )??"
    r"(?P<date>\d{8}|(?:\d{1,4}|[a-z]{3,9})[-./ ] ?(?:\d{1,2}|[a-z]{3,9})[-./, ] ?\d{1,4})?"
    r"(?:(?P<glue>[T_ ]|, | - |(?<=\d{8})-(?=\d\d:)|)"
    r"(?P<time>\d{1,2}[-:.]\d\d(?:[-:.]\d\d(?:[.,:]\d+)?)?|\d{6}|\d{4})(?P<half> ?[ap]m(?!e))?"
    rf"(?P<zone>{_ZONE})?)?",
    re.I | re.ASCII,
)
_SECONDS_FROM_1900 = 2_208_988_800  # Where strptime puts a time that has no date.


def _rewrites(year: int = YEAR_OF_NONE) -> list[tuple[str, str]]:
    # The space keeps the year's digits from joining the group's number, and strptime passes over it.
    return _REWRITES + [(form, usual.replace("YEAR", f" {year}")) for form, usual in _WITH_A_YEAR]


def _parts(cell: str) -> re.Match[str] | None:
    cell = " ".join(cell[:100].split())
    if re.fullmatch(r"\d{1,13}[.,]\d+", cell):
        return None
    if ":" in cell:
        for form, usual in _rewrites():
            cell = re.sub(form, usual, cell)
    return _STAMP.fullmatch(" ".join(cell.split()))


def lacks_a_year(cells: Sequence[str]) -> bool:
    return any(re.match(form, cell) for form, _ in _WITH_A_YEAR for cell in cells[:20])


def is_timestamp(cell: str) -> bool:
    match = _parts(cell)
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
    """Returns the time zones as they are written, such as Z or -05:00."""
    matches = map(_parts, cells)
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


def timestamp_sql(cell: str, sample: Sequence[str], declared_order: str | None, local: bool) -> list[str]:
    """Returns one expression, or one for each order that is open: day first, month first, and with a short year, year
    first.
    """
    stamps = [text for text in dict.fromkeys(sample) if is_timestamp(text)]
    shapes = {re.sub(r"\d", "0", text): text for text in stamps}
    matches = [match for text in list(shapes.values())[:200] if (match := _parts(text))]
    # 03.04.2026 is day first wherever it is written so, unless the log shows otherwise.
    dotted = all(re.match(r"\s*\d+\.(0?\d|1[0-2])\.", text) for text in stamps)
    orders = [declared_order] if declared_order else ["dmy", "dmy" if dotted else "mdy"]
    if not declared_order and all(re.fullmatch(r"\d\d\W(\d\d|[a-zA-Z]+)\W\d\d", m["date"] or "") for m in matches):
        orders.append("ymd")

    text = cell
    if any(not shape.isascii() for shape in shapes):
        text = f"regexp_replace({text}, '[\u00a0\u202f]', ' ', 'g')"
    is_leap = any(re.match(r"\s*(0?2\W29|29\W(0?2\b|Feb)|Feb\W29)", stamp) for stamp in stamps)
    examples = [" ".join(example.split()) for example in shapes.values()]
    for form, usual in _rewrites(YEAR_OF_NONE - is_leap):
        if (rewritten := [re.sub(form, usual, example) for example in examples]) != examples:
            text, examples = f"regexp_replace({text}, '{form}', '{usual}')", rewritten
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
        seconds = _in_utc(f"try_strptime({text}, {formats})", zone, set() if local else zones) + late + shift
        # Time since a start may pass 24 hours.
        return (
            f"coalesce({seconds}, CASE WHEN contains({text}, ':') THEN epoch(try_cast({text} AS INTERVAL)) END)"
            if shift
            else seconds
        )

    readings = list(map(under, orders))
    return readings if len(readings) == 3 and len(set(readings)) > 1 else list(dict.fromkeys(readings))


def _in_utc(clock: str, zone: str, zones: set[str]) -> str:
    if not zones:
        return f"epoch({clock})"
    if any("/" in name for name in zones):
        return f"epoch(timezone(nullif({zone}, ''), {clock}))"
    offset = f"-epoch(try_cast('1970-01-01 00:00:00' || {zone} AS TIMESTAMPTZ))"
    if any(name.isalpha() and name != "Z" for name in zones):
        named = " ".join(f"WHEN '{name}' THEN {hours * 3600}" for name, hours in _ZONE_NAMES.items())
        offset = f"CASE {zone} {named} ELSE {offset} END"
    return f"epoch({clock}) - coalesce({offset}, 0)"
