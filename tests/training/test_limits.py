"""Limits, actuator rules, mixed actions, categories and risk, on plants whose answers are known."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from linear_policy import LinearPolicy
from loop_support import BRIEFLY, OVEN, SLUGGISH, STEPS, in_charge, loop_job
from support import RUN_QUICKLY, read, refusal, small_log, tank_job, tank_rows, wakeline, write_csv
from wakeline import Policy, draft_job, evaluate, load_job, train, tune
from wakeline_core.serving import Server

pytestmark = pytest.mark.xdist_group("limits")  # So that its run is made once.
GRADES = {"light": 1, "medium": 3, "heavy": 2}  # The pump speed that each earns most at.
MIXED_JOB = f"""
[logs]
path = "logs.csv"
states = ["level", "grade"]
categories = {{ grade = {list(GRADES)} }}
episode = "run"
[actions]
valve = {{ min = -2, max = 2 }}
pump = {{ values = [1, 2, 3] }}
"""
HARD_RULES = ["actions.valve.max_change=0.5", "actions.pump.min_hold=3"]
ANY_NUMBER = st.floats(width=32, allow_subnormal=False)
LONGER = ["train.updates_per_iteration=250", "train.discount=0.5"]


def mixed_job(folder):
    random, rows = np.random.default_rng(0), []
    for run in range(90):
        level, grade = random.uniform(-2, 2), list(GRADES)[run % 3]
        for _ in range(20):
            valve, pump = random.uniform(-2, 2), int(random.integers(1, 4))
            after = 0.5 * level + valve
            reward = -(after**2) - 2 * (pump != GRADES[grade])
            rows.append({"run": run, "level": level, "grade": grade, "valve": valve, "pump": pump, "reward": reward})
            level = after
    write_csv(folder / "logs.csv", rows)
    (folder / "job.toml").write_text(MIXED_JOB + RUN_QUICKLY)
    return folder / "job.toml"


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["cql", "iql", "td3bc"])
def test_mixed_actions_are_learned_for_each_category(tmp_path, algorithm):
    settings = [*LONGER, f"train.algorithm={algorithm}", "train.conservative_weight=0.3"]
    result = train(load_job(mixed_job(tmp_path), settings), tmp_path)
    actions = Policy(tmp_path).act([[2, "light"], [-2, "medium"], [0, "Heavy"]])
    assert actions[:, 1].tolist() == [1, 3, 2] and actions[:, 0] == pytest.approx([-1, 1, 0], abs=0.4)
    assert result.verdict == "better"
    assert [part.name.split('"')[-2] for part in result.parts if part.kind == "category"] == list(GRADES)


@pytest.mark.slow
def test_beside_a_loop_a_pump_gets_the_right_speed_for_each_grade(tmp_path):
    (state, valve), random, rows = OVEN.run(SLUGGISH(), 12, STEPS, 0), np.random.default_rng(0), []
    for run, stretch in np.ndindex(12, STEPS // 20):
        grade, pump = random.choice(list(GRADES)), random.integers(1, 4)
        for (level, wanted), (opening,) in zip(
            *(part[20 * stretch :][:20, run] for part in (state, valve)), strict=True
        ):
            row = {"run": run, "level": level, "wanted": wanted, "grade": grade, "valve": opening, "pump": pump}
            rows.append(row | {"reward": -abs(level - wanted) - 2 * (pump != GRADES[grade])})
    write_csv(tmp_path / "logs.csv", rows)
    job = MIXED_JOB.replace('"level"', '"level", "wanted"').replace("min = -2, max = 2", "min = 0, max = 100")
    (tmp_path / "job.toml").write_text(job)
    result = tune(
        load_job(
            tmp_path / "job.toml",
            [*BRIEFLY, "logs.history=auto", "tune.candidates=1", "train.updates_per_iteration=10"],
        ),
        tmp_path,
    )
    actions = Policy(tmp_path).act([[50, 50, grade] for grade in GRADES], last_action=[[50, 2]] * 3)
    assert actions[:, 1].tolist() == list(GRADES.values()) and result.verdict == "better"
    laws = {candidate.algorithm: candidate.estimated_return for candidate in reversed(result.candidates)}
    # Any one speed is wrong for two grades in three, at 2 a step. Both the extended law and its trim save that.
    saved = [laws[name] - laws["retuned_law"] for name in ("extended_law", "trimmed_law")]
    assert saved == pytest.approx([4 / 3 * STEPS] * 2, rel=0.3)


@pytest.fixture(scope="module")
def ruled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ruled")
    train(load_job(mixed_job(folder), HARD_RULES), folder)
    return folder


@given(
    arrays(np.float32, (30, 2), elements=ANY_NUMBER | st.sampled_from([0, 1, 2, -1.5])),
    ANY_NUMBER,
    st.lists(st.sampled_from([None, None, None, 1, 3]), min_size=30, max_size=30),
)
def test_the_file_keeps_the_hard_rules_for_any_input(ruled, states, first_memory, overrides):
    session = onnxruntime.InferenceSession(ruled / "policy.onnx")
    memory, applied, age = np.full((1, session.get_inputs()[2].shape[1]), first_memory, np.float32), [0.0, 2.0], np.inf
    for state, override in zip(states, overrides, strict=True):
        given = {"state": state[None], "last_action": np.float32([applied]), "memory": memory}
        ((valve, pump),), memory, in_range = session.run(["action", "next_memory", "in_range"], given)
        assert abs(valve - np.float32(applied[0])) <= 0.5 and -2 <= valve <= 2 and pump in (1, 2, 3)
        assert pump == applied[1] or age >= 3
        if not (abs(state[0]) < 1e3 and state[1] in (0, 1, 2)) and not 0 < abs(state[1] - np.round(state[1])) < 0.01:
            assert not in_range.item() and [valve, pump] == applied
        pump = override or pump  # Someone else may switch it.
        age, applied = 1 if pump != applied[1] else age + 1, [valve, pump]


def test_a_category_goes_by_its_name_and_an_unknown_one_is_refused_with_the_known(ruled, tmp_path):
    policy = Policy(ruled)
    expected = policy.act([[1, 2]], last_action=[[0, 2]]).tolist()
    reply, record = Server(policy, 1).answer({"inputs": [{"level": 1, "grade": "heavy"}], "last_action": [[0, 2]]})
    assert reply["action_recommendation_mean"] == expected and json.loads(record)["grade"] == "heavy"
    assert Server(policy, 1).answer({"inputs": [[None, "heavy"]], "last_action": [[0, 2]]})[0]["in_range"] == [False]
    done = wakeline("predict", ruled, "--state", "1,heavy", "--last-action", "0,2")
    assert list(json.loads(done.stdout)["action"].values()) == expected[0]
    assert len(wakeline("predict", ruled, ruled / "logs.csv").stdout.splitlines()) == 1800

    known = '"light", "medium", "heavy"'
    assert known in refusal(Server(policy, 1).answer, {"inputs": [[1, "extra"]], "last_action": [[0, 2]]})
    (tmp_path / "logs.csv").write_text((ruled / "logs.csv").read_text() + "90,0,extra,0,1,0\n")
    message = refusal(read, ruled / "job.toml", f"logs.path={tmp_path / 'logs.csv'}")
    assert 'row 1802: "grade" has "extra"' in message and known in message


def test_init_finds_the_category_and_the_mixed_actions(ruled, tmp_path):
    draft_job(str(ruled / "logs.csv"), tmp_path / "job.toml")
    job = load_job(tmp_path / "job.toml")
    assert set(job.logs.categories["grade"]) == set(GRADES)
    assert (job.actions["pump"].values, job.actions["valve"].values) == ((1, 2, 3), None)


def test_a_move_cost_is_paid_from_the_second_row_of_each_episode(tmp_path):
    text = "e,s,a,reward 1,0,1,5 1,1,4,5 1,2,2,5 1,3,2,5 2,0,9,5 2,1,8,5 2,2,8,5"
    job = small_log(tmp_path, text, 'episode = "e"', "a = { min = 0, max = 9, move_cost = 0.5 }")
    assert read(job).transitions.reward.tolist() == [5, 3.5, 4, 5, 4.5]


@pytest.mark.slow
def test_the_search_runs_up_to_a_limit_beyond_the_log_and_no_further(tmp_path):
    oven = replace(OVEN, set_point_reach=2)
    settings = [*BRIEFLY, "logs.reward=next(measurement)", "actions.valve.move_cost=0.1", "limits.measurement.max=60"]
    result = tune(load_job(loop_job(tmp_path, oven), [*settings, "tune.refine=false"]), tmp_path)
    level = oven.run(SLUGGISH(), 100, STEPS, 1, in_charge(tmp_path)).state[..., 0]
    assert level.mean() > 56.5 and np.mean(level > 60) < 0.025
    (limit,) = result.limits
    assert limit.logged.estimate == 0 and limit.policy.estimate < 0.01 and result.gain.low > 0
    assert 57 < result.loops[0].proposed.fixed_set_point < 60


def judged(tmp_path, policy, *settings, rows=None):
    return evaluate(
        load_job(tank_job(tmp_path, RUN_QUICKLY, rows), settings), policy.save(tmp_path / "p.onnx"), tmp_path
    )


def test_a_policy_that_earns_more_by_breaking_a_limit_is_not_better(tmp_path):
    """It holds the level at the target, which is above 505 in a quarter of the episodes."""
    perfect = LinearPolicy([-0.5, 0.5], 4, 0, 8)
    result = judged(tmp_path, perfect, 'limits={ "level - 500" = { max = 5 }, pump = { max = 9 } }')
    true_share = np.mean([row["target"] > 505 for row in tank_rows()])
    assert (result.verdict, result.cause) == ("cannot_tell", "breaks_a_limit") and result.gain.low > 0
    assert result.limits[0].policy.low < true_share < result.limits[0].policy.high
    assert [limit.kept for limit in result.limits] == [False, True]
    assert "no state or action" in refusal(judged, tmp_path, perfect, "limits.reward.max=0")


def test_keeping_a_limit_that_the_log_breaks_is_reported_as_that(tmp_path):
    result = judged(tmp_path, LinearPolicy([-0.5, 0], 4 + 0.5 * 470, 0, 8), "limits.level={ max = 510, share = 0.05 }")
    assert (result.verdict, result.cause) == ("cannot_tell", "keeps_a_limit_at_a_cost") and result.gain.high < 0


def test_a_policy_that_is_better_on_the_whole_and_worse_in_one_region_says_so(tmp_path):
    """It is perfect but for one category, where it overfills the tank."""
    policy = LinearPolicy([-0.5, 0.5], 4, 0, 8)
    rows = [row | {"fouled": int(row["run"] % 8 == 0)} for row in tank_rows(160)]
    policy.parts["w"] = np.array([[-0.5], [0.5], [20]])
    settings = ['logs.states=["level", "target", "fouled"]', "logs.reward=-abs(next(level) - target)"]
    result = judged(tmp_path, policy, *settings, "logs.categories.fouled=[0, 1]", rows=rows)
    assert result.verdict == "better" and 'But it is worse where "fouled" is "1"' in result.reason
    assert next(part for part in result.parts if part.kind == "worst_tenth").gain.high < 0


@pytest.mark.slow
@pytest.mark.parametrize(("weight", "bet", "verdicts"), [(0, 1, {"better", "cannot_tell"}), (1, 0, {"worse"})])
def test_weighing_the_bad_days_prefers_a_sure_reward(tmp_path, weight, bet, verdicts):
    """A bet of 1 earns 1 in four episodes of five, and loses 2 in the fifth."""
    random, rows = np.random.default_rng(0), []
    for run in range(300):
        luck = -2 if run % 5 == 3 else 1
        rows += [{"run": run, "s": random.normal(), "a": random.uniform(0, 1), "luck": luck} for _ in range(8)]
    job = small_log(tmp_path, "", 'episode = "run"\nreward = "a * luck"', "a = { min = 0, max = 1 }\n" + RUN_QUICKLY)
    write_csv(tmp_path / "log.csv", rows)
    settings = [f"tune.bad_days={weight}", "tune.candidates=8", "tune.algorithms=iql", "train.batch_size=16"]
    result = tune(
        load_job(job, [*settings, "train.training_iterations=1", "train.updates_per_iteration=600"]), tmp_path
    )
    pick = result.favourite or result
    assert Policy(tmp_path / getattr(pick, "file", "policy.onnx")).act([[0]]).item() == pytest.approx(bet, abs=0.2)
    # The log bets a half, and a whole bet earns 0.4 a step. So the sure reward is the lower.
    assert pick.gain.low < 8 * 0.4 * (bet - 0.5) < pick.gain.high and pick.verdict in verdicts
