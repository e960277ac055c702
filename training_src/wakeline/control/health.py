"""Works out how each loop is doing, from its log alone, and the safe direction in which to change it."""

import itertools
from collections.abc import Iterator

import numpy as np

from wakeline.compute.lag import first_order_lag
from wakeline.control.advice import Advice, against_lingering, against_swings, step_answer
from wakeline.control.analysed_log import AnalysedLog, Control
from wakeline.control.coupling import has_a_master
from wakeline.control.description import not_sampled
from wakeline.control.laws import Law, OnOffLaw, PidLaw, Series
from wakeline.control.oscillation import oscillation_in
from wakeline.control.sampling import is_coarse
from wakeline.control.stiction import sticking_band
from wakeline.control.tag_names import LEVEL, says
from wakeline.logs.findings import Findings
from wakeline_core.errors import listed, quoted
from wakeline_core.result import Health

STUDIED_ROWS = 100_000  # The latest, which bounds the audit's time.
OFTEN_SATURATED = 0.3  # Of the rows. The limit then decides the error, and the tuning does not.
MOST_OVERLAP = 0.2  # Of the rows in which the rarer of two outputs moves.


def loops_in(dataset: AnalysedLog) -> list[Law]:
    """Returns the recovered laws, and a bare one for each loop that has none."""
    control, data = dataset.control, dataset.transitions
    loops = [*control.laws]
    loops += [Law(action=action, measurement=y, set_point=None) for action, y in control.without_set_point]
    moves = np.diff(data.action[-STUDIED_ROWS:], axis=0)
    for y, wanted in dict.fromkeys([*control.compared, *control.too_slow]):
        free = [action for action in range(moves.shape[1]) if action not in {loop.action for loop in loops}]
        if free and y not in {loop.measurement for loop in loops}:
            error = (data.state[-STUDIED_ROWS:, wanted] - data.state[-STUDIED_ROWS:, y])[1:]
            answers = np.abs(error @ moves) / (np.linalg.norm(moves, axis=0) + 1e-30)
            loops.append(Law(action=max(free, key=answers.__getitem__), measurement=y, set_point=wanted))
    return loops


def check_health(dataset: AnalysedLog, findings: Findings) -> list[Health]:
    if not (loops := loops_in(dataset)):
        return []
    data, rows = dataset.transitions, dataset.latest(STUDIED_ROWS)
    rows = rows[dataset.control.today[rows].argmax() :]
    series = Series(
        data.state[rows, : dataset.present_states], data.action[rows], np.diff(data.episode[rows], prepend=-1) == 0
    )
    in_auto = series.take(np.flatnonzero(dataset.control.today[rows]))
    split = _split_range(dataset, loops, in_auto)
    found = [_health(dataset, loop, in_auto, split, 1 - len(in_auto.follows) / len(rows)) for loop in loops]
    for health in found:
        advice = f" Advice, and no verdict: {health.advice}" * bool(health.advice)
        if health.fault in ("sticking_valve", "oscillation"):
            findings.warning(health.fault, health.text + advice)
        elif dataset.control.laws or health.fault:
            findings.info("loop_health", health.text + advice)
    for kind, message in _structures(dataset, loops, in_auto, split):
        findings.info(kind, message)
    return found


