import numpy as np
import pytest

from data_sets import MODEL, data_set_job, drifting, drifting_return, exact_pid, noisy, spring
from support import (
    RUN_QUICKLY,
    STEPS,
    TANK_SIMULATOR,
    events_in,
    read,
    refusal,
    run,
    tank_job,
    tank_return,
    tank_rows,
    write_csv,
)
from wakeline import Policy, load_job, read_logs, train, tune
from wakeline.plant import backtest

BRIEFLY = [*MODEL, "train.training_iterations=2", "train.updates_per_iteration=150", "train.hidden_units=32"]
UNJUDGED = ["judge.verdict=false", "train.threads=1", "train.hidden_units=32", "train.training_iterations=2"]
SHORTLY = ["train.updates_per_iteration=15", "train.algorithm=td3bc", "train.start_from_clone=false"]


def mixed_job(folder):
    """A quarter of the episodes are good, and the rest push the wrong way."""
    both = zip(drifting(noisy(-0.2), 180, 0), drifting(noisy(3), 60, 1), strict=True)
    return data_set_job(folder, [np.concatenate(parts) for parts in both])


@pytest.mark.slow
def test_on_a_mixed_log_every_learner_has_a_turn_and_the_export_beats_the_best_logger(tmp_path):
    result = tune(load_job(mixed_job(tmp_path), [*BRIEFLY, "tune.candidates=7"]), tmp_path)
    assert {candidate.algorithm for candidate in result.candidates} == {"cql", "td3bc", "rebrac", "iql", "bc"}
    assert all(c.started_from is not None for c in result.candidates if c.algorithm != "bc")
    assert result.verdict == "better" and drifting_return(Policy(tmp_path).act) > drifting_return(noisy(3)) - 1
    assert len(events_in(tmp_path)) == len(result.candidates)


@pytest.mark.slow
def test_however_short_the_time_the_logging_policies_are_told_apart_and_the_best_is_cloned_in_full(tmp_path):
    result = tune(load_job(mixed_job(tmp_path), [*MODEL, "tune.minutes=0.001"]), tmp_path)
    assert all(candidate.updates >= 2000 for candidate in result.candidates) and len(result.backtest.groups) > 1
    assert drifting_return(Policy(tmp_path).act) > drifting_return(noisy(3)) - 2


@pytest.mark.slow
def test_with_no_trusted_model_nothing_is_ranked_and_a_clone_is_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(backtest, "TOLERANCE", -1)
    job = data_set_job(tmp_path, drifting(noisy(0.7), 100, 0))
    result = tune(load_job(job, [*BRIEFLY, "tune.candidates=4"]), tmp_path)
    assert [(c.algorithm, c.estimated_return) for c in result.candidates] == [("bc", None)]
    assert (result.backtest.passed, result.gain) == (False, None) and "is a copy" not in result.reason
    assert drifting_return(Policy(tmp_path).act) == pytest.approx(drifting_return(noisy(0.7)), rel=0.05)


def test_a_clone_of_the_best_episodes_acts_as_the_best_logger_and_needs_no_model(tmp_path):
    job, cloning = mixed_job(tmp_path), [*UNJUDGED, "train.algorithm=bc", "train.actor_learning_rate=0.004"]
    result = train(load_job(job, [*cloning, "train.best_share=0.2"]), tmp_path / "best")
    train(load_job(job, cloning), tmp_path / "all")
    best, whole = (drifting_return(Policy(tmp_path / name).act) for name in ("best", "all"))
    assert best > drifting_return(noisy(3)) - 2 > whole
    assert (result.verdict, result.gain) == ("cannot_tell", None) and not (tmp_path / "best/plant.npz").exists()
    assert events_in(tmp_path / "best")["Offline/actor_loss"] == [256, 512]


def test_a_key_that_is_set_wins_over_the_sizing_and_over_a_preset(tmp_path):
    job = mixed_job(tmp_path)
    (line,) = run(job, tmp_path, *UNJUDGED, "train.training_iterations=1", "train.updates_per_iteration=3")
    assert line["timesteps_total"] == 3 * 256
    settings = load_job(job, ["train.preset=iql-paper", "train.batch_size=7"]).train
    assert (settings.algorithm, settings.expectile, settings.length, settings.batch_size) == ("iql", 0.7, 10**6, 7)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["cql", "td3bc"])
def test_a_learner_that_is_held_near_its_clone_resumes_as_the_same_run(tmp_path, algorithm):
    job = mixed_job(tmp_path)
    settings = [*UNJUDGED, f"train.algorithm={algorithm}", "train.updates_per_iteration=20", "train.batch_size=16"]

    def stop(metrics):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(load_job(job, settings), tmp_path / "parts", on_metrics=stop)
    parts, whole = (train(load_job(job, settings), tmp_path / name) for name in ("parts", "whole"))
    assert parts.policy_sha256 == whole.policy_sha256


