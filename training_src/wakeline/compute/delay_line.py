"""Holds a memory of signals that is sharp for the recent past and blurs with age, so that a few taps reach far back.

The first tap is the present. At each step every other moves towards the one before it by its rate: with a rate of 1 it
is a plain delay, and with less, a lag as well. A line is [..., taps * signals], one tap after another.
"""

from typing import Any

import numpy as np
import torch

from wakeline.compute.lag import first_order_lag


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
    starts = np.flatnonzero(~follows | (np.arange(len(follows)) == 0))
    lengths = np.diff(starts, append=len(follows))
    position = np.arange(len(follows)) - starts.repeat(lengths)
    taps = np.empty((len(rates), *signals.T.shape))  # Each signal's rows lie together, as the filter wants them.
    taps[0] = signals.T
    first = taps[0][:, starts]
    for earlier, tap, rate in zip(taps, taps[1:], rates[1:], strict=False):
        tap[:, 1:] = earlier[:, :-1]
        tap[:, starts] = first
        if rate < 1:
            tap[:] = first_order_lag(tap, rate)
            fading = np.exp(np.maximum(np.log1p(-rate) * np.arange(lengths.max(initial=0)), -50))
            tap += (first - tap[:, starts]).repeat(lengths, axis=1) * fading[position]
    return taps.reshape(len(rates) * signals.shape[1], len(follows)).T


def in_differences(line: Any, signals: int) -> Any:
    """Returns the present, and then each tap less the one after it.

    Neighbouring taps are nearly alike; these are not.
    """
    if line.shape[-1] == signals:
        return line
    join = np.concatenate if isinstance(line, np.ndarray) else torch.cat
    return join([line[..., :signals], line[..., :-signals] - line[..., signals:]], -1)
