import json
import pickle

import numpy as np
import pytest

from markets import arguments, generated_job, market_job, order_rows
from support import CLOCK, events_in, metric_lines, refusal, result_in, run, wakeline
from wakeline import Policy, evaluate, load_job, train
from wakeline.online.tasks.task import open_task

OFFLINE = ["train.algorithm=cql", "train.conservative_weight=0.05", "train.training_iterations=4", "online.rounds=0"]
OFFLINE += ["demonstrations={ rule = 'twap', epsilon = 0.3, episodes = 4000 }"]


def summary_in(folder):
    return json.loads((folder / "res.json").read_text()) | {"orders_per_second": 0}


@pytest.mark.parametrize("settings", [[], OFFLINE], ids=["dqn", "offline cql"])
def test_a_planted_signal_is_found_on_later_dates(tmp_path, settings):
    run(generated_job(tmp_path), tmp_path, *settings)
    summary, result = summary_in(tmp_path), result_in(tmp_path)
    assert summary["edge"]["low"] > 0 and summary["baselines"]["best-fixed"]["margin"]["low"] > 0
    assert (result["verdict"], result["gain"], summary["FFR"]) == ("better", summary["edge"], 1)
    assert summary["test"] == {"orders": 30 * 8 * 2, "days": 30, "from": "2020-06-18", "to": "2020-07-29"}
    assert "Fills move no prices" in result["reason"] and "Better than TWAP" in (tmp_path / "report.html").read_text()
    assert {"Valid/PA", "Test/PA", "Test/GLR", "Offline/td_mse" if settings else "Train/PA"} <= set(events_in(tmp_path))


def test_with_no_signal_there_is_no_edge_and_the_test_is_of_the_best_round(tmp_path):
    job, none = generated_job(tmp_path), "simulator.arguments.generate.signal=0"
    settings = ["online.rounds=30", "online.steps_per_round=2000", "online.patience=2", "online.keep_rounds=true"]
    lines = run(job, tmp_path, none, *settings)
    assert (result_in(tmp_path)["cause"], result_in(tmp_path)["online"]["stopped"]) == ("no_edge", "no_improvement")
    for name, round_ in (("best", len(lines) - 2), ("last", len(lines))):
        evaluate(load_job(job, [none]), tmp_path / f"rounds/{round_}.onnx", tmp_path / name)
    assert summary_in(tmp_path / "best") == summary_in(tmp_path) != summary_in(tmp_path / "last")


@pytest.mark.slow
def test_a_taught_recurrent_learner_resumes_exactly_and_exports_what_it_learned(tmp_path):
    job, settings = (
        generated_job(tmp_path),
        ["train.network=recurrent", "train.teacher_weight=1", "train.hidden_units=8"],
    )
    settings += ["online.steps_per_round=1100", "online.updates_per_step=0.03", "online.rounds=2"]
    whole = run(job, tmp_path / "whole", *settings)
    for rounds in (1, 2):
        rest = run(job, tmp_path, *settings, f"online.rounds={rounds}")
    assert rest[-1] | CLOCK == whole[-1] | CLOCK and summary_in(tmp_path) == summary_in(tmp_path / "whole")
    assert whole[1]["teacher_loss"] < whole[0]["teacher_loss"]

    # On other dates the scaling is another, and the warm policy must be the same all the same.
    other = ["simulator.arguments.validation_from=2020-03-01", "train.critic_learning_rate=1e-12", "online.rounds=1"]
    run(job, tmp_path / "warm", *settings, *other, start_from=tmp_path)
    states = np.random.default_rng(0).normal(size=(50, 72))
    before, after = (Policy(folder).predict(states)["q_values"] for folder in (tmp_path, tmp_path / "warm"))
    np.testing.assert_allclose(after, before, atol=1e-3)


