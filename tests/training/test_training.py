import io
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from support import RUN_QUICKLY, STEPS, refusal, result_in, tank_job, tank_return, tank_rows, write_csv
from wakeline import Policy, load_job, train
from wakeline.judge.evidence import modeller_for
from wakeline.training.inputs import read_inputs
from wakeline_core.errors import WakelineError

STATES = np.array([[490, 505], [500, 500], [512, 495], [503, 506]])
FROZEN = ["train.training_iterations=1", "train.actor_learning_rate=1e-9", "train.critic_learning_rate=1e-9"]


def run(job, out, *overrides, **options):
    metrics = []
    train(load_job(job, overrides), out, on_metrics=metrics.append, **options)
    return metrics


def policy_bytes(folder):
    return (folder / "policy.onnx").read_bytes()


def test_the_policy_beats_the_random_controller_and_the_judge_sees_it(trained):
    true, result = tank_return(Policy(trained / "out")), result_in(trained / "out")
    assert result["logged_return"] == pytest.approx(sum(row["reward"] for row in tank_rows()) / 40)
    assert result["logged_return"] < -250 < -50 < true
    assert result["estimated_return"] == pytest.approx(true, abs=25)


def table_job(folder, rows, actions, logs=""):
    write_csv(folder / "log.csv", rows)
    (folder / "job.toml").write_text(
        f'[logs]\npath = "log.csv"\nstates = ["s"]\n{logs}\n[actions]\n{actions}\n{RUN_QUICKLY}'
    )
    return folder / "job.toml"


def test_a_time_limit_does_not_cut_the_value_short(tmp_path):
    random = np.random.default_rng(0)
    rows = [{"run": i // 5, "s": 0, "a": random.uniform(), "reward": random.choice([0, 2])} for i in range(2000)]
    job = table_job(tmp_path, rows, "a = {}", 'episode = "run"')
    run(job, tmp_path, "train.discount=0.9", "train.conservative_weight=0", "train.updates_per_iteration=100")
    assert Policy(tmp_path).predict([[0]])["value"].item() == pytest.approx(1 / (1 - 0.9), rel=0.1)


def test_with_a_constant_reward_the_policy_avoids_the_end(tmp_path):
    pushes = np.random.default_rng(0).uniform(0, 1, 1500)
    rows = [{"s": 0, "a": push, "reward": 1, "fell": push > 0.4} for push in pushes]
    job = table_job(tmp_path, rows, "a = { min = 0, max = 1 }", 'terminal = "fell"')
    run(job, tmp_path, "train.conservative_weight=0.1", "train.updates_per_iteration=150")
    assert Policy(tmp_path).act([[0]]).item() < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["cql", "TD3+BC", "iql"])
def test_several_actions_are_learned_in_their_own_units(tmp_path, algorithm):
    draws = np.random.default_rng(0).uniform(0, 1, (2000, 3))
    rows = [
        {"s": s, "valve": 0.01 * x, "rpm": 1000 + 2000 * y, "reward": -abs(x - s) - abs(y - 1 + s), "end": True}
        for s, x, y in draws
    ]
    job = table_job(
        tmp_path, rows, "valve = { min = 0, max = 0.01 }\nrpm = { min = 1000, max = 3000 }", 'terminal = "end"'
    )
    run(
        job,
        tmp_path,
        "train.conservative_weight=0.1",
        "train.updates_per_iteration=200",
        f"train.algorithm={algorithm}",
    )
    np.testing.assert_allclose(Policy(tmp_path).act([[0.3], [0.7]]), [[0.003, 2400], [0.007, 1600]], rtol=0.25)


def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY)
    whole = run(job, tmp_path / "whole", "train.lagrange_gap=1")
    run(job, tmp_path / "parts", "train.lagrange_gap=1", "train.training_iterations=1")
    rest = run(job, tmp_path / "parts", "train.lagrange_gap=1")
    assert [(line["training_iteration"], line["iterations_since_restore"]) for line in rest] == [(2, 1), (3, 2)]
    clock = {"iterations_since_restore": 0, "time_total_s": 0}
    assert rest[-1] | clock == whole[-1] | clock
    assert policy_bytes(tmp_path / "parts") == policy_bytes(tmp_path / "whole")


