"""Designs the smallest test that shows what the actions do: a random square wave on each output, or on each
set point.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from wakeline.compute.lag import first_order_lag
from wakeline.control.laws import Law, PidLaw
from wakeline.judge.causes import knows_the_plant
from wakeline.judge.evidence import Evidence
from wakeline.plant.log_sample import LogSample
from wakeline.plant.step_figures import settles, step_figures
from wakeline_core.errors import Refusal, quoted

SMALLEST, LARGEST = 0.02, 0.03  # Of an action's range. A valve may not follow less, and more upsets for little gain.
HOLDS, FEWEST_HOLDS = 700, 120  # In a test; and at least, where that would pass the usual length.
SHORTEST, USUAL_LONGEST = 3000, 6000  # Steps of a test: enough for a verdict, and still a few days.
ASSUMED_LOOP_GAIN = 0.6  # Of a PI in a plant whose own gain is not known.
DRAWS = 40  # Of the waves, of which the least correlated is taken.


@dataclass(frozen=True)
class Path:
    """Describes the path from one action to what it moves most. Times are in steps."""

    action: int
    state: int
    law: Law | None
    gain: float
    dead_time: int
    lag: float
    is_known: bool  # From the model. Otherwise it is what the controller's settings suggest.


@dataclass(frozen=True)
class Signal:
    path: Path
    on_set_point: bool
    size: float
    hold: float  # On average.
    offsets: np.ndarray
    upset: np.ndarray  # Of the state, as expected.
    moves: np.ndarray  # Of the action, with the controller's answer.


def design_test(evidence: Evidence, on_set_points: bool) -> list[Signal]:
    log, dataset = evidence.log_sample, evidence.log.dataset
    paths = [_path(evidence, action) for action in range(len(dataset.action_names))]
    paths = [p for p in paths if p.law or not (on_set_points or p.action in dataset.action_values)]
    if not paths:
        raise Refusal(
            "No feedback loop was found whose set point could be stepped, and a signal can be added only to a "
            "continuous action. Switch the actions at random by hand, as far as is safe, and log that."
        )
    holds = [float(np.clip((path.dead_time + path.lag) / 2, 3, 200)) for path in paths]
    stepped = [on_set_points or path.action in dataset.action_values for path in paths]
    holds = [hold * (3 if steps else 1) for hold, steps in zip(holds, stepped, strict=True)]
    steps = max(
        np.clip(HOLDS * max(holds), SHORTEST, USUAL_LONGEST), FEWEST_HOLDS * max(holds) / (3 if any(stepped) else 1)
    )
    waves = min((_waves(holds, 100 * math.ceil(steps / 100), seed) for seed in range(DRAWS)), key=_cross_correlation)
    for share in 0.5 ** np.arange(4):
        signals = [_signal(log, *parts, share) for parts in zip(paths, stepped, holds, waves, strict=True)]
        if not (passed := _passed_limit(log, signals)):
            return signals
    raise Refusal(
        f"Even a very small test would pass the limit on {quoted(passed)}. Move the set point away from it first."
    )


def _path(evidence: Evidence, action: int) -> Path:
    log, moved = evidence.log_sample, ~evidence.simulation.replay.model.external.numpy()
    law = next((law for law in log.dataset.control.laws if law.action == action), None)
    responses = np.median(evidence.responses[:, :, action], axis=1)
    state = (
        law.measurement if law else int(np.argmax(np.abs(responses).max(axis=0) / log.units[1][: len(moved)] * moved))
    )
    if evidence.identification.known[action] and knows_the_plant(evidence) and responses[:, state].any():
        figures = step_figures(responses[:, state], settled := settles(responses[:, state]))
        lag = max(1.0, figures.time_constant) if settled else 4 * figures.dead_time + 20
        return Path(action, state, law, figures.gain * (1 if settled else lag), round(figures.dead_time), lag, True)
    if isinstance(law, PidLaw) and law.integral:
        lag = float(np.clip(law.proportional / law.integral, 3, 400))
        return Path(action, state, law, ASSUMED_LOOP_GAIN / (law.integral * lag), round(lag / 5), 0.7 * lag, False)
    # For how long the state remembers.
    values = log.signals[:, state] - log.signals[:, state].mean()
    later = (
        ahead
        for ahead in range(1, min(400, len(values) // 4))
        if values[ahead:] @ values[:-ahead] < values @ values / math.e
    )
    lag, gain = float(next(later, 400)), log.units[1][state] / log.units[1][len(moved) + action]
    sign = np.sign(law.proportional) if isinstance(law, PidLaw) else 1
    return Path(action, state, law, sign * gain, round(lag / 5), lag, False)


def _waves(holds: list[float], steps: int, seed: int) -> np.ndarray:
    """Returns square waves [signals, steps], of 1 and -1. Short holds show the dead time, and long ones the gain."""
    random, waves = np.random.default_rng(seed), []
    for hold in holds:
        lengths = np.ceil(hold / 4 + random.exponential(0.75 * hold, steps) - 0.5).astype(int)
        waves.append(np.resize([1.0, -1.0], steps)[np.searchsorted(np.cumsum(lengths), np.arange(steps), "right")])
    return np.array(waves)


def _cross_correlation(waves: np.ndarray) -> float:
    """Returns how alike the waves are to each other, also some steps apart, and to a constant."""
    both, others = np.vstack([waves, np.ones(waves.shape[1])]), 1 - np.eye(len(waves) + 1)
    return max(np.abs(both @ np.roll(both, shift, axis=1).T * others).max() for shift in (0, 2, 5, 10, 20))


def _signal(log: LogSample, path: Path, on_set_point: bool, hold: float, wave: np.ndarray, share: float) -> Signal:
    dataset, state, action = log.dataset, log.state[:, path.state], log.data.action[:, path.action]
    noise = float(np.median(np.abs(np.diff(state, 2))) / 0.675 / 6**0.5)
    span, most = (dataset.action_max - dataset.action_min)[path.action], dataset.max_change[path.action] / 2
    if on_set_point:
        assert path.law
        # The median, since spells at a limit would call for steps far beyond the usual error.
        size = max(4 * noise, 1.5 * float(np.median(np.abs(path.law.error(log.state)))) / 0.675)
        most /= abs(path.law.proportional) if isinstance(path.law, PidLaw) else 1
    else:
        # To stand out from the sensor's noise, and from the loads, whose size shows in how far the action wanders.
        size = float(np.clip(max(8 * noise / abs(path.gain), action.std()), SMALLEST * span, LARGEST * span))
    size, offsets = float(f"{share * size:.2g}"), np.zeros(len(wave))
    for step in range(len(wave)):  # The other half of max_change is the controller's.
        before = offsets[step - 1] if step else 0.0
        offsets[step] = np.clip(size * wave[step], before - most, before + most)
    signal = Signal(path, on_set_point, size, hold, offsets, offsets, offsets)
    upset, moves = _answer(signal)
    return replace(signal, upset=upset, moves=moves)


def _answer(signal: Signal) -> tuple[np.ndarray, np.ndarray]:
    """Simulates the upset of the state and the action, in a first-order plant under the logged PI."""
    path, offsets = signal.path, signal.offsets
    if not isinstance(path.law, PidLaw):
        follows = first_order_lag(np.append(np.zeros(path.dead_time), offsets)[: len(offsets)], 1 / (1 + path.lag))
        return (follows, 0 * offsets) if signal.on_set_point else (path.gain * follows, offsets)
    upset, moves, integral = np.zeros(len(offsets) + 1), np.zeros(len(offsets)), 0.0
    for step, offset in enumerate(offsets):
        error = offset * signal.on_set_point - upset[step]
        integral += path.law.integral * error
        asked = path.law.proportional * error + integral + offset * (not signal.on_set_point)
        moves[step] = np.clip(asked, -1e6, 1e6)
        delayed = moves[step - path.dead_time] if step >= path.dead_time else 0.0
        upset[step + 1] = upset[step] + (path.gain * delayed - upset[step]) / (1 + path.lag)
    return upset[1:], moves


def _passed_limit(log: LogSample, signals: list[Signal]) -> str | None:
    """Names a limit that the log keeps, and would not with the test on top.

    An assumed gain may be half the real one.
    """
    rows = np.column_stack([log.state, log.data.action])
    for signal in signals:
        rows[:, signal.path.state] += np.resize(signal.upset, len(rows)) * (1 if signal.path.is_known else 2)
        rows[:, log.state.shape[1] + signal.path.action] += np.resize(signal.moves, len(rows))
    for limit, logged in zip(log.dataset.limits, np.mean(log.excess > 0, axis=0), strict=True):
        if np.mean(limit.excess(rows) > 0) > max(limit.spec.share, 1.25 * logged):
            return limit.text
    return None
