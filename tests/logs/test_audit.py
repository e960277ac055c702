"""What the audit finds, what it leaves alone, and the jobs that `init` drafts."""

import json
import tomllib

import numpy as np
import pytest

from support import ROOT, RUN_QUICKLY, STEPS, read, refusal, result_in, sample, tank_job, tank_rows, wakeline, write_csv
from wakeline import Policy, audit_logs, draft_job, load_job, train, tune
from wakeline.simulators import PLANTS
from wakeline_core.job.checks import require_trainable

QUICK_TUNE = [
    "tune.candidates=2",
    "train.training_iterations=1",
    "train.updates_per_iteration=20",
    "judge.model_updates=50",
]


def problems(dataset):
    return {finding.kind: finding.message for finding in audit_logs(dataset).findings if finding.severity != "info"}


def earlier_reward(row, before):
    return {"reward": (before["reward"] - 0.1 * before["pump"]) * (row["step"] > 0)}


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda row, _: {"target": 888.8}, "constant_state", '"target" is constant at 888.8, a sentinel'),
        (lambda row, _: {"level": -9999} if row["run"] == 1 else {}, "sentinel", 'row 22: "level" is -9999'),
        (lambda row, _: {"level": -7777} if row["step"] == 5 else {}, "outlier", 'row 7: the state "level" is -7777'),
        (lambda row, _: {"level": 501} if row["run"] in (3, 4) else {}, "stuck_state", "row 62: the state"),
        (lambda row, _: {"reward": 1}, "constant_reward", "is constant at 1"),
        (lambda row, _: {"target": 12.5 * row["pump"]}, "leak", '"target" leaks the action "pump"'),
        (lambda row, _: {"target": -row["reward"]}, "leak", '"target" leaks the reward'),
        (lambda row, before: {"target": before["target"] + before["pump"]}, "counter", 'leaks the action "pump"'),
        (lambda row, _: {"pump": 3}, "constant_action", "always 3"),
        (lambda row, _: {"pump": 4 + (500 - row["level"]) / 50}, "deterministic_action", "no variation"),
        (lambda row, _: {"pump": row["pump"] / 100}, "action_scale", "a sliver of its limits"),
        (lambda row, _: {"pump": 9} if row["run"] == 2 else {}, "action_limits", "row 42"),
    ],
)
def test_the_audit_finds_what_would_ruin_a_policy(tmp_path, change, kind, words):
    rows = tank_rows()
    for row, before in zip(rows, [rows[0], *rows], strict=False):
        row |= change(row, before)
    dataset = read(tank_job(tmp_path, rows=rows))
    assert words in problems(dataset)[kind]
    assert any(finding.severity == "fatal" for finding in audit_logs(dataset).findings) == (kind == "action_limits")


@pytest.mark.parametrize("plant", PLANTS)
def test_a_sound_log_gets_no_warning(tmp_path, plant):
    job = PLANTS[plant].write_job(tmp_path, PLANTS[plant].controller(0.3, 0.3), 40, seed=0)
    assert problems(read(job, "logs.history=auto")) == {}


def shifted_rows():
    rows = tank_rows()
    return [row | earlier_reward(row, before) for row, before in zip(rows, [rows[0], *rows], strict=False)]


def test_a_reward_in_the_wrong_row_is_found_either_way(tmp_path):
    job = tank_job(tmp_path, rows=shifted_rows())
    assert 'reward_row = "next"' in problems(read(job))["reward_row"]
    assert problems(read(job, "logs.reward_row=next")) == {}
    assert 'reward_row = "same"' in problems(read(tank_job(tmp_path), "logs.reward_row=next"))["reward_row"]