def _health(dataset: AnalysedLog, loop: Law, series: Series, split: list[int], manual: float) -> Health:
    measured, output = series.state[:, loop.measurement], series.action[:, loop.action]
    error, period = loop.error(series.state), dataset.control_period or 1.0
    if type(loop) is Law and loop.set_point is None:  # Its own trend stands in.
        error = first_order_lag(measured - measured[0], 1 / 60) + measured[0] - measured
    moves, per = series.changes(output), (dataset.steps_per_hour or 1) / max(1, series.follows.sum())
    switches = isinstance(loop, OnOffLaw) or loop.action in dataset.action_values
    # In a split range, one output is shut while the other works.
    at_limit = np.all([_at_limit(dataset, series, a) for a in (split if loop.action in split else [loop.action])], 0)
    health = Health(
        action=dataset.action_names[loop.action],
        measurement=dataset.state_names[loop.measurement],
        set_point=None if loop.set_point is None else dataset.state_names[loop.set_point],
        mean_error=np.abs(error).mean(),
        saturated=0 if switches else at_limit.mean(),
        manual=manual,
        travel=np.abs(moves).sum() * per,
        reversals=np.count_nonzero(np.diff(np.sign(moves[moves != 0]))) * per,
        counted_in="an hour" if dataset.steps_per_hour else "a row",
    )
    swing = oscillation_in(error, (error + measured) * (loop.set_point is not None), series.follows)
    if swing and dataset.steps_per_hour and abs(swing.period / dataset.steps_per_hour / 24 - 1) < 0.1:
        swing = None  # The day's.
    health.oscillation = swing and swing.model_copy(update={"period": swing.period * period})
    if _is_too_slow(dataset.control, loop):
        return health.model_copy(update={"fault": "logged_too_slowly", "advice": "Log faster before you change it."})
    if switches or (type(loop) is Law and not dataset.steps_per_hour):
        return health
    recording = next((own for own in dataset.control.recordings if own.measurement == loop.measurement), None)
    is_hidden = bool(recording and recording.hides_the_plant)  # A deadband in the log is much like one in the valve.
    if not is_hidden and loop.action not in split:  # There, another output moves the measurement meanwhile.
        health.sticking = sticking_band(series, loop.measurement, loop.action, error, is_coarse(measured))
    pinned = _pinned(at_limit)
    answer = step_answer(loop, series, pinned)
    mostly_there = pinned.mean() > OFTEN_SATURATED / 3 and np.abs(error) @ pinned > np.abs(error) @ ~pinned * 2
    if health.sticking:
        health.fault, health.advice = "sticking_valve", "Have the valve and its positioner checked. No tuning cures it."
    elif swing:
        health.fault = "oscillation"
        limited, is_a_level = health.saturated > 0.02, says(health.measurement, LEVEL)
        _advise(health, against_swings(loop, swing.period, series, answer, limited, is_a_level))
    elif health.saturated > OFTEN_SATURATED or mostly_there:
        health.fault, health.advice = "saturated", "No tuning helps at a limit. Check the sizing and the set point."
    elif (
        isinstance(loop, PidLaw)
        and (advice := against_lingering(loop, error * ~pinned, series.follows, answer))
        and not _may_have_an_offset(loop, health.measurement)
    ):
        health.fault = "sluggish"
        _advise(health, advice)
    if recording and is_hidden and health.step:
        health.advice, health.step = f"These rows give no direction. {not_sampled(recording, dataset)[1]}", {}
    return health


def _advise(health: Health, advice: Advice) -> None:
    factors = advice._asdict()
    health.advice, health.step = factors.pop("text"), {name: by for name, by in factors.items() if by != 1}


def _may_have_an_offset(law: PidLaw, measurement: str) -> bool:
    """A master makes up for its slave's offset, and a level with no integral is meant to take up surges."""
    return not law.integral and (law.has_a_master or says(measurement, LEVEL))


def _at_limit(dataset: AnalysedLog, series: Series, action: int) -> np.ndarray:
    """Marks the rows at a limit, or at an end of the range where the output often is, as at a controller's
    own clamp.
    """
    output = series.action[:, action]
    clamps = [end for end in (output.min(), output.max()) if 0.05 < np.mean(output == end) < 1]
    return (output <= dataset.action_min[action]) | (output >= dataset.action_max[action]) | np.isin(output, clamps)


def _pinned(at_limit: np.ndarray) -> np.ndarray:
    """Marks the rows at a limit, with the short spells between, in which noise lifts an output off its limit."""
    spell = np.cumsum(at_limit)
    return at_limit | ((np.bincount(spell)[spell] <= 10) & (spell > 0))


def _is_too_slow(control: Control, loop: Law) -> bool:
    return any(measured == loop.measurement for measured, _ in control.too_slow)


def alternate(one: np.ndarray, other: np.ndarray) -> bool:
    """Says whether two outputs move in turn, from whether each moves in each row."""
    rarer = min(one.sum(), other.sum())
    return bool(
        rarer > max(20, 0.02 * len(one))
        and (one & other).sum() < min(MOST_OVERLAP * rarer, one.mean() * other.sum() / 2)
    )


def _split_range(dataset: AnalysedLog, loops: list[Law], series: Series) -> list[int]:
    moving, actions = series.changes(series.action).T != 0, len(dataset.action_names)
    pairs = itertools.combinations([a for a in range(min(actions, 8)) if a not in dataset.action_values], 2)
    split = {action for pair in pairs if alternate(*moving[list(pair)]) for action in pair}
    return sorted(split) if len({loop.measurement for loop in loops}) < actions else []


def _structures(dataset: AnalysedLog, loops: list[Law], series: Series, split: list[int]) -> Iterator[tuple[str, str]]:
    names = dataset.action_names
    if split:
        yield (
            "split_range",
            f"{listed(names[action] for action in split)} move in turn, as in a split range. To retune it as "
            "one loop, log the controller's own output, before it is split, and make that the action.",
        )
    for loop in loops:
        if loop.set_point is not None and has_a_master(series, loop):
            yield (
                "cascade",
                f"{quoted(dataset.state_names[loop.set_point])} keeps moving, as under a cascade or a reset. So a "
                "change must also leave this loop's answer to it safe for a master. For the outer loop, log its "
                "measurement and set point, and write a job with this set point as the action.",
            )
