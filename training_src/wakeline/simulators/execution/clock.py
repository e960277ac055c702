"""Goes from a file's columns of dates and times to seconds on the exchange's clock."""

import re
from collections.abc import Mapping

import numpy as np

from wakeline.logs.findings import Findings
from wakeline.logs.formats.epochs import DAY, EPOCH_SECONDS, counts_in_a_second, on_the_clock
from wakeline.logs.formats.sql_table import SqlTable
from wakeline.logs.formats.table import Column, Kind
from wakeline.logs.formats.timestamps import holds_timestamps, is_time_of_day, zones_in
from wakeline_core.errors import Refusal, quoted

PARTS = ("date", "time", "end")


class Clock:
    def __init__(self, time_zone: str | None, findings: Findings) -> None:
        self._time_zone, self._findings = time_zone, findings

    def column(self, table: SqlTable, name: str) -> Column:
        """Returns how to read the column: as a count, as a time in UTC, or as it is written."""
        table.types.pop(name, None)  # As text, 20260304 is seen to be a date.
        sample = table.sample()[name]
        if not holds_timestamps(sample) and not is_time_of_day(sample):
            return Column(name, Kind.NUMBER)
        zones = zones_in(sample)
        in_utc = zones and (self._time_zone or not re.search("[1-9]", "".join(zones)))
        return Column(name, Kind.TIME if in_utc else Kind.CLOCK)

    def moments(
        self, file: str, columns: Mapping[str, Column], arrays: Mapping[Column, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Returns `time`; `date`, which is that time's unless it has a column of its own; and `end`, or infinity."""
        moments: dict[str, np.ndarray] = {}
        for part in filter(columns.__contains__, PARTS):
            column = columns[part]
            seconds, in_utc = arrays[column][:, 0], column.kind is not Kind.CLOCK
            if column.kind is Kind.NUMBER and moments and (packed := _from_digits(seconds)) is not None:
                seconds, in_utc = packed, False
            elif column.kind is Kind.NUMBER:
                seconds = _since_1970(seconds, f"{file}: {quoted(column.name)}")
            if np.isfinite(seconds).any() and not (seconds >= 2 * DAY).any():  # A time of day, perhaps less an offset.
                if not moments:
                    raise Refusal(f"{file}: {quoted(column.name)} has no dates. Add a date column.")
                seconds = seconds + next(iter(moments.values())) // DAY * DAY
            moments[part] = self._local(seconds, file) if in_utc else seconds.copy()
        first = next(iter(moments.values()))
        return {"date": first, "time": first.copy(), "end": np.full(len(first), np.inf)} | moments

    def _local(self, seconds: np.ndarray, file: str) -> np.ndarray:
        if not (seconds % DAY > 0).any():  # Dates alone are the same in every zone.
            return seconds.copy()
        if not self._time_zone:
            if not any(finding.kind == "times_in_utc" for finding in self._findings.entries):
                message = (
                    f"The times in {file} are in UTC, in which a session can shift with summer time or cross "
                    'midnight. Set [simulator.arguments] time_zone to the exchange\'s, as in "America/New_York".'
                )
                self._findings.warning("times_in_utc", message)
            return seconds.copy()
        return on_the_clock(seconds, self._time_zone)


def _from_digits(numbers: np.ndarray) -> np.ndarray | None:
    """Reads times of day written as 93000 or 930, if all are."""
    digits = np.where(np.isfinite(numbers), numbers, np.nan)
    digits *= 1 if (digits >= 2400).any() else 100
    hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
    if ((hours < 0) | (hours > 23) | (minutes > 59) | (seconds > 59) | (digits % 1 > 0)).any():
        return None
    return 3600 * hours + 60 * minutes + seconds


def _since_1970(counts: np.ndarray, origin: str) -> np.ndarray:
    usual = np.median(np.nan_to_num(counts)) if len(counts) else 1e9
    unit = counts_in_a_second(usual)
    if not unit:
        raise Refusal(
            f"{origin} holds no dates or times that can be read. Write them as in 2026-03-04 09:30, or as the time "
            "since 1970."
        )
    return np.where((counts > 0) & (counts / unit < EPOCH_SECONDS[1]), np.round(counts / unit, 3), np.nan)