def test_the_result_names_the_held_out_rows(tmp_path):
    rows, settings = tank_rows(), [*UNJUDGED[1:], "judge.model_updates=5", "train.updates_per_iteration=5"]
    held_out = train(load_job(tank_job(tmp_path, rows=rows), settings), tmp_path).held_out
    spans = [map(int, span.split("-")) for span in next(iter(held_out.rows.values())).split(",")]
    named = {rows[row - 2]["run"] for first, last in spans for row in range(first, last + 1)}
    assert named == set(held_out.episodes) and held_out.transitions == len(named) * (STEPS - 1) > 0


@pytest.mark.slow
def test_tune_picks_with_a_simulator_and_reports_what_it_measured(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY + TANK_SIMULATOR)
    result = tune(load_job(job, ["tune.candidates=3", "train.updates_per_iteration=150"]), tmp_path)
    (picked,) = [candidate for candidate in result.candidates if candidate.picked]
    assert picked.estimated_return == max(candidate.estimated_return for candidate in result.candidates)
    assert result.verdict == "better" and result.backtest is None
    assert tank_return(Policy(tmp_path)) == pytest.approx(picked.estimated_return, abs=15)


def masked_job(folder):
    """At many steps the fast pump is locked out, though it would be the best choice."""
    rows = tank_rows(60, pumps=[0, 4, 8])
    for row in rows:
        row["may_rush"] = int(row["step"] % 2 or row["pump"] == 8)
    job = tank_job(folder, RUN_QUICKLY, rows)
    return job, ['actions.pump={ values = [0, 4, 8], mask = ["", "", "may_rush"] }', "train.updates_per_iteration=200"]


@pytest.mark.parametrize("algorithm", ["cql", "iql"])
def test_the_policy_file_never_takes_a_masked_choice(tmp_path, algorithm):
    job, settings = masked_job(tmp_path)
    states = 'logs.states=["level", "target", "may_rush"]'
    train(load_job(job, [*settings, states, "judge.verdict=false", f"train.algorithm={algorithm}"]), tmp_path)
    policy, levels = Policy(tmp_path), np.linspace(400, 600, 201)
    assert policy.act([[485, 505, 1], [515, 495, 0]]).tolist() == [[8], [0]]
    assert 8 not in policy.act(np.column_stack([levels, 0 * levels + 510, 0 * levels]))


def test_a_minari_id_is_found_where_minari_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    job = data_set_job(tmp_path, spring(exact_pid(), 3, 0))
    assert "minari download toy/spring-v0" in refusal(load_job, job, ["logs.path=toy/spring-v0"])
    (data := tmp_path / "minari/toy/spring-v0/data").mkdir(parents=True)
    (tmp_path / "log.hdf5").rename(data / "main_data.hdf5")
    assert len(read(job, "logs.path=toy/spring-v0").transitions) == 180


def test_a_pid_that_settles_in_every_episode_is_recovered_with_its_integral(tmp_path):
    state, action, reward, _ = spring(exact_pid(), 200, 0, steps=100)
    table = np.concatenate([state, action, reward[..., None]], axis=-1).reshape(-1, 5)
    names = ["place", "speed", "target", "pump", "reward"]
    write_csv(
        tmp_path / "spring.csv",
        [dict(zip(names, row, strict=True), run=n // 100, step=n % 100) for n, row in enumerate(table)],
    )
    settings = ["logs.path=spring.csv", f"logs.states={names[:3]}", "actions.pump.min=-1", "actions.pump.max=1"]
    (law,) = read(tank_job(tmp_path), *settings).control.laws
    assert (law.proportional, law.integral, law.feed_forward[1]) == pytest.approx((1.1, 0.04, -2), rel=1e-3)


def test_a_history_that_is_not_stacked_teaches_the_same_policy(tmp_path, monkeypatch):
    job = load_job(data_set_job(tmp_path, drifting(noisy(1), 40, 0)), [*UNJUDGED, "logs.history=3", *SHORTLY])
    stacked = read_logs(job).transitions
    train(job, tmp_path / "stacked")
    monkeypatch.setattr("wakeline.logs.episodes.history.MOST_STACKED_AT_ONCE", 0)
    assert not isinstance((unstacked := read_logs(job).transitions).state, np.ndarray)
    assert unstacked.digest() == stacked.digest()
    train(job, tmp_path / "unstacked")
    one, other = (Policy(tmp_path / name) for name in ("stacked", "unstacked"))
    assert one.metadata == other.metadata
    for name, answers in one.predict(stacked.state).items():
        assert other.predict(stacked.state)[name] == pytest.approx(answers, abs=1e-3 * float(answers.std())), name
