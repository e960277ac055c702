"""What may be called better, or printed as something to type, on loops whose truth is known."""

import numpy as np
import pytest

from fast_plant import FastLoop, drafted, export, tags, with_a_deadband
from wakeline import evaluate, survey
from wakeline.compute.lag import first_order_lag

pytestmark = pytest.mark.slow


def typed(file, p, i=0):
    return evaluate(drafted(file), {"": {"p": p, "i": i}}, file.parent)


@pytest.mark.parametrize(
    ("loop", "spoil", "cause"),
    [
        (FastLoop(), lambda *signals: signals, None),
        (FastLoop(play=2.5), lambda *signals: signals, "sticking_valve"),
        (FastLoop(), lambda pv, sp, op: (with_a_deadband(pv, 0.5), sp, op), "compressed_log"),
        (FastLoop(), lambda pv, sp, op: (sp, pv, op), "roles_disagree"),
    ],
)
def test_good_settings_are_better_only_where_the_log_can_vouch_for_them(tmp_path, loop, spoil, cause):
    result = typed(export(tmp_path, tags("TIC1", spoil(*loop.run()))), 1.6, 130)
    assert (result.verdict, result.cause) == ("cannot_tell" if cause else "better", cause)
    assert (result.gain is None) == bool(cause)
    if not cause:
        figures = result.figures[0]
        truth = FastLoop(gain=1.6, integral_time=130).error() / loop.error()
        assert figures.after.mean_error / figures.before.mean_error == pytest.approx(truth, abs=0.1)


def test_settings_that_gain_with_no_margin_are_not_better(tmp_path):
    file = export(tmp_path, tags("TIC1", FastLoop(gain=3.5, integral_time=3000).run()))
    result = typed(file, 4, 200)  # The ultimate gain is about 6.
    assert result.gain.estimate > 0 and (result.verdict, result.cause) == ("cannot_tell", "little_margin")


def test_an_operators_poor_spells_do_not_flatter_a_worse_tuning(tmp_path):
    file = export(tmp_path, tags("TIC1", FastLoop(gain=1.6, integral_time=130, nudges=True).run()))
    assert FastLoop(gain=1, integral_time=130).error() > 1.1 * FastLoop(gain=1.6, integral_time=130).error()
    assert typed(file, 1, 130).verdict != "better"


def test_averages_of_a_well_tuned_loop_give_no_bolder_settings(tmp_path):
    file = export(tmp_path, tags("TIC1", FastLoop(gain=1.7, integral_time=130).run(hours=30)), 60, mean=True)
    (loop,) = survey(str(file), tmp_path / "out").loops
    assert loop.verdict != "better" and not loop.proposed and not loop.typed


def test_a_slave_may_not_double_the_gain_of_its_masters_loop(tmp_path):
    wanted = 50 + 40 * first_order_lag(np.random.default_rng(0).normal(size=36_000), 1 / 60)
    slave = FastLoop(gain=1, integral_time=np.inf, plant_gain=1, lag=40, dead_time=10)
    result = typed(export(tmp_path, tags("FIC1", slave.run(wanted=wanted)), 5), 1, 200)
    assert result.loops[0].measurement == "FIC1.PV" and result.gain.estimate > 0
    assert (result.verdict, result.cause) == ("cannot_tell", "upsets_its_master")


@pytest.mark.parametrize("scan", [1, 30])
def test_proposed_settings_keep_the_controllers_scan_and_truly_gain(tmp_path, scan):
    today = FastLoop(scan=scan)
    (loop,) = survey(str(export(tmp_path, tags("TIC1", today.run()))), tmp_path / "out").loops
    settings = loop.proposed
    assert loop.verdict == "better" and settings.scan_time == loop.logged.scan_time and not settings.derivative_time
    truth = FastLoop(gain=settings.gain, integral_time=settings.integral_time, scan=scan).error() / today.error()
    assert 1 - loop.error_cut == pytest.approx(truth, abs=0.12)
