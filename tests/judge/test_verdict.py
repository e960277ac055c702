import csv
import gzip
import itertools

import numpy as np
import pytest

from linear_policy import LinearPolicy
from support import refusal, result_in, sample, tank_job, tank_return, tank_rows, wakeline, write_csv
from wakeline import evaluate, load_job
from wakeline.judge.importance import importance_sampling
from wakeline.simulators import PLANTS

QUICK = "[judge]\nmodel_updates = 600\n"


GOOD = LinearPolicy([-0.5, 0.5], 4, 0, 8)


def judged(job, policy, *overrides):
    return evaluate(
        load_job(job, ["judge.model_updates=600", *overrides]), policy.save(job.parent / "theirs.onnx"), job.parent
    )


def test_evaluate_ends_with_the_verdict_and_its_interval_holds_the_truth(tmp_path):
    job = tank_job(tmp_path, QUICK, tank_rows(150))
    done = wakeline("evaluate", job, "--policy", GOOD.save(tmp_path / "theirs.onnx"), "--out", tmp_path / "out")
    assert [line.split(":")[0] for line in done.stdout.splitlines()[-3:]] == ["Verdict", "Gain", "Next"], done.stderr
    result = result_in(tmp_path / "out")
    truth = tank_return(GOOD) - sum(row["reward"] for row in tank_rows(150)) / 150
    assert (result["verdict"], result["candidates"]) == ("better", [])
    assert truth / 2 < result["gain"]["low"] < truth < result["gain"]["high"] < 1.5 * truth
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["plant.npz", "report.html", "result.json"]


@pytest.mark.slow
def test_a_worse_policy_is_called_worse(tmp_path):
    plant = PLANTS["cart-pole"]
    job = plant.write_job(tmp_path, plant.controller(skill=0.3, noise=0.3), episodes=60, seed=0)
    assert judged(job, LinearPolicy([0] * 5, 0, -10, 10)).verdict == "worse"


def noise_for_rewards(rows, random):
    return [row | {"reward": random.normal()} for row in rows]


def pump_disconnected(rows, random):
    return [row | {"pump": random.uniform(0, 8)} for row in rows]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (noise_for_rewards, "model_predicts_badly"),
        (pump_disconnected, "actions_change_nothing"),
        (lambda rows, _: rows[:40], "too_few_episodes"),
    ],
)
def test_a_log_that_cannot_show_a_gain_gives_no_figure_and_names_the_cause(tmp_path, spoil, cause):
    result = judged(tank_job(tmp_path, rows=spoil(tank_rows(100), np.random.default_rng(0))), GOOD)
    assert (result.verdict, result.cause, result.gain) == ("cannot_tell", cause, None)
    assert "log" in result.next_step.lower()


@pytest.mark.parametrize(
    ("name", "noise", "policy"),
    [
        ("shower", 0.4, LinearPolicy([0, 0.02], -0.2, 0, 1)),
        ("boiler", 0.3, LinearPolicy([-1, 1], 5, 0, 10)),
    ],
    ids=["a delay", "a hidden disturbance"],
)
def test_the_interval_holds_the_truth_on_an_awkward_plant(tmp_path, name, noise, policy):
    plant = PLANTS[name]
    logged = plant.controller(0.1, noise)
    result = judged(plant.write_job(tmp_path, logged, episodes=60, seed=0), policy)
    assert result.gain.low < plant.policy_return(policy.act) - plant.mean_return(logged) < result.gain.high


def test_a_policy_that_leaves_the_data_is_not_called_better(tmp_path):
    # The reward rises with the level as far as the log goes. It cannot show what happens beyond.
    rows = [row | {"reward": row["level"] - 500} for row in tank_rows(100, pump_range=(3, 5))]
    result = judged(tank_job(tmp_path, rows=rows), LinearPolicy([0, 0], 8, 0, 8))
    assert (result.verdict, result.cause) == ("cannot_tell", "policy_leaves_the_data")


