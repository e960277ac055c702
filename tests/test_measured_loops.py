"""The example jobs for measured logs, against what their sources state."""

import csv
import shutil

import numpy as np
import pytest

from pid_policy import save_pid
from support import ROOT, sample
from wakeline import audit_logs, draft_job, evaluate, load_job, read_logs, survey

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
    assert audit_logs(read_logs(rig(tmp_path / "more", range(17, 24)))).loops[0].logged.at_a_limit == "clamped"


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("logs", "states", "actions", "kind"),
    [
        ("lbnl-cooling-coil", ("Supply_Air_Temp", "SA_Clg_Stpt"), {"Clg_Coil_Valve"}, "oscillation"),
        ("peltier-40-tunings", ("oven_c", "set_c"), {"output"}, "loop"),
        ("open-fdd-ahu", ("SAT (°F)", "Eff SAT Sp (°F)"), {"Clg Vlv Cmd (%)", "Prht Vlv Cmd (%)"}, "split_range"),
        ("plant-flow-loop", ("FT_211",), {"FV_211"}, "no_set_point"),
    ],
)
def test_init_poses_each_measured_loop(tmp_path, logs, states, actions, kind):
    draft_job(str(sample(f"closed-loop/{logs}")), tmp_path / "job.toml", loop=True)
    job = load_job(tmp_path / "job.toml")
    assert job.logs.states[:2] == states and actions <= set(job.actions) <= {*actions, "OA Damper Cmd (%)"}
    assert bool(job.logs.where) == (kind == "split_range") and kind in [
        f.kind for f in audit_logs(read_logs(job)).findings
    ]


def test_the_coil_logged_every_five_minutes_gives_no_false_law_and_stated_settings_win(tmp_path):
    points = ["Supply_Air_Temp", "SA_Clg_Stpt", "OA_Temp", "VFD_Fan_Feedback", "Clg_Coil_Valve"]
    files = [sample(f"closed-loop/lbnl-cooling-coil/{point}.mos.gz") for point in points]
    tables = [np.loadtxt(file, skiprows=4, delimiter=",", max_rows=75_000)[::60] for file in files]
    rows, header = np.column_stack([tables[0][:, 1], *(own[:, 2] for own in tables)]), ",".join(["Unix_Time", *points])
    np.savetxt(tmp_path / "slow.csv", rows, "%.3f", ",", header=header, comments="")
    recovered = audit_logs(read_logs(example("cooling-coil", tmp_path / "slow.csv")))
    assert not recovered.loops and recovered.health[0].fault == "logged_too_slowly"
    stated = [f"actions.Clg_Coil_Valve.controller.{key}" for key in ("p=1", "i=30", "scan_time=15")]
    logged = audit_logs(read_logs(example("cooling-coil", tmp_path / "slow.csv", *stated))).loops[0].logged
    assert (logged.gain, logged.integral_time, logged.scan_time) == pytest.approx((-1, 30, 15))


@pytest.mark.slow
def test_sticking_valves_are_found_on_refinery_records_and_none_is_told_to_raise_its_gain(tmp_path):
    found = {"stiction_data": [], "non-stiction_data": []}
    shutil.unpack_archive(sample("closed-loop/refinery-stiction/plant_data.zip"), tmp_path)
    for number, file in enumerate(sorted(tmp_path.glob("*/*.txt"))):
        draft_job(str(file), tmp_path / f"{number}.toml", loop=True)
        found[file.parent.name] += audit_logs(read_logs(load_job(tmp_path / f"{number}.toml"))).health[:1]
    sticking, healthy = found.values()
    assert (len(sticking), len(healthy)) == (18, 23)
    assert sum(own.fault == "sticking_valve" for own in sticking) >= 15
    assert not any(own.sticking for own in healthy) and not any("Raise" in own.advice for own in sticking)


@pytest.mark.slow
def test_the_motors_error_under_its_measured_pi_is_forecast_from_another_controllers_run(tmp_path):
    logs = f"[logs]\npath = '{sample('closed-loop/dc-motor/repetitive_step.csv')}'\nhistory = 'auto'\n"
    columns = "states = ['Channel 2', 'Channel 1']\nreward = '-abs(next(`Channel 2`) - `Channel 1`)'\n"
    (tmp_path / "job.toml").write_text(logs + columns + "[actions]\n'Channel 4' = { min = -100, max = 100 }")
    result = evaluate(load_job(tmp_path / "job.toml"), {"": {"p": 0.926, "i": 356}}, tmp_path)
    assert result.verdict == "worse" and result.figures[0].after.mean_error == pytest.approx(20.07, rel=0.15)


@pytest.mark.slow
def test_the_rigs_runs_with_a_lasting_offset_are_given_an_integral(tmp_path):
    (tmp_path / "logs").mkdir()
    for run in (6, 7, 9, 10, 11, 12, 14, 15):
        shutil.copy(*sample("closed-loop/peltier-quarter-second").glob(f"run{run}-*"), tmp_path / "logs")
    (loop,) = survey(str(tmp_path / "logs"), tmp_path / "out").loops
    assert loop.verdict == "better" and loop.proposed.integral_time and not loop.logged.integral_time


@pytest.mark.slow
def test_the_reactors_detuned_temperature_loop_gains_from_far_more_integral_action(tmp_path):
    logs = f"[logs]\npath = '{sample('closed-loop/tennessee-eastman/site.csv.gz')}'\ntime = 'Timestamp'\n"
    columns = (
        "states = ['TIC118.PV', 'TIC118.SP']\nreward = '-abs(next(`TIC118.PV`) - `TIC118.SP`)'\nhistory = 'auto'\n"
    )
    (tmp_path / "job.toml").write_text(logs + columns + "[actions]\n'TIC118.OP' = { min = 0, max = 100 }")
    result = evaluate(load_job(tmp_path / "job.toml", ["judge.model_updates=300"]), {"": {"p": 7, "i": 200}}, tmp_path)
    assert result.verdict == "better" and result.loops[0].tunings[1].margins.stable
