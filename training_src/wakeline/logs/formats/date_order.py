"""Finds whether dates such as 03/04/2026 have the day first, settled over all the files."""

from collections.abc import Sequence

import numpy as np

from wakeline.logs.formats.table import Cells, Column, Kind
from wakeline_core.errors import Refusal, quoted


def settle_dates(names: Sequence[str], parts: Sequence[Cells]) -> None:
    """A file whose own dates do not show the order of day and month follows the others, if they agree."""
    _settle_years(parts)
    open_: list[tuple[str, Cells, Column]] = []
    shown: set[int] = set()
    for name, part in zip(names, parts, strict=True):
        for column, both in part.arrays.items():
            if column.kind not in (Kind.TIME, Kind.CLOCK) or both.shape[1] == 1:
                continue
            failed = np.isnan(both)
            fits = [order for order in (0, 1) if (failed[:, 1 - order] & ~failed[:, order]).any()]
            if len(fits) == 2:
                raise _open_dates(name, part, column, "holds dates with the day first and with the month first")
            shown.update(fits)
            if fits or np.array_equal(both[:, 0], both[:, 1], equal_nan=True):
                part.arrays[column] = both[:, fits or [0]]
            else:
                open_.append((name, part, column))
    for name, part, column in open_:
        if len(shown) != 1:
            raise _open_dates(name, part, column, "holds dates such as 03/04/2026, which read both ways")
        part.arrays[column] = part.arrays[column][:, list(shown)]


def _settle_years(parts: Sequence[Cells]) -> None:
    """26/03/14 has the year first if more rows read so, or if only so they lie close together."""
    short = [(p, c) for p in parts for c, own in p.arrays.items() if c.kind is not Kind.NUMBER and own.shape[1] == 3]
    if not short:
        return
    readings = np.concatenate([part.arrays[column] for part, column in short])
    failed = np.isnan(readings).sum(axis=0)
    spans = np.where(failed == failed.min(), np.fmax.reduce(readings) - np.fmin.reduce(readings), np.inf)
    for part, column in short:
        part.arrays[column] = part.arrays[column][:, [2] if 5 * spans[2] < spans[:2].min() else [0, 1]]


def _open_dates(file: str, part: Cells, column: Column, problem: str) -> Refusal:
    first = np.flatnonzero(np.not_equal(*part.arrays[column].T))[0]
    return Refusal(
        f"{file}, from row {part.line[first]}: {quoted(column.name)} {problem}. The order of day and month is "
        'ambiguous. Set [logs] date_order to "dmy" or "mdy".'
    )
