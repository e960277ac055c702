"""The example jobs for measured logs, against what their sources state."""

import csv
import shutil

import pytest

from pid_policy import save_pid
from support import ROOT, sample
from wakeline import audit_logs, evaluate, load_job, read_logs

COUNTS = 11.4  # The rig's law works in ADC counts: this many to the degree.
SECOND_MINUTE = "logs.reward=-abs(oven_c - set_c) * (set_c > 25.5)"


def example(name, logs, *overrides):
    return load_job(ROOT / "examples" / name / "job.toml", [f"logs.path={logs}", "judge.model_updates=300", *overrides])


def rig(folder, runs, *overrides):
    for run in runs:
        shutil.copytree(sample(f"closed-loop/peltier-40-tunings/run{run}"), folder / f"logs/run{run}")
    return example("peltier-rig", folder / "logs", *overrides)


def test_the_rigs_settings_are_recovered_through_its_saturation(tmp_path):
    logged = audit_logs(read_logs(rig(tmp_path, [37]))).loops[0].logged
    assert (logged.gain, logged.integral_time, logged.derivative_time) == pytest.approx((32 * COUNTS, 64, 1), rel=0.05)


@pytest.mark.parametrize(("run", "p", "i", "verdict"), [(10, 4, 0, "worse"), (15, 16, 0.5, "better")])
def test_the_rigs_error_under_another_tuning_is_forecast(tmp_path, run, p, i, verdict):
    with sample(f"closed-loop/peltier-40-tunings/run{run}/tune.csv").open() as file:
        rows = [(float(row["oven_c"]), float(row["set_c"])) for row in csv.DictReader(file)]
    measured = sum(abs(oven - wanted) for oven, wanted in rows if wanted > 25.5)
    law = save_pid(tmp_path / "law.onnx", p * COUNTS, i * COUNTS, states=3, limits=(0, 205), bumpless=False)
    result = evaluate(rig(tmp_path, range(17, 24), SECOND_MINUTE), law, tmp_path)
    assert -(result.baseline_return + result.gain.estimate) == pytest.approx(measured, rel=0.15)
    assert result.verdict == verdict


def test_a_swinging_pendulum_is_no_loop(tmp_path):
    logs = f"[logs]\npath = '{sample('rllib-pendulum/pendulum_medium_sac_50eps.zip')}'"
    (tmp_path / "job.toml").write_text(logs + "\n[actions]\nactions = { min = -1, max = 1 }")
    assert audit_logs(read_logs(load_job(tmp_path / "job.toml"))).loops == []


def test_the_coils_pi_is_recovered_from_a_file_for_each_point():
    (loop,) = audit_logs(read_logs(example("cooling-coil", sample("closed-loop/lbnl-cooling-coil")))).loops
    assert (loop.measurement, loop.set_point) == ("Supply_Air_Temp", "SA_Clg_Stpt")
    assert (loop.logged.gain, loop.logged.integral_time) == pytest.approx((-1, 30), rel=0.05)


@pytest.mark.parametrize(
    ("name", "logs", "kind"),
    [("air-handler", "open-fdd-ahu", "logged_too_slowly"), ("flow-loop", "plant-flow-loop", "no_set_point")],
)
def test_a_log_that_cannot_be_tuned_says_why(name, logs, kind):
    audited = audit_logs(read_logs(example(name, sample(f"closed-loop/{logs}"))))
    assert kind in [finding.kind for finding in audited.findings]
