"""Finds what a logged PID does with its integral at a limit. New settings will run in that same controller."""

from dataclasses import replace
from typing import get_args

import numpy as np

from wakeline.control.antiwindup import AntiWindup
from wakeline.control.laws import PidLaw, Series
from wakeline.control.pid_recovery import ends_reached, smoothed, static_terms
from wakeline_core.result import AtALimit

# The first two bound the time. The forms part once a limit is left.
MOST_SPELLS, LONGEST_SPELL, ROWS_AFTER = 40, 300, 2
TELLING = 0.03  # Of the output's range: the forms must part by this much for a spell to show which it is.


def with_windup(series: Series, law: PidLaw, limits: np.ndarray) -> PidLaw:
    """Each form is run through the logged spells at a limit. The first stands, unless another fits clearly better."""
    if not law.integral or law.scan > 1:
        return law
    values, forms = series.action[:, law.action], get_args(AtALimit)
    low, high = ends_reached(values, limits)
    error, static, feedback = _terms(series, law)
    misses = []
    for rows in _spells((values <= low) | (values >= high), series.follows):
        steps = np.column_stack([np.diff(static[rows]), law.integral * error[rows[1:]], feedback[rows[1:]]])
        outputs = _run(AntiWindup.of(forms), values[rows[0]], steps, low, high)
        if np.ptp(outputs, axis=0).max() > TELLING * (high - low):
            misses.append(np.abs(outputs - values[rows[1:]]).max(axis=1))
    if len(misses) < 2:
        return law
    # A spell that every form misses, such as one in manual, says nothing.
    beyond = np.mean(misses - np.min(misses, axis=1, keepdims=True), axis=0)
    best = int(np.isclose(beyond, beyond.min(), atol=1e-6 * (high - low)).argmax())  # Rounding breaks no tie.
    is_clear = beyond[0] > max(4 * beyond[best], np.median(misses, axis=0)[best], TELLING * (high - low) / 10)
    return replace(law, at_a_limit=forms[best]) if is_clear else law


def _terms(series: Series, law: PidLaw) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the error; all of the action but its integral; and of that, what the plain P and D terms give."""
    measured, error = series.state[:, law.measurement], law.error(series.state)
    rise = smoothed(series.changes(measured), law.measurement_filter)
    behind = law.measurement_filter * rise
    trend = law.derivative_weight * series.changes(error + measured) - rise
    damping = law.derivative * smoothed(trend, law.derivative_filter)
    static = static_terms(law, series.state) + law.proportional * behind + damping
    return error + behind, static, law.proportional * (error + behind) + damping


def _spells(limited: np.ndarray, follows: np.ndarray) -> list[np.ndarray]:
    """Returns the rows of the latest spells at a limit, each from the free row before it to a little after."""
    edges = np.diff(limited.astype(int), prepend=0, append=0)
    bounds = zip(np.flatnonzero(edges > 0), np.flatnonzero(edges < 0) + ROWS_AFTER, strict=True)
    whole = [(start, end) for start, end in bounds if end <= len(limited) and end - start <= LONGEST_SPELL]
    return [np.arange(start - 1, end) for start, end in whole if follows[start:end].all()][-MOST_SPELLS:]


def _run(forms: AntiWindup, first: float, steps: np.ndarray, low: float, high: float) -> np.ndarray:
    """Returns each form's outputs [forms, steps], from each step's other moves, integral step and P and D terms."""
    held, outputs = np.full(len(forms.slack), first), []
    for move, integral_step, feedback in steps:
        asked = forms.integrated(held + move, integral_step, feedback, low, high)
        outputs.append(asked.clip(low, high))
        held = outputs[-1] + forms.keeps_excess * (asked - outputs[-1])
    return np.transpose(outputs)
