"""Holds the usual responses of a process, a dead time and up to two lags, as weights on the taps of a delay line."""

import functools
from typing import NamedTuple

import numpy as np

from wakeline.compute.delay_line import along_log, tap_rates
from wakeline.compute.lag import first_order_lag

_LAGS = (0, 0.7, 1.4, 2.5, 4, 6.5, 10, 16, 26, 42, 70)  # Steps. A shape is bent to lie between them.
_GROWTH = 1.3  # Of the taps, fine enough to hold any of these shapes.
MOST_SHARP_TAPS = 32  # A longer dead time is blurred.


class Shape(NamedTuple):
    """Holds a dead time and two lags, in steps."""

    dead_time: int
    lag: float
    second_lag: float

    @property
    def length(self) -> float:
        return self.dead_time + 4 * (self.lag + self.second_lag) + 2


@functools.lru_cache(8)
def catalogue(longest: int) -> tuple[list[Shape], np.ndarray, np.ndarray]:
    """Returns the shapes that fit within so many steps, a line for them, and their weights on it."""
    dead_times = np.unique(np.round([*range(12), *12 * 1.1 ** np.arange(28)])).astype(int).tolist()
    shapes = (Shape(dead, lag, share * lag) for dead in dead_times for lag in _LAGS for share in (0, 0.4, 1))
    fitting = [shape for shape in dict.fromkeys(shapes) if shape.length <= max(longest, 2)]
    return fitting, (rates := line_for(fitting)), on_line(fitting, rates)


def line_for(shapes: list[Shape]) -> np.ndarray:
    """Returns the rates of a line that can hold them all."""
    sharp = min(MOST_SHARP_TAPS, max(shape.dead_time for shape in shapes) + 2)
    return tap_rates(sharp, int(max(shape.length for shape in shapes)), _GROWTH)


def on_line(shapes: list[Shape], rates: np.ndarray) -> np.ndarray:
    """Returns [shapes, taps, 3]: each shape's weights, and two ways to bend it, which to first order stand for a
    fraction of a step in its dead time, a lead, and a change in its lags.
    """
    steps = int(3 * np.sum(1 / rates)) + 10
    pulse = (np.arange(steps + 1) == 1).astype(float)
    taps = np.cumsum(along_log(pulse[:, None], np.arange(steps + 1) > 0, rates)[1:], axis=0)
    responses = np.stack([_responses(shape, steps) for shape in shapes])
    return np.linalg.pinv(taps, 1e-5) @ responses


def _responses(shape: Shape, steps: int) -> np.ndarray:
    """Returns [steps, 3]: the shape's unit step response, the slope of that, and the slope behind a lag."""

    def behind(values: np.ndarray, lag: float) -> np.ndarray:
        return first_order_lag(values, -np.expm1(-1 / lag)) if lag else values

    rise = behind(behind(1.0 * (np.arange(steps) >= shape.dead_time), shape.lag), shape.second_lag)
    slope = np.diff(rise, prepend=0)
    return np.column_stack([rise, slope, behind(slope, max(shape.lag, 1))])