def test_a_state_behind_a_dead_time_is_not_taken_for_the_weather(tmp_path):
    # Pumping earns at once, and costs more nine steps later.
    random, rows = np.random.default_rng(0), []
    for run in range(100):
        level, pumps = 0.0, random.uniform(0, 8, 50)
        for step, pump in enumerate(pumps):
            rows.append({"run": run, "step": step, "level": level, "target": 1, "pump": pump, "reward": pump - level})
            level = 0.8 * level + 0.6 * (pumps[step - 9] - 4) * (step >= 9)
    result = judged(tank_job(tmp_path, rows=rows), LinearPolicy([0, 0], 6, 0, 8))
    assert (result.verdict, result.external) == ("worse", ["target"])


def one_step_job(folder, states, actions, rewards, propensities=None):
    columns = zip(
        states.tolist(), actions, rewards, np.ones(len(actions)) if propensities is None else propensities, strict=True
    )
    write_csv(folder / "log.csv", [{"s": s, "a": a, "reward": r, "p": p, "end": 1} for s, a, r, p in columns])
    declared = (
        "[actions]\na={ min=-1, max=1 }" if propensities is None else 'propensity="p"\n[actions]\na={ values=[0, 1] }'
    )
    (folder / "job.toml").write_text(f'[logs]\npath="log.csv"\nstates="s"\nterminal="end"\n{declared}')
    return folder / "job.toml"


def test_an_action_that_was_never_logged_is_noticed_among_many_states(tmp_path):
    random = np.random.default_rng(0)
    actions = random.uniform(-0.25, 0.25, 3000)
    job = one_step_job(tmp_path, random.normal(size=(3000, 10)), actions, actions)
    assert judged(job, LinearPolicy([0] * 10, 1, -1, 1)).cause == "policy_leaves_the_data"


def test_trips_in_very_long_episodes_give_no_figure(tmp_path):
    rows = [row | {"run": 0, "step": i, "trip": 0} for i, row in enumerate(tank_rows(150, seed=1))]
    rows += [row | {"run": row["run"] + 1, "trip": int(row["step"] == 19)} for row in tank_rows(30)]
    assert (
        judged(tank_job(tmp_path, rows=rows), GOOD, "logs.terminal=trip", "judge.model_updates=1").cause
        == "episodes_too_long"
    )


def test_a_column_that_is_constant_but_for_rounding_is_reported(tmp_path):
    rows = [row | {"target": [0.3, 0.1 + 0.2][row["step"] % 2]} for row in tank_rows(3)]
    assert judged(tank_job(tmp_path, rows=rows), GOOD, "judge.model_updates=1").cause == "too_few_episodes"
    assert (tmp_path / "report.html").exists()


def test_a_policy_that_passes_the_logged_range_is_not_called_better(tmp_path):
    plant = PLANTS["reactor"]
    job = plant.write_job(tmp_path, plant.controller(0.3, 0.4), episodes=60, seed=1)
    uncooled = LinearPolicy(np.zeros((3, 2)), 0, 0, 2)
    uncooled.parts["b"] = [1.2, 0.2]
    assert plant.policy_return(uncooled.act, 50) < 10
    result = judged(job, uncooled)
    assert (result.verdict, result.cause) == ("cannot_tell", "policy_leaves_the_data")
    assert result.gain is None or result.gain.low < 0


def test_a_plant_with_dead_time_is_judged_with_or_without_history(tmp_path):
    rows = tank_rows(80)
    for before, row in itertools.pairwise([rows[0], *rows]):  # The pump is felt one step late.
        row["felt"] = before["pump"] if row["step"] else 4
        row["level"] = before["level"] + 2 * (before["felt"] - 4) if row["step"] else row["level"]
        row["reward"] = -abs(row["level"] - row["target"])
    job = tank_job(tmp_path, rows=rows)
    assert judged(job, LinearPolicy([-0.1, 0.1], 4, 0, 8)).verdict == "better"
    assert judged(job, LinearPolicy([-0.5, 0.5, 0, 0, -1], 8, 0, 8), "logs.history=1").verdict == "better"