def test_terminals_on_one_step_are_pointed_out_and_can_be_declared_a_time_limit(tmp_path):
    rows = [row | {"done": row["step"] == (5 if row["run"] == 0 else STEPS - 1)} for row in tank_rows()]
    job = tank_job(tmp_path, rows=[row for row in rows if row["run"] or row["step"] <= 5])
    assert "39 episodes at step 20" in problems(read(job, "logs.terminal=done"))["time_limit"]
    assert read(job, "logs.terminal=done", "logs.time_limit=true").transitions.terminal.sum() == 1
    assert problems(read(job, "logs.terminal=done", "logs.time_limit=false")) == {}


def test_episodes_that_were_exported_twice_are_pointed_out(tmp_path):
    rows = tank_rows()
    job = tank_job(tmp_path, rows=rows + [row | {"run": 99} for row in rows[:STEPS]])
    assert "row 802" in problems(read(job))["copied_episodes"]


def test_the_audit_previews_the_first_transitions(tmp_path):
    first, second = tank_rows()[:2]
    preview = audit_logs(read(tank_job(tmp_path))).preview[0]
    assert (preview.state, preview.action, preview.reward) == (
        [first["level"], first["target"]],
        [first["pump"]],
        first["reward"],
    )
    assert preview.next_state[0] == second["level"] and preview.where.endswith("logs.csv, row 2")


def example(name, logs, *overrides):
    return read(ROOT / "examples" / name / "job.toml", f"logs.path={sample(logs)}", *overrides)


def test_the_solar_plants_eight_days_are_read_with_their_damage_counted():
    dataset = example("solar-thermal", "solar-thermal")
    assert (dataset.rows, len(dataset.returns), dataset.dropped) == (10_651, 8, {"damaged_rows": 4, "clashing_rows": 2})
    for place in (
        "20170716.csv, row 584",
        "20170718.csv, row 1005",
        "20170819.csv, row 1309",
        "20170819.csv, row 1311",
    ):
        assert place in problems(dataset)["damaged_rows"]
    assert dataset.transitions.state.max() == pytest.approx(148, abs=1)
    (dead,) = [finding.message for finding in dataset.findings if finding.kind == "dead_columns"]
    assert dead.count("sentinel") == 5 and '"Wärme [ Wh]" (26190451)' in dead


def test_a_job_that_uses_the_solar_plants_dead_columns_is_warned():
    states = ["Temperatur Sensor 2 [ °C]", "Temperatur Sensor 5 [ °C]", "Betriebssekunden Relais 1 [ s]"]
    found = problems(
        example("solar-thermal", "solar-thermal", f"logs.states={json.dumps(states)}", "logs.reward=Wärme [ Wh]")
    )
    assert "888.8, a sentinel" in found["constant_state"] and "dead" in found["constant_reward"]
    assert "leaks the action" in found["counter"]


@pytest.mark.parametrize(("name", "episodes"), [("solar-thermal", 8), ("batch-dryer", 71)])
@pytest.mark.slow
def test_the_real_plants_are_tuned_to_a_report(tmp_path, name, episodes):
    tune(load_job(ROOT / "examples" / name / "job.toml", [f"logs.path={sample(name)}", *QUICK_TUNE]), tmp_path)
    result = result_in(tmp_path)
    assert (result["episodes"], result["verdict"]) == (episodes, "cannot_tell")
    assert "<h1>Cannot tell whether it is better</h1>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "logs", "rows"), [("tclab", "tclab/mhe_nonlinear.txt", 200), ("kamyr-digester", "kamyr-digester", 96)]
)
def test_the_small_real_logs_are_too_little_data(name, logs, rows):
    dataset = example(name, logs)
    assert dataset.rows == rows and "too little data" in problems(dataset)["too_little_data"]


def test_the_unclipped_pendulums_actions_are_flagged_with_or_without_limits():
    assert "outside the limits" in refusal(example("pendulum-unclipped", "rllib-pendulum/large.json").require_usable)
    assert (
        "clipped"
        in problems(example("pendulum-unclipped", "rllib-pendulum/large.json", "actions.actions={}"))["action_scale"]
    )