def test_a_population_surrounds_the_given_values_and_the_best_is_reported(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY)
    lines = run(job, tmp_path, "train.population=6", "tune.conservative_weight=[0.9, 10]", save_as_it_goes=True)
    first, *others = candidates = result_in(tmp_path)["candidates"]
    assert first["settings"] == {"actor_learning_rate": 3e-3, "critic_learning_rate": 3e-3, "conservative_weight": 1}
    assert len({str(candidate["settings"]) for candidate in candidates}) == 6
    for settings in (candidate["settings"] for candidate in others):
        assert 1e-3 <= settings["critic_learning_rate"] <= 9e-3 and 0.9 <= settings["conservative_weight"] <= 3
        assert settings["actor_learning_rate"] == 3e-3
    assert lines[-1]["estimated_return"] == max(candidate["estimated_return"] for candidate in candidates)
    assert run(job, tmp_path / "alone")[-1]["estimated_return"] == pytest.approx(first["estimated_return"], rel=1e-3)


@pytest.mark.slow
def test_a_population_resumes_even_if_its_first_member_diverged(tmp_path, monkeypatch):
    monkeypatch.setattr("wakeline.training.neighbours.REACH", 1e9)
    job, settings = tank_job(tmp_path, RUN_QUICKLY), ["train.population=3", "train.critic_learning_rate=1e5"]
    run(job, tmp_path / "whole", *settings)
    run(job, tmp_path / "parts", *settings, "train.training_iterations=1")
    assert len(run(job, tmp_path / "parts", *settings)) == 2
    assert result_in(tmp_path / "parts") == result_in(tmp_path / "whole")
    statuses = [candidate["status"] for candidate in result_in(tmp_path / "parts")["candidates"]]
    assert statuses == ["diverged", "trained", "trained"]


def test_the_captured_rating_equals_a_plain_drive_through_the_model(tmp_path, monkeypatch):
    job = load_job(tank_job(tmp_path, RUN_QUICKLY))
    simulation = modeller_for(read_inputs(job, tmp_path).log, job.judge.model_updates).picking()
    gains = torch.tensor([[[-1.0], [1.0]], [[0.0], [0.0]]])
    driver = SimpleNamespace(memory_width=0, step=lambda state, _, memory: (4 + 4 * (state @ gains).tanh(), memory))
    captured = simulation.rater(driver, 2)
    monkeypatch.setattr("wakeline.plant.rollouts.Captured", lambda step, *_: step)
    plain = simulation.rater(driver, 2)
    for factor in (1, -3):
        gains.mul_(factor)
        assert torch.allclose(captured()[0], plain()[0], rtol=1e-4)
        assert (captured()[0].argmax().item() == 0) == (factor == 1)


@pytest.mark.slow
def test_another_jobs_checkpoint_and_a_damaged_one_are_not_resumed(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY)
    run(job, tmp_path)
    (checkpoint,) = (tmp_path / "checkpoints").iterdir()
    assert len(run(job, tmp_path, "train.seed=2")) == 3
    assert [line["training_iteration"] for line in run(job, tmp_path)] == [3]
    assert "3 iterations" in refusal(run, job, tmp_path, "train.training_iterations=2")
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    assert len(run(job, tmp_path)) == 3


@pytest.mark.slow
def test_every_setting_changes_what_is_learned(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY, tank_rows(10))
    changes = [
        *("seed=1", "seed=0", "updates_per_iteration=21", "batch_size=65", "number_of_layers=3", "hidden_units=33"),
        *("sampled_actions=3", "actor_learning_rate=1e-4", "critic_learning_rate=1e-4", "conservative_weight=7"),
        *("lagrange_gap=1", "discount=0.5", "target_update_rate=0.5", "algorithm=iql", "algorithm=iql expectile=0.6"),
        "precision=bfloat16",
    ]
    policies = set()
    for change in changes:
        overrides = [f"train.{setting}" for setting in change.split()]
        run(job, tmp_path, "judge.model_updates=1", "train.training_iterations=1", *overrides)
        policies.add(policy_bytes(tmp_path))
    assert len(policies) == len(changes)


