"""A policy's own checks, in closed loop: failed sensors and valves are found, and real upsets are controlled."""

import numpy as np
import pytest

from loop_support import Oven
from wakeline import Policy

pytestmark = pytest.mark.xdist_group("loop")
ONSET = 40


def as_it_is(value, age):
    return value


def controlled(run, sensor=as_it_is, valve=as_it_is, feedback=as_it_is, set_point=50, noise=0.1, steps=300):
    """Each fault takes a signal and the steps since the onset. Returns the levels, the actions and in_range."""
    controller, oven, action, rows = Policy(run).controller(), Oven(noise), 50.0, []
    for age in range(-ONSET, steps):
        reading = oven.step(valve(action, age) if age >= 0 else action)
        state = [sensor(reading, age), set_point] if age >= 0 else [reading, 50]
        action = controller.step(state, [feedback(action, age) if age >= 0 else action]).item()
        rows.append((oven.level, action, controller.in_range))
    return np.array(rows[ONSET:]).T


@pytest.mark.parametrize("reading", [0, 100, 30, 36])
def test_a_reading_that_jumps_away_is_never_believed(loop_run, reading):
    noise = np.random.default_rng(0).normal(0, 0.1, 300)
    level, action, in_range = controlled(loop_run, lambda _, age: reading + noise[age])
    assert not in_range.any() and np.ptp(action) == 0 and np.abs(level - 50).max() < 1


def test_it_goes_on_once_the_sensor_is_back(loop_run):
    level, _, in_range = controlled(loop_run, lambda reading, age: reading * (age >= 10), set_point=53)
    assert in_range.tolist() == [0] * 10 + [1] * 290 and level[-1] == pytest.approx(53, abs=0.3)


@pytest.mark.parametrize(("noise", "steps", "most"), [(0, 50, 56), (0.1, 200, 65)])
def test_a_frozen_reading_is_found_and_the_valve_goes_back(loop_run, noise, steps, most):
    flicker = np.random.default_rng(0).normal(0, noise, 300)
    level, _, in_range = controlled(loop_run, lambda _, age: 49 + flicker[age])
    assert not in_range[steps:].any() and level.max() < most and level[-1] == pytest.approx(50, abs=3)


def test_a_wire_that_was_broken_all_along_moves_nothing_after_the_first_step(loop_run):
    controller, actions = Policy(loop_run).controller(), [50.0]
    for _ in range(50):
        actions.append(controller.step([0, 50], actions[-1:]).item())
    assert not controller.in_range and np.ptp(actions[1:]) == 0


def test_a_dead_sensor_that_flickers_from_the_start_gets_little_of_the_valve(loop_run):
    controller, actions = Policy(loop_run).controller(), [50.0]
    for reading in np.random.default_rng(0).normal(0, 0.1, 200):
        actions.append(controller.step([reading, 50], actions[-1:]).item())
    assert not controller.in_range and max(actions) < 75 and actions[-1] == pytest.approx(50, abs=5)


def test_a_cold_plant_is_brought_to_its_set_point(loop_run):
    controller, oven, action, alarms = Policy(loop_run).controller(), Oven(), 20.0, 0
    readings = [oven.step(action) for _ in range(100)]
    for _ in range(150):
        action = controller.step([readings[-1], 50], [action]).item()
        alarms += not controller.in_range
        readings.append(oven.step(action))
    assert not alarms and oven.level == pytest.approx(50, abs=0.3)


@pytest.mark.parametrize(
    "upset",
    [
        {"valve": lambda action, age: action - 35},
        {"valve": lambda action, age: action + min(30, age / 5)},
        {"sensor": lambda reading, age: reading + 4},
        {"sensor": lambda reading, age: round(reading * 2) / 2, "set_point": 53.2, "noise": 0.02},
        {"set_point": 80},
    ],
)
def test_a_real_upset_is_controlled_throughout(loop_run, upset):
    level, _, in_range = controlled(loop_run, **upset)
    assert in_range.all() and upset.get("sensor", as_it_is)(level[-1], 0) == pytest.approx(
        upset.get("set_point", 50), abs=0.5
    )


@pytest.mark.parametrize("marker", [-9999, 13824, 180, np.nan])
def test_an_impossible_last_action_holds_its_own_last_one(loop_run, marker):
    _, action, in_range = controlled(loop_run, feedback=lambda action, age: marker if age > 0 else action, steps=20)
    assert np.ptp(action) == 0 and not in_range[1:].any()


@pytest.mark.parametrize(
    "fault",
    [
        {"feedback": lambda action, age: action + 1},
        {"feedback": lambda action, age: action - 2 + 0.05 * np.sin(age**2)},
        {"feedback": lambda action, age: round(action), "valve": lambda action, age: round(action), "noise": 0.01},
    ],
)
def test_an_offset_or_a_rounding_in_the_last_action_leaves_no_error(loop_run, fault):
    level, _, in_range = controlled(loop_run, set_point=54.3, **fault)
    assert in_range.all() and np.abs(level[200:] - 54.3).mean() < 0.3


def test_a_hold_does_not_creep_by_the_feedbacks_offset(loop_run):
    _, action, _ = controlled(loop_run, lambda x, age: x if age < 50 else np.nan, feedback=lambda x, age: x + 1)
    assert np.ptp(action[50:]) == 0
