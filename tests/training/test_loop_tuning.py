"""`tune` on a closed-loop log, and its policy on the true plant."""

import json
import re
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from loop_support import (
    BRIEFLY,
    DEAD_TIME,
    GAIN,
    LAG,
    LIMITED,
    MAX_CHANGE,
    OVEN,
    SLUGGISH,
    in_charge,
    loop_job,
    true_return,
)
from support import refusal, result_in, wakeline
from wakeline import Policy, load_job, train, tune
from wakeline.simulators.processes import LOOPS
from wakeline.simulators.processes.operators import Pid
from wakeline_core.serving import Server

pytestmark = pytest.mark.xdist_group("loop")  # So that its run is made once.
MINUTE = 60
WELL_TUNED = Pid(1.3, 10)  # Within a few per cent of the best PI.


def tuned(job, *overrides, **options):
    return tune(load_job(job, [*BRIEFLY, *overrides]), job.parent / "out", **options)


def picked(result):
    return next(candidate.algorithm for candidate in result.candidates if candidate.picked)


@pytest.fixture
def run(loop_run):
    return loop_run


def test_the_policy_and_the_proposed_settings_both_get_most_of_the_gain(run):
    result, logged = result_in(run), true_return()
    proposed = result["loops"][0]["proposed"]
    typed_in = Pid(proposed["gain"], proposed["integral_time"] / MINUTE, (proposed["derivative_time"] or 0) / MINUTE)
    gain, best = true_return(in_charge(run)) - logged, true_return(WELL_TUNED) - logged
    assert result["verdict"] == "better" and result["gain"]["low"] < gain < result["gain"]["high"]
    assert min(gain, true_return(typed_in) - logged) > 0.8 * best


def test_the_report_gives_the_plants_gain_dead_time_and_lag(run):
    table = re.search(r'<table id="responses">.*?</table>', (run / "report.html").read_text(), re.DOTALL)[0]
    gain, dead_time, lag = (float(cell) for cell in re.findall(r'<td class="figure">([\d.]+)', table))
    assert (gain, lag / MINUTE) == pytest.approx((GAIN, LAG), rel=0.3)
    assert dead_time / MINUTE == pytest.approx(DEAD_TIME, abs=1)


def test_the_file_has_the_memory_ports_and_runs_without_wakeline(run):
    session = onnxruntime.InferenceSession(run / "policy.onnx")
    inputs, outputs = (
        {port.name: port.shape[1] for port in ports} for ports in (session.get_inputs(), session.get_outputs())
    )
    width = inputs["memory"]
    assert inputs == {"state": 2, "last_action": 1, "memory": width}
    assert outputs == {"action": 1, "next_memory": width, "in_range": 1}
    given = {"state": [[50, 50]], "last_action": [[37]], "memory": np.zeros((1, width))}
    (action,) = session.run(["action"], {name: np.float32(value) for name, value in given.items()})
    assert action.item() == pytest.approx(37, abs=0.5)


def test_it_takes_over_without_a_bump_after_watching_a_manual_spell(run):
    controller = Policy(run).controller()
    for _ in range(120):
        action = controller.step([49.5, 50], [30])
    assert action.item() == pytest.approx(30, abs=0.5)


def test_it_keeps_to_max_change_and_does_not_wind_up_at_a_limit(run):
    controller, actions = Policy(run).controller(), [50.0]
    for step in range(400):  # The set point is out of the plant's reach, and then is brought back.
        actions.append(controller.step([45 + step % 20 / 5, 70], actions[-1:]).item())
    for _ in range(3):
        actions.append(controller.step([49, 30], actions[-1:]).item())
    assert np.abs(np.diff(actions)).max() <= MAX_CHANGE + 1e-4
    assert actions[400] == 100 and actions[-1] < 100 - MAX_CHANGE


def test_a_last_action_beyond_the_limits_does_not_wind_it_up(run):
    controller = Policy(run).controller()
    first = controller.step([56, 50], [107])
    assert controller.in_range and controller.step([56, 50], first) < 100


@pytest.mark.parametrize("reading", [np.nan, np.inf, -9999])
def test_a_bad_reading_holds_the_action_and_is_forgotten(run, reading):
    hit, spared = Policy(run).controller(), Policy(run).controller()
    for controller in (hit, spared):
        controller.step([49, 50], [40])
    assert hit.step([reading, 50], [41]).item() == 41 and not hit.in_range
    assert hit.step([49, 50], [41]) == spared.step([49, 50], [41]) and hit.in_range


