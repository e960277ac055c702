"""Exports that were once misread or refused, each against the same data in a plain form; and rules beyond them."""

import tomllib

import numpy as np
import pytest

from loop_support import BRIEFLY, OVEN, SLUGGISH
from support import ROOT, read, refusal
from wakeline import Policy, load_job, tune
from wakeline.audit.summary import audit_logs
from wakeline.drafting import draft_job

SHARED = ROOT.parent / "shared"
CASES = sorted(path.name for path in (SHARED / "cases/logs").glob("*") if path.name != "binary-log") or ["none"]
DRAFTED = [
    name for name in CASES if name not in ("minutes-seconds", "sparse-table", "thermostat-history", "unfinished-last")
]
JOB = """[logs]
path = "log.csv"
states = ["pv", "sp"]
reward = "-abs(next(pv) - sp)"
[actions]
op = { min = 0, max = 100 }
"""


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is absent")
    return SHARED / name


def counts(job, *overrides):
    audit = audit_logs(read(job, *overrides))
    return audit.episodes, audit.transitions, pytest.approx(audit.mean_return, abs=0.01)


def loop(steps=300, seed=0):
    trend = OVEN.run(SLUGGISH(), 1, steps, seed)
    return dict(zip(("pv", "sp", "op"), np.concatenate(trend, axis=2)[:, 0].round(3).T, strict=True))


