"""Reads Lean's minute files: one symbol-day each, with the symbol and the date only in the name."""

import re
from datetime import UTC, datetime

import numpy as np

from wakeline.logs.formats.sources import LogFile
from wakeline.logs.formats.table import is_bad
from wakeline_core.errors import Refusal

NAME = re.compile(r"(?P<date>\d{8})_(?P<symbol>[^/_]+)_minute_(?P<kind>trade|quote)\.csv$")
SESSION = ("09:30-16:00",)
_COLUMNS = ("time", "open", "high", "low", "close", "volume")
_PRICE_UNIT = 10_000  # Of equities, whose prices are whole numbers.


def bars(file: LogFile, named: re.Match[str]) -> dict[str, np.ndarray]:
    try:
        midnight = datetime.strptime(named["date"], "%Y%m%d").replace(tzinfo=UTC).timestamp()
        table = np.loadtxt(file.path, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise Refusal(f"{file.name} is not as Lean writes it: {str(error).split(';')[0]} Copy it again.") from None
    if table.shape[1] != len(_COLUMNS):
        raise Refusal(f"{file.name} has {table.shape[1]} columns, and Lean's trade bars have 6. Copy it again.")
    table[is_bad(table)] = np.nan
    table[:, 0] = np.where((table[:, 0] >= 0) & (table[:, 0] < 86_400_000), midnight + table[:, 0] / 1000, np.nan)
    if not (table[:, 1:5] % 1 > 0).any():
        table[:, 1:5] /= _PRICE_UNIT
    return dict(zip(_COLUMNS, table.T, strict=True))
