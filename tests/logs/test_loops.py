"""What the audit finds of the controller that wrote a log."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from loop_support import OVEN, loop_job
from support import read, refusal, tank_job, tank_rows, wakeline
from wakeline import audit_logs, draft_job
from wakeline.simulators.processes import LOOPS
from wakeline.simulators.processes.operators import Pid, Thermostat
from wakeline.simulators.processes.process import Response, Trend

MINUTE = 60


def audit(job, *overrides):
    return audit_logs(read(job, *overrides))


def kinds(audited):
    return {finding.kind for finding in audited.findings}


def test_audit_json_gives_the_pid_in_the_ideal_form_and_in_seconds(tmp_path):
    done = wakeline("audit", loop_job(tmp_path, operator=Pid(0.8, 12, 1.5)), "--json")
    (loop,) = json.loads(done.stdout)["loops"]
    assert (loop["action"], loop["measurement"], loop["set_point"]) == ("valve", "measurement", "set_point")
    settings = [loop["logged"][key] for key in ("gain", "integral_time", "derivative_time")]
    assert settings == pytest.approx([0.8, 12 * MINUTE, 1.5 * MINUTE], rel=0.02)


def test_rows_at_a_limit_do_not_bend_the_settings(tmp_path):
    process = replace(OVEN, responses=(Response(0.15, (10,), 3),), set_point_reach=10)
    trend = process.run(Pid(6, 12), 10, 240, seed=0)
    assert np.isin(trend.action, (0, 100)).mean() > 0.15
    logged = audit(process.write_job(tmp_path, trend)).loops[0].logged
    assert (logged.gain, logged.integral_time) == pytest.approx((6, 12 * MINUTE), rel=0.02)
    assert logged.derivative_time is None


def test_feed_forward_is_recovered(tmp_path):
    job = loop_job(tmp_path, LOOPS["heat-exchanger"].process, Pid(0.5, 20, feed_forward=0.4))
    assert audit(job).loops[0].logged.feed_forward == pytest.approx({"load": 0.4}, rel=0.02)


def test_two_loops_are_paired_whatever_the_order_of_the_states(tmp_path):
    job = loop_job(tmp_path, LOOPS["column"].process, Pid([0.8, -0.2], [40, 25]))
    loops = audit(job, 'logs.states=["set_point_2", "measurement_1", "measurement_2", "set_point_1"]').loops
    assert [(loop.action, loop.measurement, loop.set_point) for loop in loops] == [
        (f"valve_{n}", f"measurement_{n}", f"set_point_{n}") for n in (1, 2)
    ]
    assert [loop.logged.gain for loop in loops] == pytest.approx([0.8, -0.2], rel=0.02)
    assert [loop.logged.integral_time / MINUTE for loop in loops] == pytest.approx([40, 25], rel=0.02)


def test_a_thermostats_band_is_recovered(tmp_path):
    logged = audit(loop_job(tmp_path, LOOPS["cold-store"].process, Thermostat(2.5, 1.5))).loops[0].logged
    assert (logged.raising, logged.lowering) == (100, 0)
    assert (logged.raise_below, logged.lower_above) == pytest.approx((2.5, 1.5), abs=0.06)


def test_after_a_retuning_the_loop_is_the_one_that_runs_now(tmp_path):
    old, new = (OVEN.run(Pid(gain, 20), 10, 240, seed) for seed, gain in enumerate((0.25, 0.7)))
    audited = audit(OVEN.write_job(tmp_path, Trend(*map(np.hstack, zip(old, new, strict=True)))))
    assert "controller_changed" in kinds(audited) and audited.loops[0].logged.gain == pytest.approx(0.7, rel=0.02)


def test_a_shutdown_is_no_part_of_the_baseline(tmp_path):
    pid, steps = Pid(0.25, 20), itertools.count()

    def operator(*given):
        return pid(*given) * (next(steps) % 500 < 400)

    dataset = read(loop_job(tmp_path, operator=operator, runs=1, steps=3000))
    assert np.array_equal(dataset.control.today, dataset.transitions.action[:, 0] > 0)


def test_init_gives_a_loop_a_memory(tmp_path):
    loop_job(tmp_path, runs=6)
    assert 'history = "auto"' in draft_job(str(tmp_path / "logs.csv"), tmp_path / "draft.toml")


def test_a_log_of_one_row_episodes_is_refused_in_words(tmp_path):
    assert wakeline("audit", loop_job(tmp_path, runs=2), "--set", "logs.episode=time").returncode == 2


def test_a_job_with_no_memory_is_advised_to_have_one(tmp_path):
    job = loop_job(tmp_path, runs=6)
    assert "needs_memory" not in kinds(audit(job))
    assert "needs_memory" in kinds(audit(job, "logs.history=0"))


def test_moves_above_max_change_are_a_finding_and_no_refusal(tmp_path):
    job = loop_job(tmp_path, runs=6)
    assert "fast_moves" in kinds(audit(job, "actions.valve={ min = 0, max = 100, max_change = 0.5 }"))
    assert "fast_moves" not in kinds(audit(job, "actions.valve={ min = 0, max = 100, max_change = 50 }"))


def test_a_law_that_ignores_the_set_point_is_not_said_to_follow_it(tmp_path):
    rows = [row | {"pump": 4 + (500 - row["level"]) / 50} for row in tank_rows()]
    assert audit(tank_job(tmp_path, rows=rows)).loops[0].logged.set_point_weight == pytest.approx(0, abs=1e-6)


def test_random_actions_are_no_loop(tmp_path):
    assert audit(tank_job(tmp_path)).loops == []


def point_files(folder, **points):
    (folder / "logs").mkdir()
    for name, values in points.items():
        lines = [f"2026-03-14 08:{minute:02}:00,{value}" for minute, value in enumerate(values)]
        (folder / "logs" / f"{name}.csv").write_text("\n".join([f"Time,{name}", *lines, ""]))
    logs = 'path="logs"\ntime="Time"\nstates=["zone", "wanted"]\nreward="-abs(zone - wanted)"'
    (folder / "job.toml").write_text(f"[logs]\n{logs}\n[actions]\ndamper={{ min=0, max=100 }}")
    return folder / "job.toml"


def test_a_file_for_each_point_is_joined_by_time(tmp_path):
    data = read(point_files(tmp_path, zone=[20, 21, 23, 22], wanted=[22] * 4, damper=[50, 40, 30, 35])).transitions
    assert np.column_stack([data.state, data.action, data.reward]).tolist() == [
        [20, 22, 50, -2],
        [21, 22, 40, -1],
        [23, 22, 30, -1],
    ]


def test_a_point_with_no_file_is_named(tmp_path):
    assert '"wanted"' in refusal(read, point_files(tmp_path, zone=[20, 21, 23], damper=[50, 40, 30]))
