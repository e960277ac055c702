"""Settings, margins, figures and health, against python-control and against plants whose faults are known."""

import json
from dataclasses import replace

import control
import numpy as np
import pytest

from loop_support import BRIEFLY, DEAD_TIME, GAIN, LAG, OVEN, SLUGGISH, STEPS, loop_job, true_return
from support import read, refusal, wakeline
from wakeline import audit_logs, draft_job, evaluate, load_job, survey, tune
from wakeline.control.laws import PidLaw
from wakeline.judge.margins import frequency_response, margins_of
from wakeline.plant.step_figures import settles, step_figures
from wakeline.simulators.processes import LOOPS
from wakeline.simulators.processes.operators import Pid
from wakeline.simulators.processes.site import sticking, write_site
from wakeline_core.result import PidSettings

pytestmark = pytest.mark.xdist_group("settings")
S, Z = control.tf("s"), control.tf([1, 0], [1], 60)
KEPT = np.exp(-1 / LAG)
PLANT = GAIN * (1 - KEPT) / (Z - KEPT) / Z**DEAD_TIME


def stating(**keys):
    return [f"actions.valve.controller.{key}={value}" for key, value in keys.items()]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return loop_job(tmp_path_factory.mktemp("oven"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "law"),
    [
        ({"p": 2, "i": 300, "d": 20}, 2 * (1 + 1 / (300 * S) + 20 * S)),
        ({"p": 2, "i": 0.5, "d": 0.4, "form": "parallel", "time_unit": "min"}, 2 + 0.5 / (60 * S) + 24 * S),
        ({"p": 2, "i": 5, "d": 1, "form": "series", "time_unit": "min"}, 2 * (1 + 1 / (300 * S)) * (1 + 60 * S)),
        ({"p": 40, "i": 0.2, "p_unit": "band", "span": 250, "i_unit": "repeats_per_minute"}, 1 + 1 / (300 * S)),
        ({"p": 2, "i": 300, "acting": "direct"}, -2 - 2 / (300 * S)),
    ],
)
def test_stated_settings_win_in_any_form_and_come_back_as_they_were_typed(job, tmp_path, keys, law):
    loop = evaluate(load_job(job, [BRIEFLY[-1], *stating(**keys)]), {"valve": {"p": 1}}, tmp_path).loops[0]
    logged, typed = loop.logged, loop.tunings[0].typed
    ideal = logged.gain * (1 + 1 / (logged.integral_time * S) + (logged.derivative_time or 0) * S)
    assert ideal(0.01j) == pytest.approx(law(0.01j))
    assert [typed[key] for key in "pid"] == pytest.approx([keys.get(key, 0) for key in "pid"])


def true_margins(settings):
    gain, back = settings.gain, 1 - 1 / Z
    loop = PLANT * (
        gain + gain * 60 / settings.integral_time / back + gain * (settings.derivative_time or 0) / 60 * back
    )
    frequencies = np.geomspace(1e-4, 3.1, 3000) / 60
    factor, phase, distance, _, crossing, _ = control.stability_margins(control.frd(loop, frequencies, smooth=True))
    return factor, phase, np.radians(phase) / crossing, 1 / distance


@pytest.mark.parametrize("terms", [(0.4, 12, 0), (1.5, 8, 1.5)])
def test_margins_are_exact_for_a_known_step_response(terms):
    gain, integral_time, derivative_time = terms
    law = PidLaw(
        action=0,
        measurement=0,
        set_point=1,
        proportional=gain,
        integral=gain / integral_time,
        derivative=gain * derivative_time,
    )
    found = margins_of(law, frequency_response(GAIN * (1 - KEPT ** (np.arange(1, 200) - DEAD_TIME).clip(0))), 60)
    truth = true_margins(PidSettings(gain=gain, integral_time=60 * integral_time, derivative_time=60 * derivative_time))
    assert (found.gain, found.phase, found.delay, found.peak_sensitivity) == pytest.approx(truth, rel=0.005)


def true_error(controller):
    trend = OVEN.run(SLUGGISH(), 100, STEPS, 1, controller)
    return np.abs(trend.state[1:, :, 0] - trend.state[:-1, :, 1]).mean()