def test_no_call_goes_without_the_last_action(run):
    assert "last_action" in refusal(Policy(run).act, [[50, 50]])
    assert "last_action" in refusal(Policy(run).controller().step, [50, 50])
    assert "--last-action" in wakeline("predict", run, "--state", "50,50").stderr


def test_predict_takes_the_last_action_from_the_rows_and_shows_the_verdict(run, tmp_path):
    lines = (run.parent / "logs.csv").read_text().splitlines()[:30]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    answers = [json.loads(line) for line in wakeline("predict", run, tmp_path / "rows.csv").stdout.splitlines()]
    rows, controller = np.array([line.split(",")[2:] for line in lines[1:]], float), Policy(run).controller()
    expected = [
        controller.step(row[:2], before[2:]).item() for row, before in zip(rows, [rows[0], *rows], strict=False)
    ]
    assert [answer["action"]["valve"] for answer in answers] == pytest.approx(expected)
    assert {answer["verdict"] for answer in answers} == {"better"}


def test_the_endpoint_hands_the_memory_to_its_caller(run):
    server, controller, request = Server(Policy(run), version=1), Policy(run).controller(), {"last_action": [[40]]}
    for state in ([49, 50], [48, 50]):
        reply, _ = server.answer(request | {"inputs": [state]})
        assert reply["action_recommendation_mean"] == [controller.step(state, [40]).tolist()]
        request["memory"] = reply["next_memory"]
    assert "last_action" in refusal(server.answer, {"inputs": [[49, 50]]})


def test_a_law_is_a_valid_start_and_is_kept_while_nothing_beats_it(run, tmp_path):
    job = load_job(run.parent / "job.toml", [*BRIEFLY, LIMITED])
    result = train(job, tmp_path, start_from=run)
    assert result.warm_started and result.verdict == "better"
    assert [candidate.algorithm for candidate in result.candidates if candidate.picked] == ["earlier"]
    earlier, kept = (Policy(folder).controller() for folder in (run, tmp_path))
    for state in ([49, 50], [47, 50], [47, 55]):
        assert kept.step(state, [40]) == earlier.step(state, [40])


@pytest.mark.parametrize(("history", "most_cost"), [("auto", 1.02), (0, 1.5)])
@pytest.mark.slow
def test_with_no_basis_the_export_is_a_copy_of_the_controller(tmp_path, history, most_cost):
    process = replace(OVEN, set_point_reach=0)
    result = tuned(loop_job(tmp_path, process, history=history), "tune.conservative_weight=0.001", "tune.candidates=2")
    assert (result.verdict, result.cause, picked(result)) == ("cannot_tell", "actions_never_vary", "logged_law")
    assert result.loops[0].proposed is None
    assert true_return(in_charge(tmp_path / "out"), process) > most_cost * true_return(SLUGGISH(), process)
    far_beyond_the_log = Policy(tmp_path / "out").controller()
    far_beyond_the_log.step([90, 50], [50])
    assert far_beyond_the_log.in_range
    assert (tmp_path / "out/favourite.onnx").exists() == bool(result.favourite)


def test_train_warns_when_it_exports_what_it_could_not_judge(tmp_path, caplog):
    train(load_job(loop_job(tmp_path, replace(OVEN, set_point_reach=0), runs=8), BRIEFLY), tmp_path / "out")
    assert "could not be judged" in caplog.text


@pytest.mark.slow
def test_a_thermostat_gets_a_narrower_band(tmp_path):
    process, logged = LOOPS["cold-store"]
    result = tuned(loop_job(tmp_path, process, logged()))
    before, after = (process.run(logged(), 50, 240, 1, operator) for operator in (None, in_charge(tmp_path / "out")))
    assert result.verdict == "better" and process.returns(after).mean() > 0.8 * process.returns(before).mean()
    assert set(np.unique(after.action)) == {0, 100}
    # The PI settings are for a valve that modulates, and hold the same process closer than the switch does.
    settings = next(tuning.settings for tuning in result.loops[0].tunings if tuning.name == "medium")
    modulated = process.run(logged(), 50, 240, 1, Pid(settings.gain, settings.integral_time / 60))
    errors = [np.abs(np.diff(trend.state, axis=2)).mean() for trend in (modulated, before)]
    assert errors[0] < 0.8 * errors[1]
