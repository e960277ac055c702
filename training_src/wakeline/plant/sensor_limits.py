"""Sets a policy's sensor checks from its log: how fast each reading can move, and how each measurement answers."""

from typing import NamedTuple

import numpy as np
import torch

from wakeline.compute.delay_line import along_log, in_differences, tap_rates
from wakeline.compute.lag import first_order_lag
from wakeline.control.recording import resolution_of, update_period
from wakeline.plant.linear import GROWTH, Ridge
from wakeline.plant.log_sample import LogSample
from wakeline.plant.predictor import as_tensor
from wakeline.plant.sensor_checks import SMOOTHING, Answers, Rest, SensorChecks

ANY_READING = 1e30  # Finite, so that source code can spell it.
UPSET = 0.5  # Of a valve's range. A loop cannot counter more from the middle, so no upset of its own is faster.
LONGEST_RETREAT = 20  # Steps, however small `max_change` is. The alarm waits for it.
MOST_ROWS, MOST_LOADS, HORIZON, LANE_STEPS = 20_000, 8, 300, 400


class _Loop(NamedTuple):
    measurement: int
    set_point: int | None
    target: float
    action: int | None


class _FirstOrder(NamedTuple):
    slopes: np.ndarray  # For each state and action.
    lag: float
    dead_time: float
    action: int


def sensor_checks(log: LogSample) -> SensorChecks:
    """Any state may jump across its whole logged range. A loop's measurement is known better, and may do less."""
    dataset, states, loops = log.dataset, log.state.shape[1], _loops(log)
    low, high = log.state.min(axis=0), log.state.max(axis=0)
    step = np.abs(log.next_state - log.state).max(axis=0)
    rate = jump = np.where(high > low, np.maximum(high - low, 2 * step), ANY_READING)
    free = [*dataset.categories, *dataset.control.set_points, *(x.set_point for x in loops if x.set_point is not None)]
    jump[free] = ANY_READING
    answers = _answers(log, loops) if loops else None
    if answers:
        own, rate = [loop.measurement for loop in loops], jump.copy()
        by_valves = (dataset.action_max - dataset.action_min) @ (
            answers.slopes[states:].abs() * answers.held_rows
        ).numpy()
        rate[own] = np.maximum(step[own], UPSET * by_valves)
        jump[own] = np.maximum(np.clip((high - low) / 2, 2 * step, 15 * step)[own], rate[own])
    return SensorChecks(as_tensor(low), as_tensor(high), as_tensor(jump), as_tensor(rate), answers)


def _loops(log: LogSample) -> list[_Loop]:
    control = log.dataset.control
    loops = {measured: _Loop(measured, wanted, 0.0, None) for measured, wanted in control.compared}
    loops |= {law.measurement: _Loop(law.measurement, law.set_point, law.target, law.action) for law in control.laws}
    return [loop for loop in loops.values() if control.is_a_loop and np.ptp(log.state[:, loop.measurement]) > 0]


def _answers(log: LogSample, loops: list[_Loop]) -> Answers:
    signals, follows = np.column_stack([log.state, log.data.action])[-MOST_ROWS:], log.follows[-MOST_ROWS:]
    states, changes = log.state.shape[1], (log.next_state - log.state)[-MOST_ROWS:]
    own, control = [loop.measurement for loop in loops], log.dataset.control
    taken = {*own, *log.dataset.categories, *(loop.set_point for loop in loops), *control.set_points, *control.moved}
    inputs = [*[state for state in range(states) if state not in taken][:MOST_LOADS], *range(states, signals.shape[1])]
    models = [_first_order(signals, follows, changes[:, x.measurement], x, inputs, states) for x in loops]
    slopes, lag, dead_time, actions = (np.array(part) for part in zip(*models, strict=True))
    held_rows = np.array([update_period(changes[:, state]) for state in own])

    readings = signals[:, own]
    digit, span = np.array([resolution_of(column) for column in readings.T]), np.ptp(log.state[:, own], axis=0)
    noise = np.median(np.abs(np.diff(changes[:, own], axis=0)), axis=0) / (0.6745 * 6**0.5)
    band = 2.5 * noise + digit
    dataset, lag = log.dataset, np.minimum(lag, 8 * (dead_time + 1))  # An integrator has no steady gain to go by.
    reach = (dataset.action_max - dataset.action_min) / dataset.max_change
    continuous = ~np.isin(range(len(reach)), list(dataset.action_values))
    retreat = np.ceil(reach[actions] / 4).clip(1, LONGEST_RETREAT)  # A flickering reading may yet answer that.
    picked = np.eye(states + 1, states)
    answers = Answers(
        measurement=as_tensor(picked[own].T),
        set_point=as_tensor(picked[[states if loop.set_point is None else loop.set_point for loop in loops]].T),
        target=as_tensor(np.array([loop.target if loop.set_point is None else 0.0 for loop in loops])),
        valve=as_tensor(np.eye(len(reach))[actions].T * continuous[:, None]),
        slopes=as_tensor(slopes.T),
        kept=as_tensor(np.exp(-1 / lag)),
        fading=as_tensor(np.exp(-0.5 / (lag + dead_time + held_rows))),
        held_rows=as_tensor(held_rows),
        dead_time=as_tensor(np.ceil(1.25 * dead_time + _long_rests(changes[:, own])) + 1),
        patience=as_tensor(3 * (dead_time + lag + held_rows) + 4 / SMOOTHING),
        retreat=as_tensor(np.append(retreat, retreat + 2 * dead_time + lag)),
        digit=as_tensor(digit),
        band=as_tensor(np.append(0 * band, band)),
        enough=as_tensor(np.append(np.maximum(span / 8, 4 * digit), np.maximum(span / 3, 6 * band))),
    )
    return answers._replace(enough=answers.enough.maximum(2 * _unanswered_in_the_log(answers, signals, follows)))