@pytest.mark.slow
def test_three_tunings_have_the_true_plants_margins_and_figures(job, tmp_path):
    result = tune(load_job(job, [*BRIEFLY, "tune.refine=false"]), tmp_path)
    tunings = {tuning.name: tuning for tuning in result.loops[0].tunings}
    for name, peak in (("slow", 1.2), ("medium", 1.4), ("fast", 1.8)):
        own, margins = tunings[name], tunings[name].margins
        found = margins.gain, margins.phase, margins.delay, margins.peak_sensitivity
        assert found == pytest.approx(true_margins(own.settings), rel=0.3) and found[3] == pytest.approx(peak, rel=0.1)
        # The held-out rows have luck of their own, so the figure is taken as a share of today's.
        share = true_error(Pid(own.settings.gain, own.settings.integral_time / 60)) / true_error(None)
        assert own.figures.mean_error / result.figures[0].before.mean_error == pytest.approx(share, rel=0.2)
        assert own.verdict == "better"
    assert tunings["fast"].figures.overshoot > tunings["slow"].figures.overshoot
    assert tunings["fast"].figures.travel > tunings["slow"].figures.travel > result.figures[0].before.travel
    assert tunings["logged"].text == "P 0.25, I 1200 s (ideal form, reverse acting)"
    assert tunings["medium"].text in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("p", "i", "verdict", "stable"), [(1.2, 10, "better", True), (0.1, 40, "worse", True), (5, 4, "worse", False)]
)
@pytest.mark.slow
def test_what_if_i_type_these(job, tmp_path, p, i, verdict, stable):
    done = wakeline("evaluate", job, "--pid", f"p={p}, i={i * 60}", "--out", tmp_path, "--set", BRIEFLY[-1])
    result = json.loads((tmp_path / "result.json").read_text())
    assert (done.returncode, result["verdict"]) == (0, verdict)
    assert result["loops"][0]["tunings"][1]["margins"]["stable"] == stable
    if stable:
        assert result["gain"]["estimate"] == pytest.approx(true_return(Pid(p, i)) - true_return(), rel=0.3)


def test_unclear_settings_are_refused(job, tmp_path):
    for settings, word in (({"pump": {"p": 1}}, "valve"), ({"": {"q": 1}}, "p, i and d"), ({"": {"i": 3}}, "give p")):
        assert word in refusal(evaluate, load_job(job), settings, tmp_path)


@pytest.mark.parametrize(
    ("process", "pid", "fault", "advice"),
    [
        (OVEN, (1.1, 10), None, ""),
        (OVEN, (3.55, 10), "oscillation", "lower the gain"),
        (OVEN, (0.2, 1.05), "oscillation", "lengthen the integral time"),
        (replace(OVEN, delivery=sticking(2.0)), (1.1, 10), "sticking_valve", "valve"),
        (OVEN, (0.08, 10), "sluggish", "Raise the gain"),
        (LOOPS["valve-curve"].process, (0.8, 10), "sluggish", ""),
    ],
)
def test_health_tells_a_sticking_valve_from_bad_tuning(tmp_path, process, pid, fault, advice):
    job = loop_job(tmp_path, replace(process, set_point_steps=400), Pid(*pid), runs=1, steps=4000)
    (health,) = audit_logs(read(job)).health
    assert health.fault == fault and advice in health.advice
    if fault == "oscillation":
        poles = control.feedback(PLANT * pid[0] * (1 + Z / pid[1] / (Z - 1))).poles()
        assert health.oscillation.period == pytest.approx(120 * np.pi / abs(np.angle(max(poles, key=abs))), rel=0.1)
    assert health.sticking == (pytest.approx(2, rel=0.15) if fault == "sticking_valve" else None)


@pytest.mark.parametrize("name", ["heat-exchanger", "tank-level", "column", "cold-store"])
@pytest.mark.slow
def test_init_finds_a_loop_with_no_header_by_its_behaviour(tmp_path, name):
    process, logged = LOOPS[name]
    trend, loops = process.run(logged(), 1, 4000, 0), process.loops
    np.savetxt(tmp_path / "log.txt", np.column_stack([trend.action[:, 0], trend.state[:, 0]]), "%.3f", ",")
    draft_job(str(tmp_path / "log.txt"), tmp_path / "job.toml", loop=True)
    found = audit_logs(read(tmp_path / "job.toml")).loops
    assert {(loop.action, loop.measurement, loop.set_point) for loop in found} == {
        tuple(f"column{1 + loop + part * loops}" for part in range(3)) for loop in range(loops)
    }
    assert all(bool(action.values) == process.on_off for action in load_job(tmp_path / "job.toml").actions.values())


