"""Reads a step response as an engineer would read it off a chart."""

from typing import NamedTuple

import numpy as np


class StepFigures(NamedTuple):
    """Times are in steps."""

    gain: float  # If it `settles`; else for each step, as of a level.
    dead_time: float
    time_constant: float
    settles: bool


def settles(response: np.ndarray) -> bool:
    """Says whether its last quarter adds little; or its second, since a log says least about the far end."""
    first, second, third = (response[max(0, len(response) * quarters // 4 - 1)] for quarters in (1, 2, 3))
    size = np.abs(response).max()
    return bool(abs(response[-1] - third) < 0.12 * size or (abs(second - first) < 0.12 * size < abs(first) / 4))


def step_figures(response: np.ndarray, settled: bool) -> StepFigures:
    """Returns the figures of a first-order lag through its points at 28% and 63%; or of the line through its middle and
    its end.
    """
    curve = np.append(0, response)
    if not settled:
        middle = len(curve) // 4
        slope = (curve[2 * middle] - curve[middle]) / max(middle, 1)
        return StepFigures(slope, max(0.0, middle - curve[middle] / slope) if slope else 0.0, 0.0, False)
    share = np.maximum.accumulate(curve / (curve[-1] or 1))
    early, late = np.interp([0.283, 0.632], share, np.arange(len(curve)))
    return StepFigures(curve[-1], max(0.0, late - 1.5 * (late - early)), 1.5 * (late - early), True)


def answer_time(responses: np.ndarray) -> int:
    """Returns the steps until the slowest action clearly begins to move what it moves most. From [steps, actions,
    states].
    """
    size = np.abs(responses).max(axis=0)
    strongest = np.abs(responses[:, np.arange(len(size)), size.argmax(axis=1)])
    return int((strongest >= 0.15 * size.max(axis=1)).argmax(axis=0).max())