def test_the_estimate_is_comparable_between_trials(trained, tmp_path):
    """One policy gets one estimate, whatever else the trial's settings are."""
    settings = [["train.seed=1"], ["train.seed=5", "train.conservative_weight=9", "train.discount=0.5"]]
    first, second = (run(trained / "job.toml", tmp_path, *FROZEN, *s, start_from=trained / "out")[-1] for s in settings)
    assert first["estimated_return"] == pytest.approx(second["estimated_return"], rel=1e-3)


def test_a_diverged_run_writes_no_policy(tmp_path):
    with pytest.raises(WakelineError, match="diverged"):
        run(tank_job(tmp_path, RUN_QUICKLY), tmp_path / "out", "train.critic_learning_rate=1e6")
    assert not (tmp_path / "out/policy.onnx").exists()


def test_a_warm_start_keeps_actions_and_values_under_other_statistics(trained, tmp_path):
    rows = [row | {"reward": 3 * row["reward"] + 40} for row in tank_rows(seed=1, around=530, pump_range=(3, 8))]
    run(tank_job(tmp_path, RUN_QUICKLY, rows), tmp_path, *FROZEN, start_from=trained / "out/policy.onnx")
    old, new = Policy(trained / "out").predict(STATES), Policy(tmp_path).predict(STATES)
    for output in ("action", "action_std", "value"):
        np.testing.assert_allclose(new[output], old[output], rtol=1e-3, atol=1e-3)
    assert result_in(tmp_path)["warm_started"]


@pytest.mark.parametrize("algorithm", ["cql", "td3bc", "bc"])
def test_a_warm_start_never_ends_below_its_start(trained, tmp_path, algorithm):
    run(
        trained / "job.toml",
        tmp_path,
        f"train.algorithm={algorithm}",
        "train.actor_learning_rate=0.3",
        start_from=trained / "out",
    )
    assert tank_return(Policy(tmp_path)) > tank_return(Policy(trained / "out")) - 15


def test_a_warm_start_keeps_the_actions_when_the_limits_change(trained, tmp_path):
    run(trained / "job.toml", tmp_path, *FROZEN, "actions.pump.max=12", start_from=trained / "out")
    np.testing.assert_allclose(Policy(tmp_path).act(STATES), Policy(trained / "out").act(STATES), atol=0.5)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ('logs.states=["level"]', "2 states"),
        ('logs.states=["target", "level"]', "same order"),
        ("train.hidden_units=8", "hidden_units = 32"),
    ],
)
def test_a_model_of_another_shape_is_refused(trained, tmp_path, override, words):
    assert words in refusal(run, trained / "job.toml", tmp_path / "out", override, start_from=trained / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "words"),
    [("../escaped", "outside its folder"), ("/escaped", "outside its folder"), ("model.pth", "holds no policy.onnx")],
)
def test_a_bad_model_archive_is_refused(trained, tmp_path, name, words):
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    assert words in refusal(run, trained / "job.toml", tmp_path / "out", start_from=tmp_path / "model.tar.gz")


def test_a_file_that_is_no_policy_is_refused(trained, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(policy_bytes(trained / "out")[:900])
    for path in (tmp_path / "cut.onnx", trained / "logs.csv", tmp_path / "missing.onnx"):
        assert path.name in refusal(run, trained / "job.toml", tmp_path / "out", start_from=path)
        assert path.name in refusal(Policy, path)


def test_a_long_run_is_estimated_on_the_scale_of_its_return(tmp_path):
    random = np.random.default_rng(0)
    rows = [{"s": random.normal(), "a": random.uniform(), "reward": 2} for _ in range(60 * STEPS + 7)]
    metrics = run(table_job(tmp_path, rows, "a = {}"), tmp_path, "train.training_iterations=1")
    assert metrics[-1]["estimated_return"] == pytest.approx(2 * len(rows), rel=0.01)  # Its pieces are sampled.