@pytest.mark.slow
def test_the_replay_files_time_limits_are_not_terminals():
    dataset = example("pendulum-replay", "rllib-pendulum/pendulum_replay_v1.1.0.zip")
    assert (len(dataset.returns), dataset.transitions.terminal.sum()) == (500, 0)


def test_raw_firehose_records_train_with_no_other_step(tmp_path):
    plant = PLANTS["cart-pole"]
    steps, records = list(plant.drive(plant.controller(0.3, 0.4), 30, seed=0, steps=30)), []
    for time, (before, step) in enumerate(zip([None, *steps], steps, strict=False)):
        for episode in np.flatnonzero(before.running if before else step.running):
            outcome = (
                {"reward": before.reward[episode], "done": bool(before.ended[episode] or time == 29)} if before else {}
            )
            record = {"episode_id": f"2026-03-04T05:{episode:02}:00", "time_step": time, "action_source": "expert"}
            record |= dict(zip(plant.states, step.observed[episode], strict=True))
            records.append(json.dumps(record | {"external_force": step.action[episode, 0], "info": {}} | outcome))
    (folder := tmp_path / "2026/03/04/05").mkdir(parents=True)
    for part in range(3):
        (folder / f"stream-{part}").write_text("".join(records[part::3]))
    job = tmp_path / "job.toml"
    job.write_text((ROOT / "examples/firehose/job.toml").read_text().replace('"logs"', '"2026"') + RUN_QUICKLY)
    dataset = read(job)
    assert sorted(dataset.returns) == pytest.approx(sorted(sum(step.reward for step in steps[:-1])))
    assert dataset.transitions.terminal.sum() == sum(step.ended.sum() for step in steps[:-2]) > 0
    train(load_job(job), tmp_path / "out")
    assert Policy(tmp_path / "out").info.states == list(plant.states)
    assert tomllib.loads(draft_job(str(tmp_path / "2026"), tmp_path / "draft.toml"))["logs"]["reward_row"] == "next"


def test_init_writes_a_job_that_reads_as_one_written_by_hand(tmp_path):
    by_hand = read(tank_job(tmp_path / "plant", rows=shifted_rows()), "logs.reward_row=next")
    done = wakeline("init", "plant/logs.csv", cwd=tmp_path)
    assert done.returncode == 0 and done.stdout == (tmp_path / "job.toml").read_text() and "# GUESS" in done.stdout
    assert read(tmp_path / "job.toml").transitions.digest() == by_hand.transitions.digest()
    assert "exists already" in refusal(draft_job, str(tmp_path / "plant"), tmp_path / "job.toml")


def test_init_reads_a_long_export_and_keeps_odd_names_as_text(tmp_path):
    odd = 'level "A"\\ #]'
    tags = {odd: "level", "Pump speed": "pump", "Energy cost": "reward"}
    records = [
        {"Time": t, "Tag": tag, "Value": row[key]} for t, row in enumerate(tank_rows()) for tag, key in tags.items()
    ]
    write_csv(tmp_path / "long.csv", records)
    draft_job(str(tmp_path / "long.csv"), tmp_path / "job.toml")
    dataset = read(tmp_path / "job.toml")
    assert (dataset.state_names, dataset.action_names) == ([odd], ["Pump speed"])
    assert dataset.transitions.reward[0] == -tank_rows()[0]["reward"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "logs",
    ["solar-thermal", "batch-dryer", "kamyr-digester", "tclab/second_order_mimo.txt", "rllib-cartpole/large.json"],
)
def test_inits_draft_of_a_real_log_is_usable_as_it_stands(tmp_path, logs):
    draft_job(str(sample(logs)), tmp_path / "job.toml")
    require_trainable(load_job(tmp_path / "job.toml"))
    dataset = read(tmp_path / "job.toml")
    assert len(dataset.transitions) > 0.8 * dataset.rows
    assert not {"constant_state", "counter", "action_limits"} & set(problems(dataset))
