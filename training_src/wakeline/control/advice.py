"""Finds the safe direction in which to change a PID, from its error and its answer to the set point's steps."""

from typing import NamedTuple

import numpy as np

from wakeline.control.laws import Law, PidLaw, Series
from wakeline.control.oscillation import autocorrelation, is_steady

FEWEST_STEPS = 3  # Of the set point, for a mean answer and its standard error.


class StepAnswer(NamedTuple):
    left: np.ndarray  # The share of a step that is still an error, in each row after it.
    doubt: np.ndarray  # Its standard error.

    def rows_until(self, share: float, doubts: float = 0) -> int:
        return int(np.argmax(np.append(self.left + doubts * self.doubt, 0) < share))


def step_answer(law: Law, series: Series, at_limit: np.ndarray) -> StepAnswer | None:
    """Returns the mean error after those of the set point's steps that stand alone, as a share of the step."""
    if law.set_point is None:
        return None
    error, moves = law.error(series.state), series.changes(series.state[:, law.set_point])
    ends = np.flatnonzero(np.append((moves != 0) | ~series.follows, True))
    starts, lengths = ends[:-1], np.diff(ends)
    alone = (moves[starts] != 0) & (lengths >= 20) & (np.roll(lengths, 1) >= 10)
    if alone.sum() < FEWEST_STEPS:
        return None
    length = int(np.quantile(lengths[alone], 0.25, method="lower"))
    rows = starts[alone & (lengths >= length), None] + np.arange(length)
    rows = rows[at_limit[rows].mean(axis=1) < 0.1]
    if len(rows) < FEWEST_STEPS:
        return None
    sizes, errors = moves[rows[:, 0]], error[rows] - error[rows[:, :1] - np.arange(1, 6)].mean(axis=1, keepdims=True)
    left = sizes @ errors / (sizes @ sizes)
    return StepAnswer(left, (errors - np.outer(sizes, left)).std(axis=0, ddof=1) / np.linalg.norm(sizes))


def against_swings(loop: Law, period: float, error: np.ndarray, answer: StepAnswer | None, limited: bool) -> str:
    """Gives advice against an oscillation, by the term that is the largest at that period, unless the swing may not be
    the loop's own.
    """
    test = "the loop in manual for a few cycles. If the swing goes on, it comes from outside: find its source"
    if not isinstance(loop, PidLaw):
        return f"Put {test}. If it stops, double the integral time."
    pace = 2 * np.pi / period
    lead = abs(loop.derivative) * pace / np.hypot(1, loop.derivative_filter * pace) - abs(loop.integral) / pace
    if abs(lead) <= 0.7 * abs(loop.proportional):
        term, cure = "proportional", "lower the gain, by a third at a time"
    elif lead < 0:
        term, cure = "integral", "lengthen the integral time, by a factor of 2 at a time"
    else:
        term, cure = "derivative", "shorten the derivative time, by a third at a time"
    otherwise = f"Put {test}. If it stops, have the valve checked for play, and only then {cure}."
    # A loop that rings overshoots its steps by half. And only a limit or a bad valve keeps its own swing at one size.
    if answer and loop.set_point_weight > 0.7 and (answer.left - 2 * answer.doubt)[: int(period)].min() > -0.35:
        return f"The set point's steps do not ring. {otherwise}"
    if not limited and is_steady(error, period):
        return f"The swing keeps its size, as a driven one does. {otherwise}"
    return f"The {term} term drives the swing: {cure}."


def against_lingering(law: PidLaw, error: np.ndarray, follows: np.ndarray, answer: StepAnswer | None) -> str:
    """Gives advice for a sluggish loop, and nothing for one that is quick enough."""
    if not law.integral and (law.set_point is None or law.unexplained > 0.01):  # It may have one that was not seen.
        return ""
    stop, add = "and stop at any overshoot.", "Add a long integral time"
    if answer:
        half = answer.rows_until(0.5)
        # One lag would have left under a hundredth of the step by then.
        tail = (answer.left - 2 * answer.doubt)[8 * half : 16 * half]
        if len(tail) >= 4 and tail.mean() > 0.1:
            cure = "Shorten the integral time by a third at a time" if law.integral else add
            return f"Errors linger after a quick start. {cure}, {stop}"
        # It overshoots already, or it spends its time waiting for the dead time, which no gain shortens.
        waits = answer.rows_until(0.3, doubts=1.5) < min(3 * answer.rows_until(0.85), len(answer.left))
        if waits or (answer.left + 3 * answer.doubt).min() < -0.1:
            return ""
    # A well tuned loop has forgotten an error after about one integral time.
    correlation = autocorrelation(error, follows)
    lag = int(max(1.5 * law.proportional / law.integral, 15)) if law.integral else len(error) // 20
    lag = min(lag, len(correlation) * 3 // 4)
    if correlation[lag] <= 0.4 or correlation[: 4 * lag].min() < -0.3:  # Or it comes back from the other side.
        return ""
    if not law.integral:
        return f"Errors linger. {add}, {stop}"
    unless = "" if answer else " If the plant's dead time is longer than the integral time, leave it as it is."
    return f"Errors linger. Raise the gain by a quarter at a time, {stop}{unless}"
