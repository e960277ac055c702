"""What the audit makes of a loop that scans faster than it is logged: historians, analysers, operators and loads."""

import numpy as np
import pytest

from fast_plant import FastLoop, between_stored_points, drafted, export, tags, with_a_deadband
from wakeline import audit_logs, read_logs
from wakeline.compute.lag import first_order_lag

RECORDINGS = {"averaged", "interpolated", "deadband", "held"}


def audited(file, *overrides):
    audit = audit_logs(read_logs(drafted(file, *overrides)))
    return audit, {finding.kind for finding in audit.findings}


@pytest.mark.parametrize(
    ("kept", "mean", "kind"),
    [
        (lambda values: values, False, None),
        (lambda values: (values * 4).round() / 4, False, None),
        (lambda values: values, True, "averaged"),
        (lambda values: with_a_deadband(values, 0.5), False, "deadband"),
        (lambda values: between_stored_points(values, 0.5), False, "interpolated"),
        (
            lambda values: np.interp(np.arange(len(values)), np.arange(0, len(values), 60), values[::60]),
            False,
            "interpolated",
        ),
    ],
)
def test_rows_that_are_no_samples_are_named_and_blame_no_valve(tmp_path, kept, mean, kind):
    measured, wanted, output = FastLoop().run()
    audit, kinds = audited(export(tmp_path, tags("TIC1", (kept(measured), wanted, kept(output))), mean=mean))
    assert kinds & RECORDINGS == {kind} - {None} and not audit.health[0].sticking
    assert kind in (None, "averaged") or (all(loop.is_rough for loop in audit.loops) and not audit.health[0].step)


@pytest.mark.slow
def test_an_analysers_loop_is_read_at_its_own_period_whatever_its_phase(tmp_path):
    signals = FastLoop(scan=120, analyser=120).run(hours=24)[:, 50:]
    audit, kinds = audited(file := export(tmp_path, tags("AIC1", signals)))
    logged = audit.loops[0].logged
    assert (logged.gain, logged.integral_time, logged.scan_time) == pytest.approx((0.6, 240, 120), rel=0.01)
    assert "held" not in kinds
    file.with_name("job.toml").unlink()
    audit, kinds = audited(file, "logs.period=10")
    assert "held" in kinds and audit.health[0].manual == 0


@pytest.mark.slow
def test_a_long_integral_time_is_recovered_under_noise_and_a_ringing_level_gets_the_cure_that_works(tmp_path):
    level = FastLoop(gain=1, integral_time=400, plant_gain=1, lag=0, dead_time=150, noise=0.4, steps=1)
    audit = audited(export(tmp_path, tags("LIC1", level.run(hours=40)), 15))[0]
    assert audit.loops[0].logged.integral_time == pytest.approx(400, rel=0.1)
    assert audit.health[0].step == {"integral_time": 2}
    cured = FastLoop(**vars(level) | {"integral_time": 800})
    assert cured.error() < 0.95 * level.error()


def test_an_operator_who_keeps_nudging_is_no_part_of_the_controller(tmp_path):
    audit = audited(export(tmp_path, tags("TIC1", FastLoop(nudges=True).run())))[0]
    assert audit.health[0].manual == pytest.approx(1 / 3, abs=0.02)
    assert (audit.loops[0].logged.gain, audit.loops[0].logged.integral_time) == pytest.approx((0.6, 240), rel=0.05)


def test_a_law_under_a_foreseeing_operator_is_rough_and_keeps_an_integral(tmp_path):
    (loop,) = audited(export(tmp_path, tags("TIC1", FastLoop(foresight=0.8, steps=0, noise=0.02).run())))[0].loops
    assert loop.is_rough and loop.logged.integral_time > 0


def test_a_tag_is_a_load_only_if_the_loop_does_not_move_it(tmp_path):
    random = np.random.default_rng(1)
    weather, drift = 60 * first_order_lag(random.normal(size=(2, 36_000)), 1 / 900)
    signals = FastLoop().run(load=weather)
    pressure = drift + first_order_lag(signals[2] - 50, 1 / 60)
    job = drafted(export(tmp_path, tags("TIC1", signals) | {"weather": weather, "pressure": pressure}))
    assert job.logs.states == ("TIC1.PV", "TIC1.SP", "weather")


@pytest.mark.slow
def test_a_level_that_rings_for_want_of_gain_is_given_more(tmp_path):
    level = FastLoop(gain=1, integral_time=150, plant_gain=1, lag=0, dead_time=5, noise=0.02, steps=0)
    step = audited(export(tmp_path, tags("LIC1", level.run(hours=60)), 30))[0].health[0].step
    cured = FastLoop(**vars(level) | {name: getattr(level, name) * factor for name, factor in step.items()})
    assert cured.error() < 0.9 * level.error()


def test_a_set_point_that_steps_up_and_down_in_turn_is_no_oscillation(tmp_path):
    random = np.random.default_rng(1)
    wanted = 50 + np.repeat(random.uniform(1, 4, 30) * (-1) ** np.arange(30) + np.linspace(-9, 9, 30), 1200)
    health = audited(export(tmp_path, tags("TIC1", FastLoop(gain=0.3).run(wanted=wanted))))[0].health[0]
    assert health.mean_error > 1 and not health.oscillation
