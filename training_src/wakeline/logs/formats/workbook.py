"""Reads an Excel workbook, one sheet at a time, as CSV."""

import csv
import warnings
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from pathlib import Path

from wakeline.logs.formats.sources import LogFile
from wakeline.logs.formats.table import require_few_enough_columns
from wakeline_core.errors import Refusal, WakelineError


def sheets(file: LogFile, scratch: Path) -> Iterator[LogFile]:
    """Each is readable until the next. Formulas give the values that were last saved."""
    import openpyxl

    try:
        with file.path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            for sheet in book.worksheets:
                name = f"{file.name}, sheet {sheet.title}"
                sheet.reset_dimensions()
                with scratch.open("w", encoding="utf-8", newline="") as out:
                    rows = [_trimmed(row, name) for row in sheet.iter_rows(values_only=True)]
                    width = max(map(len, rows), default=0)
                    csv.writer(out).writerows(row + [""] * (width - len(row)) if row else row for row in rows)
                if width:
                    yield LogFile(scratch, name)
    except WakelineError:
        raise
    except Exception as error:  # openpyxl's errors share no narrower base class.
        raise Refusal(f"Cannot read the workbook {file.name}: {str(error)[:200]}. Save it again, or as CSV.") from None


def _trimmed(row: tuple[object, ...], name: str) -> list[str]:
    cells = [_text(value) for value in row]
    while cells and not cells[-1]:
        cells.pop()
    require_few_enough_columns(len(cells), name)
    return cells


def _text(value: object) -> str:
    match value:
        case None:
            return ""
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case datetime() | time():
            return value.isoformat()
        case timedelta():
            return _text(value.total_seconds())
        case float() if repr(value)[-4:-3] == ".":
            return f"{value!r}0"  # 1.2340 cannot be taken for a thousand and more.
    return " ".join(str(value).split())
