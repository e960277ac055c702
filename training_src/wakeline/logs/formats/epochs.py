"""Handles counts since 1970 and time zones, for logs and markets alike."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

DAY = 86_400
EPOCH_SECONDS = (6.3e8, 4.1e9)  # 1990 to 2100: narrow enough to tell seconds from their thousandths.


def counts_in_a_second(count: float) -> float | None:
    """Returns how many make a second, for a count since 1970, in seconds down to nanoseconds. None for any other
    number.
    """
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if EPOCH_SECONDS[0] < count / unit < EPOCH_SECONDS[1]), None)


def on_the_clock(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Converts from UTC to what a clock in that zone shows."""
    seconds = np.where((seconds > 0) & (seconds < EPOCH_SECONDS[1]), seconds, np.nan)
    quarters, place = np.unique(np.nan_to_num(seconds) // 900, return_inverse=True)
    offsets = [datetime.fromtimestamp(900 * quarter, ZoneInfo(zone)).utcoffset() for quarter in quarters.tolist()]
    return seconds + np.array([offset.total_seconds() if offset else 0 for offset in offsets])[place]
