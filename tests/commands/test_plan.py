"""From a log that says nothing, through the planned test on the true plant, to a verdict."""

from dataclasses import replace

import numpy as np
import pytest

from loop_support import BRIEFLY, OVEN, SLUGGISH, in_charge, loop_job, true_return
from support import wakeline
from wakeline import load_job, plan, tune
from wakeline.simulators.processes import LOOPS
from wakeline.simulators.processes.operators import Pid
from wakeline.simulators.processes.process import SETTLING_STEPS

STEADY = replace(OVEN, set_point_reach=0)


def offsets_in(folder):
    return np.loadtxt(folder / "test.csv", delimiter=",", skiprows=1, ndmin=2)


def under_test(controller, offsets):
    steps, asked = iter(np.vstack([0 * offsets[:SETTLING_STEPS], offsets])), None

    def operator(state, last_action, upset):
        nonlocal asked
        asked = controller(state, last_action if asked is None else asked, upset)
        return asked + next(steps)

    return operator


@pytest.mark.slow
def test_the_planned_test_turns_cannot_tell_into_an_honest_better_over_the_untested_controller(tmp_path):
    assert wakeline("plan", loop_job(tmp_path, STEADY), "--out", tmp_path, "--set", BRIEFLY[-1]).returncode == 0
    offsets = offsets_in(tmp_path)
    trend = STEADY.run(under_test(SLUGGISH(), offsets), 1, len(offsets), 3)
    assert len(offsets) <= 6000 and np.abs(offsets).max() <= 3 and trend.state[..., 0].std() < 3

    job = STEADY.write_job(tmp_path, trend)
    lines = (tmp_path / "logs.csv").read_text().splitlines()
    (tmp_path / "logs.csv").write_text("\n".join(map("{},{}".format, lines, ["offset", *offsets[:, 0]])))
    result = tune(load_job(job, [*BRIEFLY, "actions.valve.test_signal=offset", "tune.refine=false"]), tmp_path)
    logged, tuned, best = (true_return(one, STEADY) for one in (None, in_charge(tmp_path), Pid(1.3, 10)))
    to_the_run = (len(offsets) - 1) / 239
    assert result.verdict == "better" and tuned - logged > 0.7 * (best - logged)
    assert result.gain.low < (tuned - logged) * to_the_run < result.gain.high
    assert result.baseline_return == pytest.approx(logged * to_the_run, rel=0.15)
    assert (result.loops[0].logged.gain, result.loops[0].logged.integral_time) == pytest.approx((0.25, 1200), rel=0.02)


def test_two_loops_get_unrelated_signals_within_max_change(tmp_path):
    process, logged = LOOPS["column"]
    job = loop_job(tmp_path, replace(process, set_point_reach=0), logged(), runs=6)
    plan(load_job(job, [*BRIEFLY, "actions.valve_1.max_change=0.5"]), tmp_path)
    offsets = offsets_in(tmp_path)
    assert np.abs(np.corrcoef(offsets.T)[0, 1]) < 0.08 and np.abs(np.diff(offsets[:, 0])).max() <= 0.2501


def test_a_limit_makes_the_test_smaller_and_set_points_can_be_stepped_instead(tmp_path):
    job = loop_job(tmp_path, STEADY, runs=8)
    free, near = (plan(load_job(job, [*BRIEFLY, *more]), tmp_path) for more in ([], ["limits.measurement.max=54"]))
    assert near.signals[0].size < free.signals[0].size
    plan(load_job(job, BRIEFLY), tmp_path, set_points=True)
    assert (tmp_path / "test.csv").read_text().startswith("valve,set_point") and not offsets_in(tmp_path)[:, 0].any()
