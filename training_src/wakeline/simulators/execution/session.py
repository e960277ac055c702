"""Works out which minutes of the day are traded."""

import numpy as np

from wakeline.logs.findings import Findings
from wakeline_core.errors import Refusal
from wakeline_core.job.tasks import session_minutes

SHORTEST_BREAK_MINUTES = 30  # A shorter gap is a lull, and no break in the session.
LEAST_VOLUME_SHARE = 0.1  # Of the mean minute's. Out of hours there is far less.


def session_for(
    minute: np.ndarray, volume: np.ndarray, declared: tuple[str, ...] | None, location: str, findings: Findings
) -> np.ndarray:
    """Finds the session from each bar's minute of the day and its volume."""
    totals = np.bincount(minute, volume, minlength=24 * 60 + 1)
    busy = np.flatnonzero(totals >= LEAST_VOLUME_SHARE * totals[totals > 0].mean())
    session = np.array(session_minutes(declared)) if declared else _joined(busy)
    inside = np.isin(minute, session)
    if inside.sum() < 2 or len(session) < 2:
        raise Refusal(
            f"The bars at {location} run over {spans(_joined(np.unique(minute)))}, and the session is "
            f"{spans(session)}. They must be minute bars, within it. Check [simulator.arguments] session and time_zone."
        )
    if not inside.all():
        left_out = f"{(~inside).sum():,} bars lie outside the session, and are left out."
        if not declared:
            advice = f"By the volume, it is {spans(session)}. Set [simulator.arguments] session to the exchange's."
            findings.warning("outside_the_session", f"{left_out} {advice}")
        elif totals[session[-1] + 1] and not totals[session[0]]:
            advice = (
                'None is at its first minute. If times mark a bar\'s end, set [simulator.arguments] bar_time = "end".'
            )
            findings.warning("outside_the_session", f"{left_out} {advice}")
        else:
            findings.info("outside_the_session", left_out)
    return session


def on_the_clock(minute: int) -> str:
    return f"{minute // 60:02}:{minute % 60:02}"


def spans(session: np.ndarray) -> str:
    return ", ".join(f"{on_the_clock(run[0])}-{on_the_clock(run[-1] + 1)}" for run in _runs(session, 1))


def _joined(minutes: np.ndarray) -> np.ndarray:
    """Returns the minutes from the earliest to the latest, but for long breaks."""
    return np.concatenate([np.arange(run[0], run[-1] + 1) for run in _runs(minutes, SHORTEST_BREAK_MINUTES)])


def _runs(minutes: np.ndarray, longest_step: int) -> list[np.ndarray]:
    return np.split(minutes, np.flatnonzero(np.diff(minutes) > longest_step) + 1)
