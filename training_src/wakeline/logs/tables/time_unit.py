"""Turns a column of numbers that count time into seconds, where its unit is declared or is a spreadsheet's."""

import numpy as np

from wakeline.logs.formats.epochs import DAY
from wakeline_core.job.logs import LogsSpec, seconds

SPREADSHEET_DAYS = (32_874, 73_051)  # 1990 to 2100, counted from the end of 1899.
DAYS_UNTIL_1970 = 25_569
DURATIONS = ("period", "max_gap", "hold", "episode_period")


def is_spreadsheet_date(times: np.ndarray) -> bool:
    """Seconds since midnight are as large. But a step in days is a round number only in seconds."""
    steps = np.abs(np.diff(times := times[:5000][~np.isnan(times[:5000])]))
    if not steps.any() or not SPREADSHEET_DAYS[0] < times.min() <= times.max() < SPREADSHEET_DAYS[1]:
        return False
    usual = steps[np.abs(steps / np.median(steps[steps > 0]) - 1) < 0.5].mean()

    def is_round(step: float) -> bool:
        return bool(abs(float(f"{step:.2g}") / step - 1) < 2e-3)

    return bool(usual < 0.5 and is_round(usual * DAY) and not is_round(usual))


def in_seconds(times: list[np.ndarray], spec: LogsSpec) -> LogsSpec:
    """Changes the times in place. The spec that it returns has its durations in seconds too."""
    is_dated = spec.time_unit in (None, "d") and is_spreadsheet_date(times[0])
    if not (unit := "d" if is_dated else spec.time_unit):
        return spec
    size = seconds(unit)
    for own in times:
        own[:] = ((own - DAYS_UNTIL_1970) * size).round(2) if is_dated else own * size
    counted = {key: own * size for key in DURATIONS if isinstance(own := getattr(spec, key), int | float)}
    return spec.model_copy(update=counted | {"time_unit": unit})
