"""With the real Flatland, in its own environment: `make test-flatland`."""

import numpy as np
import pytest

from linear_policy import LinearPolicy
from support import CLOCK, ROOT, read, refusal, result_in, run
from wakeline import collect, evaluate, load_job

pytest.importorskip("flatland", reason="Flatland has an environment of its own; `make test-flatland` runs these")

JOB = ROOT / "examples/flatland/job.toml"
SHORT = ["demonstrations.episodes=25", "simulator.validation_episodes=2", "simulator.test_episodes=10"]
SHORT += ["train.hidden_units=64", "train.training_iterations=2", "train.updates_per_iteration=300"]
STATES, FORWARD, STOP = 21 * 12, 2, 4


def figures_of(action, out, maps=3):
    policy = LinearPolicy([0] * STATES, action, 0, 4).save(out / "constant.onnx")
    return evaluate(load_job(JOB, [f"simulator.test_episodes={maps}"]), policy, out).measured.figures


def test_a_clone_drives_alone_beats_the_naive_rules_and_resumes_exactly(tmp_path):
    whole = run(JOB, tmp_path, *SHORT)
    result, report = result_in(tmp_path), (tmp_path / "report.html").read_text()
    figures = result["measured"]["figures"]
    assert figures["forward_margin_low"] > 0 and figures["random_margin_low"] > 0 and figures["share_of_expert"] > 0.6
    assert (
        figures["imitation_loss"] < np.log(5) / 2
        and figures["switch_accuracy"] > 0.8
        and figures["expert_deadlocks"] < 0.1
    )
    assert (
        all(words in report for words in ("Arrivals", "Deadlocks", "The trains' paths")) and result["episodes"] == 125
    )

    few = [*SHORT, "simulator.test_episodes=2"]
    again = evaluate(load_job(JOB, [*few, "simulator.test_seed=1"]), tmp_path, tmp_path / "again").measured.figures
    assert 0 < again["imitation_loss"] < np.log(5) / 2

    (checkpoint,) = (tmp_path / "checkpoints").iterdir()
    checkpoint.unlink()
    run(JOB, tmp_path, *SHORT, "train.training_iterations=1", "simulator.test_episodes=2")
    (resumed,) = run(JOB, tmp_path, *SHORT, "simulator.test_episodes=2")
    assert resumed | CLOCK == whole[-1] | CLOCK and result_in(tmp_path)["policy_sha256"] == result["policy_sha256"]
    assert result_in(tmp_path)["measured"]["figures"]["expert_score"] != again["expert_score"]


def test_trains_that_never_depart_never_arrive_though_time_ends_every_run(tmp_path):
    figures = figures_of(STOP, tmp_path)
    assert [figures[name] for name in ("arrivals", "deadlocks", "stop_accuracy", "go_accuracy")] == [0, 0, 1, 0]
    assert figures["expert_arrivals"] > 0.5 and figures["score"] < figures["expert_score"] <= 1


def test_a_policy_that_goes_forward_fares_as_that_rule_does_and_meets_head_on(tmp_path):
    figures = figures_of(FORWARD, tmp_path, maps=4)
    assert all(figures[name] == figures[f"forward_{name}"] for name in ("arrivals", "score", "deadlocks"))
    assert figures["deadlocks"] > 0


def test_demonstrations_are_ordinary_logs_with_one_trajectory_for_each_train(tmp_path):
    returns = collect(load_job(JOB), tmp_path, rule="expert", episodes=4)
    dataset = read(tmp_path / "job.toml")
    assert dataset.returns.tolist() == returns and dataset.teams.tolist() == np.repeat(range(4), 5).tolist()
    assert set(returns) <= {0, 1} and dataset.transitions.terminal.sum() == sum(returns) > 10
    trees = dataset.transitions.state.reshape(-1, 21, 12)
    stops, conflict = dataset.transitions.action[:, 0] == STOP, trees[:, 1:, 3].max(axis=1)
    assert np.isfinite(trees).all() and conflict[stops].mean() > conflict[~stops].mean() > 0


def test_dqn_trains_all_trains_at_once(tmp_path):
    (job := tmp_path / "job.toml").write_text(
        '[simulator]\nenvironment = "railway"\ncopies = 2\nvalidation_episodes = 1\ntest_episodes = 2\n'
        "arguments = { trains = 2, tree_depth = 1 }\n[online]\nrounds = 1\nsteps_per_round = 600"
    )
    (line,) = run(job, tmp_path, "train.algorithm=dqn")
    assert line["timesteps_total"] >= 600 and line["episodes_total"] > 0 and line["num_grad_updates_lifetime"] > 300


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["demonstrations.epsilon=0.5"], "left its plan"),
        (["train.network=recurrent"], "gives none"),
        (["simulator.arguments={ width = 20, height = 20, rail_pairs_in_city = 4 }"], "cannot lay out"),
    ],
)
def test_what_the_railway_cannot_do_is_refused(tmp_path, overrides, words):
    assert words in refusal(run, JOB, tmp_path, *SHORT, *overrides)