def test_a_log_at_its_ceiling_is_said_to_have_little_room(tmp_path):
    rows = [row | {"reward": 0} for row in tank_rows()]
    assert judged(tank_job(tmp_path, rows=rows), GOOD).cause == "little_room"


def test_a_real_bandit_log_is_judged_by_its_propensities(tmp_path):
    logs = f'path = "{sample("open-bandit/random_men.csv.gz")}"\nstates = ["position"]\nreward = "click"'
    actions = f"item_id = {{ values = {list(range(34))} }}"
    (tmp_path / "job.toml").write_text(
        f'[logs]\n{logs}\nterminal = "1"\npropensity = "propensity_score"\n[actions]\n{actions}'
    )
    result = judged(tmp_path / "job.toml", LinearPolicy([0], 7, 0, 33), "judge.model_updates=200")
    assert (result.verdict, result.episodes, result.logged_return) == ("cannot_tell", 10_000, 0.0046)
    assert result.second_opinion.low < 0 < result.second_opinion.high


def test_one_endless_run_is_judged_and_its_weather_is_found_to_be_external(tmp_path):
    plant, policy = PLANTS["room"], LinearPolicy([-1.5, -0.1, -0.1, 1.7], 3.5, 0, 6)
    logged = plant.controller(skill=0.2, noise=0.4)
    result = judged(plant.write_job(tmp_path, logged, episodes=1, seed=0, steps=5000), policy)
    assert (result.verdict, result.episodes, result.external) == ("better", 1, ["outdoor_c", "wanted_c"])


def test_propensities_give_a_second_opinion_on_one_step_episodes(tmp_path):
    random = np.random.default_rng(0)
    states, offers = random.normal(size=6000), random.random(6000) < 0.2
    rewards = offers + 0.5 * random.normal(size=6000)
    job = one_step_job(tmp_path, states, offers.astype(int), rewards, np.where(offers, 0.2, 0.8))
    result = judged(job, LinearPolicy([0], 1, 0, 1))
    assert result.verdict == "better"
    assert [result.gain.estimate, result.second_opinion.estimate] == pytest.approx([0.8, 0.8], abs=0.08)
    assert "not a declared value" in refusal(judged, job, LinearPolicy([0], 0.5, 0, 1))


def test_importance_sampling_recovers_a_real_policys_measured_value():
    with gzip.open(next(sample("open-bandit").rglob("*bts*.gz")), "rt") as file:
        clicks, propensity = np.array(
            [(row["click"], row["propensity_score"]) for row in csv.DictReader(file)], float
        ).T
    weighted = importance_sampling(1 / 34 / propensity, np.arange(len(clicks)), clicks)
    assert (weighted.value, weighted.effective_episodes) == pytest.approx((0.0032, 656), rel=0.02)
    assert weighted.gain.low < (46 - 69) / 10_000 < weighted.gain.high


@pytest.mark.parametrize(
    ("policy", "options", "words"),
    [
        (LinearPolicy([0, 0, 0], 4, 0, 8), {}, "float32 [batch, 2]"),
        (GOOD, {"batch": 1}, "any batch"),
        (GOOD, {"output": "y"}, 'gives "action"'),
        (LinearPolicy([[0, 0], [0, 0]], 4, 0, 8), {}, "needs [batch, 1]"),
        (LinearPolicy([0, 0], 50, 0, 100), {}, "outside the limits 0 to 8"),
    ],
)
def test_a_policy_with_another_signature_is_refused(tmp_path, policy, options, words):
    file = policy.save(tmp_path / "theirs.onnx", **options)
    assert words in refusal(evaluate, load_job(tank_job(tmp_path)), file, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", PLANTS)
def test_each_plants_expert_beats_its_poor_controller(name):
    plant = PLANTS[name]
    poor, middling, expert = (plant.mean_return(plant.controller(skill), 200) for skill in (0, 0.5, 1))
    assert poor < middling < expert
