"""Holds a memory of signals that is sharp for the recent past and blurs with age, so that a few taps reach far back.

The first tap is the present. At each step every other moves towards the one before it by its rate: with a rate of 1 it
is a plain delay, and with less, a lag as well. A line is [..., taps * signals], one tap after another.
"""

from typing import Any

import numpy as np
import torch

from wakeline.compute.native.loops import Statement
from wakeline.compute.native.recurrence import run_down_rows

# A row's taps are a step on from the row before's, or else stay as they were filled.
_ADVANCE = Statement("lerp", 1, (1, 2, 3), is_stored=False), Statement("where", 0, (4, 1, 0))


def tap_rates(sharp: int, reach: int, growth: float) -> np.ndarray:
    """Returns the rates of `sharp` plain delays, and then ever longer ones until the line is `reach` steps long."""
    widths = [1.0] * sharp
    while sum(widths) < reach:
        widths.append(growth * (widths[-1] if widths else 1))
    return 1 / np.array([1.0, *widths])


def advanced(line: Any, signals: Any, rates: Any) -> Any:
    """`rates` has one entry for each element of the line."""
    width = int(signals.shape[-1])
    if line.shape[-1] == width:
        return signals
    return torch.lerp(line, torch.cat([signals, line[..., :-width]], dim=-1), rates)


def along_log(signals: np.ndarray, follows: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Maps a log's signals [rows, signals] to the line after each row, [rows, taps * signals]. Where a row follows no
    other, the line is filled with that row.
    """
    width, goes_on = signals.shape[1], follows & (np.arange(len(follows)) > 0)
    line = np.empty((len(follows), len(rates) * width))
    line[:, :width], line[~goes_on] = signals, np.tile(signals[~goes_on], len(rates))
    if len(rates) > 1 and len(line) > 1:
        shares = np.repeat(rates[1:], width).astype(float)[None]
        run_down_rows(_ADVANCE, line[1:, width:], line[:-1, width:], line[:-1, :-width], shares, goes_on[1:, None])
    return line


def in_differences(line: Any, signals: int) -> Any:
    """Returns the present, and then each tap less the one after it.

    Neighbouring taps are nearly alike; these are not.
    """
    if line.shape[-1] == signals:
        return line
    if isinstance(line, torch.Tensor):
        return torch.cat([line[..., :signals], line[..., :-signals] - line[..., signals:]], -1)
    # NumPy is slow along short rows, so all are taken as one, and each row's start is mended.
    flat, differences = line.ravel(), np.empty(line.shape, line.dtype)
    np.subtract(flat[:-signals], flat[signals:], out=differences.ravel()[signals:])
    differences[..., :signals] = line[..., :signals]
    return differences
