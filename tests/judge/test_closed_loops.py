"""Verdicts on logs that a feedback controller wrote, against gains that the plant itself gives."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from linear_policy import LinearPolicy
from loop_support import BRIEFLY, DEAD_TIME, GAIN, OVEN, SLUGGISH, STEPS, loop_job, true_return
from pid_policy import save_pid
from support import write_csv
from wakeline import evaluate, load_job
from wakeline.simulators import PLANTS
from wakeline.simulators.processes.operators import Pid, WithOffset
from wakeline.simulators.processes.process import Trend


def judged(job, policy):
    return evaluate(load_job(job, ["judge.model_updates=400"]), policy, job.parent / "out")


def pi_file(folder, gain, integral_time):
    return save_pid(folder / "pi.onnx", gain, gain / integral_time)


@pytest.mark.parametrize(("gain", "integral_time", "verdict"), [(1.1, 10, "better"), (0.1, 30, "worse")])
def test_another_tuning_is_judged_with_no_test_signal(tmp_path, gain, integral_time, verdict):
    result = judged(loop_job(tmp_path), pi_file(tmp_path, gain, integral_time))
    assert result.verdict == verdict
    assert result.gain.low < true_return(Pid(gain, integral_time)) - true_return() < result.gain.high


def test_an_unstable_tuning_is_worse_although_it_leaves_the_data(tmp_path):
    assert true_return(Pid(5, 5)) < 3 * true_return()
    assert judged(loop_job(tmp_path), pi_file(tmp_path, 5, 5)).verdict == "worse"


def test_one_long_run_gets_a_gain_for_each_hour(tmp_path):
    result = judged(loop_job(tmp_path, runs=1, steps=6000), pi_file(tmp_path, 1.1, 10))
    hourly = (true_return(Pid(1.1, 10)) - true_return()) * 60 / STEPS
    assert (result.verdict, result.episodes) == ("better", 1)
    assert result.gain_per_hour.estimate == pytest.approx(hourly, rel=0.25)
    assert result.gain.estimate == pytest.approx(100 * result.gain_per_hour.estimate, rel=0.01)


@pytest.mark.parametrize(
    ("process", "operator", "cause"),
    [
        (replace(OVEN, set_point_reach=0), SLUGGISH(), "actions_never_vary"),
        (replace(OVEN, upsets=4), WithOffset(SLUGGISH(), foresight=1.4), "model_predicts_badly"),
        (replace(OVEN, set_point_reach=0), WithOffset(SLUGGISH(), foresight=0.7), "model_predicts_badly"),
        (replace(OVEN, set_point_reach=0), WithOffset(SLUGGISH(), foresight=1.4), "model_predicts_badly"),
    ],
    ids=["only the load moves", "an operator foresees the load", "and does too little", "or too much"],
)
def test_a_log_that_shows_the_controller_and_not_the_plant_gives_no_figure(tmp_path, process, operator, cause):
    result = judged(loop_job(tmp_path, process, operator), pi_file(tmp_path, 1.1, 10))
    assert (result.verdict, result.cause, result.gain) == ("cannot_tell", cause, None)


def test_a_small_test_signal_makes_up_for_a_set_point_that_stands_still(tmp_path):
    process = replace(OVEN, set_point_reach=0)
    job = loop_job(tmp_path, process, WithOffset(SLUGGISH(), dither=1.5))
    assert judged(job, pi_file(tmp_path, 5, 5)).verdict == "worse"


@pytest.mark.parametrize(("name", "verdict"), [("two-tanks", "better"), ("room", "cannot_tell")])
def test_a_logged_reward_is_not_credited_to_the_action_of_a_fixed_law(tmp_path, name, verdict):
    # The tanks' reward follows exactly from the log. The room's goes by a temperature that the sensor blurs.
    plant = PLANTS[name]
    weights = {"two-tanks": [[-2, 0], [0, -2], [2, 0], [0, 2]], "room": [-2, 0, 0, 2]}[name]
    policy, logged = LinearPolicy(weights, 4, 0, 6), plant.controller(0.3)
    assert plant.policy_return(policy.act) > plant.mean_return(logged)
    result = judged(plant.write_job(tmp_path, logged, 50, seed=0), policy.save(tmp_path / "p.onnx"))
    assert result.verdict == verdict, result.reason


@dataclass
class Tank:
    """Under proportional laws, each given as (gain, bias, the deviation of its random moves)."""

    steps: int = 100
    filling: float = 0.3
    leak: float = 0.03
    upsets: float = 0.05
    noise: float = 0.0
    start: tuple[float, float] = (0, 2)
    move_cost: float = 0.0

    def run(self, law, runs, random):
        (gain, bias, dither), target = law, random.uniform(9, 11, runs)
        level, log = target + random.normal(*self.start, runs), np.empty((runs, self.steps, 3))
        for step in range(self.steps):
            seen = random.normal(level, self.noise)
            pump = random.normal(bias + gain * (target - seen), dither).clip(0, 8)
            log[:, step] = np.transpose([seen, target, pump])
            level = random.normal(level + self.filling * (pump - 4) + self.leak * (10 - level), self.upsets)
        return log

    def mean_return(self, law):
        seen, target, pump = self.run(law, 2000, np.random.default_rng(5)).T
        return -(np.abs(seen - target).sum() + self.move_cost * np.abs(np.diff(pump, axis=0)).sum()) / 2000


@pytest.mark.parametrize(
    ("tank", "runs", "logged", "law", "history"),
    [
        (Tank(), 30, [(0.1, 4.5, 0.5), (1.5, 4, 0.5)], (0.8, 4.5, 0), 0),
        (Tank(filling=1, upsets=0.25, start=(0, 1), move_cost=1.5), 80, [(0.5, 4, 0.8)], (1.85, 4, 0), 0),
        (Tank(450, 0.012, leak=0, upsets=0.01, noise=0.5, start=(-2, 0.3)), 30, [(0.5, 4, 1)], (0, 5.2, 0), 0),
        (Tank(50, start=(0, 6)), 100, [(1.5, 4, 0.5)], (0.8, 4.3, 0), 5),
    ],
    ids=["an old controller, then a good one", "a cost on moves", "a slow state behind a noisy sensor", "history"],
)
def test_a_loss_is_not_taken_for_a_gain(tmp_path, tank, runs, logged, law, history):
    random = np.random.default_rng(3)
    log = np.concatenate([tank.run(one, runs, random) for one in logged])
    rows = [
        {"run": run, "minute": 1000 * run + step, "level": level, "target": target, "pump": pump}
        for run, steps in enumerate(log.round(4))
        for step, (level, target, pump) in enumerate(steps)
    ]
    write_csv(tmp_path / "log.csv", rows)
    reward = "-abs(level - target)" + f" - {tank.move_cost} * abs(next(pump) - pump)" * bool(tank.move_cost)
    logs = f'path="log.csv"\nstates=["level", "target"]\nreward="{reward}"\nepisode="run"\ntime="minute"'
    (tmp_path / "job.toml").write_text(f"[logs]\n{logs}\nhistory={history}\n[actions]\npump={{ min=0, max=8 }}")
    policy = LinearPolicy([-law[0], law[0], *[0] * 3 * history], law[1], 0, 8)
    result = judged(tmp_path / "job.toml", policy.save(tmp_path / "theirs.onnx"))
    assert result.verdict == "worse"
    assert result.gain.low < tank.mean_return(law) - tank.mean_return(logged[-1]) < result.gain.high
    assert any(finding.kind == "controller_changed" for finding in result.findings) == (len(logged) > 1)


@pytest.mark.parametrize("change", [{"gain": 3 * GAIN}, {"dead_time": DEAD_TIME + 8}])
def test_a_policy_is_judged_on_the_plant_as_it_is_now(tmp_path, change):
    now = replace(OVEN, responses=(OVEN.responses[0]._replace(**change),))
    trends = OVEN.run(SLUGGISH(), 30, STEPS, 0), now.run(SLUGGISH(), 12, STEPS, 1)
    job = OVEN.write_job(tmp_path, Trend(*(np.concatenate(parts, axis=1) for parts in zip(*trends, strict=True))))
    result = evaluate(load_job(job, BRIEFLY), {"valve": {"p": 1.7, "i": 480}}, tmp_path)
    assert true_return(Pid(1.7, 8)) > true_return() and true_return(Pid(1.7, 8), now) < true_return(process=now)
    assert result.verdict == "worse" and "plant_changed" in [finding.kind for finding in result.findings]