def test_init_leaves_out_manual_rows_and_a_feedback_and_without_the_flag_asks_for_no_memory(tmp_path):
    trend, rows = OVEN.run(SLUGGISH(), 1, 2000, 0), ["TIC1.PV,TIC1.SP,TIC1.OP,TIC1.MODE,Valve feedback"]
    for row, ((pv, sp), (op,)) in enumerate(zip(trend.state[:, 0], trend.action[:, 0], strict=True)):
        rows.append(f"{pv:.2f},{sp:.2f},{op:.3f},AUTO,{op + 0.1:.3f}" if row < 1800 else f"{pv:.2f},{sp:.2f},40,MAN,40")
    (tmp_path / "log.csv").write_text("\n".join(rows))
    for loop in (True, False):
        text = draft_job(str(tmp_path / "log.csv"), tmp_path / f"{loop}.toml", loop=loop)
        job = load_job(tmp_path / f"{loop}.toml")
        assert (list(job.actions), job.logs.states, job.has_memory) == (["TIC1.OP"], ("TIC1.PV", "TIC1.SP"), loop)
        assert len(read(tmp_path / f"{loop}.toml").transitions) == 1799 and (loop or "--loop" in text)


@pytest.mark.slow
def test_a_survey_finds_the_loops_and_puts_no_guess_above_a_proven_gain(tmp_path):
    truth = write_site(tmp_path / "site.csv", ["", "sluggish", "", "ringing"], 3000, seed=0)
    loops = survey(str(tmp_path / "site.csv"), tmp_path / "out").loops
    found = [(loop.measurement, loop.set_point, loop.action) for loop in loops]
    assert set(found) == {loop.tags for loop in truth} and found[0] == truth[3].tags
    guessed = [loop for loop in loops if loop.verdict != "better"]
    assert loops[-len(guessed) :] == guessed and guessed[0].measurement == truth[1].tags[0]
    assert guessed[0].health.fault == "sluggish"
    assert json.loads((tmp_path / "out/survey.json").read_text())["loops"][0]["proposed"]["gain"]
    assert read(tmp_path / "out" / loops[0].job).action_names == [loops[0].action]


def test_the_wrong_sign_is_unstable_on_a_level():
    level = frequency_response(0.01 * np.arange(1, 201))
    for sign in (1, -1):
        law = PidLaw(action=0, measurement=0, set_point=1, proportional=5.0 * sign, integral=0.05 * sign)
        loop = 0.01 / (Z - 1) * (law.proportional + law.integral / (1 - 1 / Z))
        assert margins_of(law, level, 60).stable == (np.abs(control.feedback(loop).poles()).max() < 1) == (sign > 0)


def test_a_lag_with_a_wandering_tail_is_not_read_as_a_level():
    steps = np.arange(800)
    response = 1 - np.exp(-steps / 40) + 0.3 * np.sin(np.pi * (steps / 400 - 1).clip(0))
    figures = step_figures(response, settles(response))
    assert (figures.gain, figures.time_constant) == pytest.approx((1, 40), rel=0.05)


def limited_pi(form, gain, rate):
    """A PI that knows only its own integral, as on a small controller. The set point's steps take it to its limits."""
    integral = 50.0

    def operator(state, *_):
        nonlocal integral
        error = state[:, 1:2] - state[:, :1]
        summed, room = integral + rate * error, np.array([35, 65])[:, None, None] - gain * error
        integral = {
            "stops": np.clip(summed, np.minimum(integral, room[0]), np.maximum(integral, room[1])),
            "tracks": np.clip(summed, *room),
            "clamped": np.clip(summed, 35, 65),
            "winds_up": summed,
        }[form]
        return np.clip(integral + gain * error, 35, 65)

    return operator


@pytest.mark.parametrize("form", ["stops", "tracks", "clamped", "winds_up"])
@pytest.mark.slow
def test_typed_settings_meet_the_limits_as_the_logged_controller_does(tmp_path, form):
    job = loop_job(tmp_path, operator=limited_pi(form, 2, 0.25))
    limits = ["actions.valve.min=35", "actions.valve.max=65"]
    result = evaluate(load_job(job, [BRIEFLY[-1], *limits]), {"valve": {"p": 2, "i": 300}}, tmp_path)
    logged, typed = (OVEN.run(limited_pi(form, 2, rate), 24, STEPS, seed=0) for rate in (0.25, 2 * 60 / 300))
    assert result.loops[0].logged.at_a_limit == form
    assert result.gain.low < (OVEN.returns(typed) - OVEN.returns(logged)).mean() < result.gain.high
