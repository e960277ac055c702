"""A memory of signals that is sharp for the recent past and blurs with age, so that a few taps reach far back.

The first tap is the present. At each step every other moves towards the one before it by its rate: with a rate of 1 it
is a plain delay, and with less, a lag as well. A line is [..., taps * signals], one tap after another.
"""

from typing import Any

import numpy as np
import torch
from scipy.signal import lfilter


def tap_rates(sharp: int, reach: int, growth: float) -> np.ndarray:
    """`sharp` plain delays, and then ever longer ones until the line is `reach` steps long."""
    widths = [1.0] * sharp
    while sum(widths) < reach:
        widths.append(growth * (widths[-1] if widths else 1))
    return 1 / np.array([1.0, *widths])


def advanced(line: Any, signals: Any, rates: Any) -> Any:
    """`rates` has one entry for each element of the line."""
    width = signals.shape[-1]
    if line.shape[-1] == width:
        return signals
    return torch.lerp(line, torch.cat([signals, line[..., :-width]], dim=-1), rates)


def along_log(signals: np.ndarray, follows: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """[rows, signals] to the line after each row. Where a row follows no other, the line is filled with that row."""
    rows = np.arange(len(signals))
    start = np.maximum.accumulate(np.where(follows, 0, rows))
    taps, before = [signals], np.maximum(rows - 1, start)
    for rate in rates[1:]:
        tap = taps[-1][before]
        if rate < 1:
            tap = lfilter([rate], [1, rate - 1], tap, axis=0)
            tap += (signals - tap)[start] * ((1 - rate) ** (rows - start))[:, None]
        taps.append(tap)
    return np.concatenate(taps, axis=1)


def in_differences(line: Any, signals: int) -> Any:
    """The present, and then each tap less the one after it. Neighbouring taps are nearly alike; these are not."""
    if line.shape[-1] == signals:
        return line
    join = np.concatenate if isinstance(line, np.ndarray) else torch.cat
    return join([line[..., :signals], line[..., :-signals] - line[..., signals:]], -1)
