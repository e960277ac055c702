"""Fresh logs from a plant whose change, and its moment, are known."""

import json
from dataclasses import replace

import numpy as np
import pytest

from loop_support import BRIEFLY, DEAD_TIME, GAIN, LAG, OVEN, SLUGGISH, in_charge, loop_job, true_return
from support import ROOT, refusal, wakeline
from wakeline import load_job, tune, watch
from wakeline.simulators.processes.process import Response

pytestmark = pytest.mark.xdist_group("watched")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    tune(load_job(loop_job(folder), [*BRIEFLY, "tune.refine=false"]), folder)
    return folder


def sticking(band):
    position = 0.0

    def delivery(valve, measurement, load):
        nonlocal position
        position = np.where(np.abs(valve - position) > band, valve, position)
        return position

    return delivery


def fresh(folder, process=OVEN, second=None, steps=4000):
    return load_job(process.write_job(folder, process.run(SLUGGISH(), 1, steps, 7, second)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "kind", "size"),
    [
        ({}, None, None),
        ({"upsets": 2.6, "upset_steps": 160}, None, None),
        ({"responses": (Response(0.75 * GAIN, (LAG,), DEAD_TIME),)}, "gain", 0.75),
        ({"responses": (Response(GAIN, (LAG,), DEAD_TIME + 5),)}, "dead_time", 5),
        ({"noise": 0.4}, "noisy_sensor", None),
        ({"delivery": sticking(2.5)}, "sticking_valve", None),
        ({"set_point_reach": 30}, "operating_region", None),
    ],
)
def test_a_change_is_named_with_its_size_and_the_same_plant_raises_no_alarm(run, tmp_path, changes, kind, size):
    watched = watch(fresh(tmp_path, replace(OVEN, **changes)), run)
    assert watched.status == ("changed" if kind else "unchanged"), watched.reason
    assert {change.kind for change in watched.changes} == {kind} - {None}
    assert size is None or watched.changes[0].size == pytest.approx(size, rel=0.3)
    assert watched.policy_share == 0


def test_a_stuck_sensor_is_found_with_its_row(run, tmp_path):
    trend = OVEN.run(SLUGGISH(), 1, 1500, 7)
    trend.state[1200:, :, 0] = trend.state[1200, 0, 0] + 0.01
    done = wakeline("watch", OVEN.write_job(tmp_path, trend), "--run", run, "--json")
    (change,) = json.loads(done.stdout)["changes"]
    assert (done.returncode, change["kind"]) == (0, "stuck_sensor") and change["since"].endswith("row 1202")


def test_under_the_policy_the_gain_that_was_had_stands_beside_the_promise(run, tmp_path):
    watched, truth = watch(fresh(tmp_path, second=in_charge(run)), run), true_return(in_charge(run)) - true_return()
    assert watched.status == "unchanged" and watched.policy_share > 0.9
    assert watched.realised_gain.estimate == pytest.approx(truth, rel=0.3) and watched.promised_gain.low > 0


def test_a_short_log_is_too_little_and_an_older_run_says_how_to_get_its_model(run, tmp_path):
    assert watch(fresh(tmp_path, steps=100), run).status == "too_little_data"
    assert "wakeline evaluate" in refusal(watch, fresh(tmp_path), ROOT / "tests/stored/tuned")