def _long_rests(changes: np.ndarray) -> np.ndarray:
    """Returns for each column how long all but its longest rests are, as a coarse sensor or an analyser has them."""
    lengths = (np.diff(np.flatnonzero(column), prepend=-1, append=len(column)) for column in changes.T)
    return np.array([np.quantile(own, 0.998, method="lower") for own in lengths])


def _first_order(
    signals: np.ndarray, follows: np.ndarray, change: np.ndarray, loop: _Loop, inputs: list[int], states: int
) -> _FirstOrder:
    """Fits a lag and a dead time to the step response of a regression on long lags, which holds in closed loop."""
    steps = int(np.clip(len(follows) / max(1, int(np.sum(~follows))) / 2, 4, HORIZON))
    rates, width = tap_rates(min(8, steps), steps, GROWTH), 1 + len(inputs)
    line = along_log(signals[:, [loop.measurement, *inputs]], follows, rates)
    weights = Ridge(in_differences(line, width), change[:, None]).weights[:, 0]
    weights = (in_differences(np.eye(len(weights)), width) @ weights).reshape(len(rates), width)
    taps, response = np.zeros((len(rates), len(inputs), width)), np.zeros((steps + 1, len(inputs)))
    for step in range(steps):
        taps[1:] += rates[1:, None, None] * (taps[:-1] - taps[1:])
        taps[0] = np.column_stack([response[step], np.eye(len(inputs))])
        response[step + 1] = (response[step] + np.einsum("tis,ts->i", taps, weights)).clip(-1e12, 1e12)

    time = np.arange(1, steps + 1)
    dead_time = np.unique(np.geomspace(1, steps / 2, 24).round())[:, None] - 1
    dead_times, lags = (x.ravel() for x in np.broadcast_arrays(dead_time, np.geomspace(0.2, 10 * steps, 32)))
    shapes = -np.expm1(-(time - dead_times[:, None]).clip(min=0) / lags[:, None])
    weighted = shapes / time**1.5  # The start of the response is what a check waits for.
    products = weighted @ response[1:]
    gains = products / (weighted * shapes).sum(axis=1, keepdims=True)
    valves = [place for place, signal in enumerate(inputs) if signal >= states]
    valves = valves if loop.action is None else [inputs.index(states + loop.action)]
    explained = (gains * products)[:, valves] * signals[:, np.take(inputs, valves)].var(axis=0)
    best, valve = np.unravel_index(explained.argmax(), explained.shape)
    slopes = np.zeros(signals.shape[1])
    slopes[inputs] = gains[best] * -np.expm1(-1 / lags[best])
    return _FirstOrder(slopes, lags[best], dead_times[best], inputs[valves[valve]] - states)


def _unanswered_in_the_log(answers: Answers, signals: np.ndarray, follows: np.ndarray) -> torch.Tensor:
    """Returns the largest expected change that a reading commonly rests through, as where a valve sticks."""
    readings, steps = (
        signals[:, : len(answers.measurement)] @ answers.measurement.numpy(),
        min(LANE_STEPS, len(signals)),
    )
    smooth = first_order_lag((readings - readings[0]).T, SMOOTHING).T + readings[0]
    parts = np.column_stack([readings, smooth]), np.tile(signals @ answers.slopes.numpy(), 2), follows[:, None]
    signal, drive, goes_on = (
        as_tensor(part[len(part) % steps :]).unflatten(0, (-1, steps)).transpose(0, 1) for part in parts
    )
    rest, expected = Rest(signal[0], drive[0], 0 * drive[0]), []
    for now, driven, follow in zip(signal, drive, goes_on > 0, strict=True):
        rest = rest.continued(now, driven, ((now - rest.level).abs() <= answers.band) & follow, answers)
        expected.append(rest.expected)
    sizes, waits = torch.stack(expected).abs(), answers.dead_time.repeat(2).int().clamp(max=steps - 1).tolist()
    lasting = [sizes[..., check].unfold(0, wait + 1, 1).amin(-1).amax(0) for check, wait in enumerate(waits)]
    return torch.stack(lasting).quantile(0.9, dim=1)  # Not the very largest: a sensor may have failed in the log too.