def test_dates_that_a_policy_or_its_start_has_seen_prove_nothing(tmp_path):
    job, short = generated_job(tmp_path), ["online={ rounds = 1, steps_per_round = 256 }"]
    earlier = arguments(validation_from="2020-02-03", test_from="2020-03-02")
    run(job, tmp_path / "first", *short)
    assert result_in(tmp_path / "first")["cause"] != "seen_dates"
    assert evaluate(load_job(job, earlier), tmp_path / "first", tmp_path / "again").cause == "seen_dates"
    assert train(load_job(job, short + earlier), tmp_path / "next", start_from=tmp_path / "first").cause == "seen_dates"
    other = [*earlier, "simulator.arguments.generate.seed=1", *arguments(decision_minutes=31)]
    result = evaluate(load_job(job, other), tmp_path / "first", tmp_path / "other")
    assert result.cause != "seen_dates" and "decision_minutes = 30" in result.findings[-1].message


def test_a_worker_that_finds_other_files_does_not_train_on_them(tmp_path):
    sent = pickle.dumps(open_task(load_job(market_job(tmp_path)).simulator))
    market_job(tmp_path, orders=order_rows()[1:])
    assert "changed while the job was starting" in refusal(pickle.loads, sent)


def test_a_strong_teacher_is_followed(tmp_path):
    # Under such a penalty, hindsight never trades more than a quarter at once.
    settings = ["simulator.arguments.penalty=1e6", "simulator.arguments.reward=sparse", "online.rounds=1"]
    for name, weight in (("alone", 0), ("taught", 100)):
        run(
            generated_job(tmp_path),
            tmp_path / name,
            *settings,
            f"train.teacher_weight={weight}",
            "online.keep_rounds=true",
        )
    first = np.array([[0] * 69 + [1, 0, side] for side in (1, -1)])
    alone, taught = (Policy(tmp_path / name).predict(first)["q_values"] for name in ("alone", "taught"))
    assert (taught[:, :2].min(axis=1) - taught[:, 2:].max(axis=1) > 3 * np.ptp(alone, axis=1)).all()


@pytest.mark.slow
def test_ppo_trains_a_recurrent_network_with_a_teacher(tmp_path):
    settings = ["train.algorithm=ppo", "train.network=recurrent", "train.teacher_weight=1", "train.hidden_units=16"]
    settings += ["train.passes=4", "train.actor_learning_rate=0.01", "online={ rounds = 2, steps_per_round = 1024 }"]
    done = wakeline("train", generated_job(tmp_path), "--out", tmp_path, *(f"--set={own}" for own in settings))
    first, second = metric_lines(done.stdout) or pytest.fail(done.stderr)
    assert second["teacher_loss"] < first["teacher_loss"] < np.log(5) and summary_in(tmp_path)["FFR"] == 1


@pytest.mark.slow
def test_ppos_own_settings_each_change_what_it_learns(tmp_path):
    usual = ["train.algorithm=ppo", "train.passes=3", "online={ rounds = 1, steps_per_round = 1024 }"]
    losses = set()
    for number, own in enumerate(["seed=1", "value_clip=0.01", "weight_decay=1", "clip_range=0.001", "gae_lambda=0"]):
        changes = (f"--set={change}" for change in [*usual, f"train.{own}"])
        (line,) = metric_lines(
            wakeline("train", generated_job(tmp_path), "--out", tmp_path / str(number), *changes).stdout
        )
        losses.add((line["actor_loss"], line["critic_loss"]))
    assert len(losses) == 5


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("simulator.arguments.generate={ symbols = 1000, days = 10000 }", "Use fewer symbols or days"),
        ("simulator.data.bars=bars.csv", "give either"),
        ("simulator.arguments.volumecap=0.1", 'Did you mean "volume_cap"'),
        ("simulator.arguments.session=09:30-10:00", "a generated market has its own"),
        ("simulator.test_seed=3", "no use for test_seed"),
        ("demonstrations.rule=TWAP!", 'Did you mean "twap"'),
        ("demonstrations.rule=logged", "has no rule"),
        ("simulator.max_episode_steps=3", "no use for max_episode_steps"),
    ],
)
def test_a_job_that_cannot_work_is_refused(tmp_path, override, words):
    assert words in refusal(run, generated_job(tmp_path), tmp_path / "out", override)
