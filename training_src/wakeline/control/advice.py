"""Finds the safe direction in which to change a PID, from its error and its answer to the set point's steps."""

from typing import NamedTuple

import numpy as np

from wakeline.control.laws import Law, PidLaw, Series
from wakeline.control.oscillation import autocorrelation, is_steady

FEWEST_STEPS = 3  # Of the set point, for a mean answer and its standard error.
FEWEST_CYCLES = 12  # For a correlation between their means.
FEWEST_ROWS = 1000  # A shorter log seldom turns the valve often enough to show that it is free.
# The tangent of the controller's phase lag from which its integral is to blame. A level lags by 90 degrees already, so
# there a lower gain only slows the loop down into more of the integral's lag.
LAGGING, LAGGING_ON_A_LEVEL = 0.7, 1 / 3
MOSTLY_INTEGRAL = 3**0.5  # The same, for 60 degrees. A level then rings for want of gain, and not for its dead time.
BUMP_TEST = (
    "Test it first: in manual, move the output by 0.5%, 1% and 2% each way, and see that the measurement follows "
    "each. Then log three steps of the set point."
)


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


class Advice(NamedTuple):
    """Holds what to do. Where that is a change of tuning, its first step is given as factors, for a model to check."""

    text: str
    gain: float = 1.0
    integral_time: float = 1.0
    derivative_time: float = 1.0


def against_swings(
    loop: Law, period: float, series: Series, answer: StepAnswer | None, limited: bool, is_a_level: bool
) -> Advice:
    """Gives advice by the controller's phase at the swing's period, unless the swing may not be the loop's own."""
    test = "the loop in manual for a few cycles. If the swing goes on, it comes from outside: find its source"
    if not isinstance(loop, PidLaw):
        return Advice(f"Put {test}. If it stops, find the controller's settings and state them in the job.")
    pace = 2 * np.pi / period
    lead = abs(loop.derivative) * pace / np.hypot(1, loop.derivative_filter * pace) - abs(loop.integral) / pace
    lead /= abs(loop.proportional) + 1e-30
    settles = _settles_by_itself(loop, series, period)
    if lead < -(LAGGING if settles else LAGGING_ON_A_LEVEL):
        term, cure = "integral", Advice("lengthen the integral time, by a factor of 2 at a time", integral_time=2)
    elif lead > LAGGING:
        term, cure = "derivative", Advice("shorten the derivative time, by a third at a time", derivative_time=2 / 3)
    else:
        term, cure = "proportional", Advice("lower the gain, by a third at a time", gain=2 / 3)
    otherwise = f"Put {test}. If it stops, have the valve checked for play, and only then {cure.text}."
    # A loop that rings overshoots its steps by half. And only a limit or a bad valve keeps its own swing at one size.
    if answer and loop.set_point_weight > 0.7 and (answer.left - 2 * answer.doubt)[: int(period)].min() > -0.35:
        return Advice(f"The set point's steps do not ring. {otherwise}")
    if not limited and is_steady(loop.error(series.state), period):
        return Advice(f"The swing keeps its size, as a driven one does. {otherwise}")
    if loop.is_rough:
        return Advice(f"The controller's settings are not known well enough for a direction. Put {test}.")
    if lead < -MOSTLY_INTEGRAL and not settles:
        # On an integrator, a longer integral time alone calms the swing, but lets a drifting load push the error up.
        if is_a_level and len(series.follows) >= FEWEST_ROWS:
            cure = Advice("lengthen the integral time by half at a time, and raise the gain with it", 1.5, 1.5)
        elif not answer and not limited:
            return Advice(f"The integral term drives the swing, but the cure depends on the plant. {BUMP_TEST}")
    return cure._replace(text=f"The {term} term drives the swing: {cure.text}.")


def _settles_by_itself(loop: Law, series: Series, period: float) -> bool:
    """Says whether another set point lastingly takes another output. On a level it does not."""
    rows = round(period)
    count = len(series.follows) // rows
    if loop.set_point is None or count < FEWEST_CYCLES:
        return False
    both = series.state[:, loop.set_point], series.action[:, loop.action]
    wanted, output = (own[: count * rows].reshape(count, rows).mean(axis=1) for own in both)
    return bool(np.ptp(wanted) and np.ptp(output) and abs(np.corrcoef(wanted, output)[0, 1]) > 0.5)


def against_lingering(law: PidLaw, error: np.ndarray, follows: np.ndarray, answer: StepAnswer | None) -> Advice | None:
    """Gives advice for a sluggish loop, and nothing for one that is quick enough."""
    if not law.integral and (law.set_point is None or law.unexplained > 0.01):  # It may have one that was not seen.
        return None
    stop, add = "and stop at any overshoot.", "Add a long integral time"
    if answer:
        half = answer.rows_until(0.5)
        # One lag would have left under a hundredth of the step by then.
        tail = (answer.left - 2 * answer.doubt)[8 * half : 16 * half]
        if len(tail) >= 4 and tail.mean() > 0.1:
            cure = "Shorten the integral time by a third at a time" if law.integral else add
            return Advice(f"Errors linger after a quick start. {cure}, {stop}", integral_time=2 / 3)
        # It overshoots already, or it spends its time waiting for the dead time, which no gain shortens.
        waits = answer.rows_until(0.3, doubts=1.5) < min(3 * answer.rows_until(0.85), len(answer.left))
        if waits or (answer.left + 3 * answer.doubt).min() < -0.1:
            return None
    # A well tuned loop has forgotten an error after about one integral time.
    correlation = autocorrelation(error, follows)
    lag = int(max(1.5 * law.proportional / law.integral, 15)) if law.integral else len(error) // 20
    lag = min(lag, len(correlation) * 3 // 4)
    if correlation[lag] <= 0.4 or correlation[: 4 * lag].min() < -0.3:  # Or it comes back from the other side.
        return None
    if not law.integral:
        return Advice(f"Errors linger. {add}, {stop}", integral_time=2 / 3)
    if answer and len(error) >= FEWEST_ROWS:
        return Advice(f"Errors linger. Raise the gain by a quarter at a time, {stop}", gain=1.25)
    return Advice(f"Errors linger, from a gentle tuning, a long dead time or a valve that sticks. {BUMP_TEST}")