def written(folder, columns, encoding="utf-8"):
    lines = [columns, *zip(*columns.values(), strict=True)]
    (folder / "log.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines), encoding)
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


@pytest.mark.parametrize("name", CASES)
def test_an_export_reads_as_its_plain_form(name):
    folder = shared(f"cases/logs/{name}")
    first = 2 if name == "unfinished-last" else 0  # Its plain form has no unfinished episode.
    assert counts(folder / "job.toml")[first:] == counts(folder / "clean.toml")[first:]


@pytest.mark.parametrize("name", DRAFTED)
def test_init_drafts_what_the_reader_reads(name, tmp_path):
    folder = shared(f"cases/logs/{name}")
    logs = tomllib.loads((folder / "job.toml").read_text())["logs"]["path"].removesuffix("/data")
    draft_job(str(folder / logs), tmp_path / "job.toml", loop="episode" not in name)
    assert counts(tmp_path / "job.toml")[:2] == counts(folder / "clean.toml")[:2]


@pytest.mark.parametrize(
    ("name", "episodes", "mean"),
    [("stable-baselines-pendulum/expert_pendulum.npz", 100, -149.873), ("imitation-pendulum/final.npz", 56, -189.401)],
)
def test_a_librarys_own_file_has_its_published_episodes(name, episodes, mean, tmp_path):
    draft_job(str(shared(f"data/{name}")), tmp_path / "job.toml")
    assert counts(tmp_path / "job.toml")[::2] == (episodes, mean)


def test_a_file_that_is_no_table_gets_one_plain_sentence(tmp_path):
    assert refusal(read, shared("cases/logs/binary-log/job.toml")).endswith("so export it as CSV.")
    objects = str(shared("data/simulink-timeseries/PIDtest_01.mat"))
    assert "timeseries or a table" in refusal(draft_job, objects, tmp_path / "job.toml")


def test_a_column_that_explains_jumps_in_no_plain_way_is_named_with_the_keys_that_settle_it(tmp_path):
    columns, running = loop(), np.arange(300) // 50 % 2
    job = written(tmp_path, columns | {"pv": columns["pv"] + 20 * running, "fan": running})
    assert 'ignore = ["fan"]' in refusal(read, job)
    assert counts(job, "logs.ignore=fan")[:2] == (1, 299)


def test_a_column_that_only_goes_with_the_set_point_changes_nothing(tmp_path):
    columns = loop(900)
    assert counts(written(tmp_path, columns | {"grade": columns["sp"] > 50}))[:2] == (1, 899)


def test_an_unused_clock_that_restarts_cuts_the_episodes(tmp_path):
    runs = [loop(60, seed) for seed in range(6)]
    columns = {name: np.concatenate([run[name] + 8 * (n % 2) for n, run in enumerate(runs)]) for name in runs[0]}
    assert counts(written(tmp_path, columns | {"z": np.arange(360) % 60 / 2}))[:2] == (6, 354)


@pytest.mark.parametrize(
    ("stamp", "settings", "period"),
    [
        (lambda s: f"{s // 60:02}:{s % 60:02}", ["logs.time_unit=s"], 2),
        (lambda s: f"{s // 60:02}:{s % 60:02}", ["logs.time_unit=min"], 120),
        (lambda s: f"{(55 + s // 60) % 60:02}:{s % 60:02}", [], 2),
        (lambda s: f"{(55 + s // 60) % 60:02}:{s % 60:02}.5", [], 2),
        (lambda s: f"{46098.375 + s / 86400:.9f}", [], 2),
        (lambda s: 1000 * s, ["logs.time_unit=ms"], 2),
    ],
)
def test_a_step_has_its_length_in_seconds(tmp_path, stamp, settings, period):
    job = written(tmp_path, loop() | {"t": [stamp(2 * row) for row in range(300)]})
    dataset = read(job, "logs.time=t", *settings)
    assert (len(dataset.returns), dataset.steps_per_hour) == (1, pytest.approx(3600 / period))


def test_a_timer_that_may_count_minutes_or_hours_is_refused(tmp_path):
    job = written(tmp_path, loop() | {"t": [f"{row // 30:02}:{2 * row % 60:02}" for row in range(300)]})
    assert "time_unit" in refusal(read, job, "logs.time=t")


def test_a_legacy_letter_far_down_a_file_is_read(tmp_path):
    job = written(tmp_path, loop(3000) | {"shift": ["Nacht"] * 2502 + ["Früh"] * 498}, "cp1252")
    assert read(job, 'logs.categories={ shift = ["Nacht", "Früh"] }').transitions.state[:, 2].sum() == 497


@pytest.mark.slow
def test_a_policy_for_an_angle_takes_it_as_the_plant_gives_it(tmp_path):
    def as_angles(state):
        return (state - 50) % 360

    columns = loop(5000)
    written(tmp_path, columns | {name: as_angles(columns[name]).round(3) for name in ("pv", "sp")})
    draft_job(str(tmp_path / "log.csv"), job := tmp_path / "draft.toml", loop=True)
    assert load_job(job).logs.angles == {"pv": 360, "sp": 360}
    assert tune(load_job(job, BRIEFLY), tmp_path / "run").verdict == "better"
    controller = Policy(tmp_path / "run").controller()
    trends = [
        OVEN.run(SLUGGISH(), 20, 240, 1, operator)
        for operator in (None, lambda state, last_action, _: controller.step(as_angles(state), last_action))
    ]
    before, after = (np.abs(trend.state[..., 0] - trend.state[..., 1]).mean() for trend in trends)
    assert after < 0.7 * before and controller.in_range.all()


@pytest.mark.parametrize(("name", "wrong"), [("sp", 0), ("op", 0), ("pv", 900 + 37 * np.sin(np.arange(300)))])
def test_a_flag_of_any_name_disowns_impossible_values(tmp_path, name, wrong):
    columns, bad = loop(), np.isin(np.arange(300), range(100, 106))
    job = written(tmp_path, columns | {name: np.where(bad, wrong, columns[name]), "k": np.where(bad, 8, 3)})
    assert counts(job)[:2] == (2, 292)


def test_a_small_unit_at_another_level_is_an_episode_and_no_fault(tmp_path):
    columns, second = loop(), np.arange(300) >= 260
    job = written(tmp_path, columns | {name: columns[name] + 100 * second for name in ("pv", "sp")} | {"k": second})
    assert counts(job)[:2] == (2, 298)
