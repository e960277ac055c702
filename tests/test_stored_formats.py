"""What version 0.1.0 wrote still opens, and means the same. Never write the files in `stored/` anew.

Each folder there is the output of its job file, with the policy's answers for some states in outputs.json.
The top one has a version 1 checkpoint; `offline` and `online` have version 2; `memory` and `wide` have version 3; and
`searched` has the journal of a search that was killed.
"""

import json
import shutil

import numpy as np
import pytest

from support import ROOT, run, tank_rows, write_csv
from wakeline import Policy, evaluate, load_job, train, tune, watch
from wakeline.commands.predict import answers
from wakeline_core.aws import records
from wakeline_core.result import Result, Survey

STORED = ROOT / "tests/stored"
RUNS = [".", "offline", "discrete", "history", "tuned", "online", "recurrent"]


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for name in (".", "offline", "history"):
        write_csv(tmp_path / name / "logs.csv", tank_rows())
    random = np.random.default_rng(0)
    wide = [row | {f"x{n}": round(random.normal(), 3) for n in range(12)} for row in tank_rows()]
    write_csv(tmp_path / "wide/logs.csv", wide)
    return tmp_path


def kept(written, now):
    """`now` without the keys that have been added since."""
    if isinstance(written, dict) and isinstance(now, dict):
        return {key: kept(written[key], now[key]) for key in written if key in now}
    if isinstance(written, list) and isinstance(now, list) and len(written) == len(now):
        return list(map(kept, written, now))
    return now


def test_a_stored_result_and_policy_open(stored):
    assert Result.model_validate_json((stored / "result.json").read_bytes()).transitions == 760
    assert Policy(stored).info.states == ["level", "target"]
    assert len(list(answers(stored, str(stored / "logs.csv"), []))) == 800
    assert train(load_job(stored / "job.toml"), stored / "warm", start_from=stored).warm_started


def test_a_stored_checkpoint_is_resumed(stored):
    lines = []
    train(load_job(stored / "job.toml", ["train.training_iterations=2"]), stored, on_metrics=lines.append)
    assert [(line["training_iteration"], line["iterations_since_restore"]) for line in lines] == [(2, 1)]


@pytest.mark.parametrize(
    ("name", "longer"),
    [("online", "online.rounds=2"), *((name, "train.training_iterations=2") for name in ("offline", "memory", "wide"))],
)
def test_a_later_checkpoint_is_resumed(stored, name, longer):
    lines = run(stored / name / "job.toml", stored / name, longer)
    assert [(line["training_iteration"], line["iterations_since_restore"]) for line in lines] == [(2, 1)]
    assert name != "online" or lines[0]["timesteps_total"] == lines[0]["buffer_size"] == 200


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_policy_gives_the_same_answers(name):
    pinned = json.loads((STORED / name / "outputs.json").read_text())
    answer = Policy(STORED / name).predict(pinned.pop("states"))
    for output, values in pinned.items():
        np.testing.assert_allclose(answer[output], values, rtol=1e-4, atol=1e-4)


def test_a_stored_policy_with_a_history_builds_it_from_raw_rows(stored):
    assert len(Policy(stored / "history").info.states) == 2 + 2 * 3
    assert list(answers(stored / "history", str(stored / "history/logs.csv"), []))


@pytest.mark.parametrize("name", [*RUNS[1:], "memory", "searched"])
def test_a_stored_result_loses_nothing_in_reading(name):
    written = json.loads(text := (STORED / name / "result.json").read_text())
    assert kept(written, Result.model_validate_json(text).model_dump(mode="json")) == written


@pytest.mark.parametrize("name", ["memory", "searched"])
def test_a_stored_policy_with_a_memory_gives_the_same_actions(name):
    pinned = json.loads((STORED / name / "outputs.json").read_text())
    controller, action = Policy(STORED / name).controller(), [pinned["first_action"]]
    for state, expected in zip(pinned["states"], pinned["action"], strict=True):
        action = controller.step([state], action)
        np.testing.assert_allclose(action[0], expected, rtol=1e-4, atol=1e-4)


def test_a_stored_search_is_resumed(stored, caplog):
    with caplog.at_level("INFO", "wakeline"):
        result = tune(load_job(stored / "searched/job.toml"), stored / "searched")
    assert "Resuming the search after" in caplog.text and not (stored / "searched/checkpoints").exists()
    assert {"logged_law", "cql"} <= {candidate.algorithm for candidate in result.candidates}


def test_a_stored_plant_finds_no_change_in_its_own_log(stored):
    assert watch(load_job(stored / "memory/job.toml"), stored / "memory").changes == []


def test_a_stored_survey_loses_nothing_in_reading():
    written = json.loads(text := (STORED / "survey.json").read_text())
    assert kept(written, Survey.model_validate_json(text).model_dump(mode="json")) == written


def test_a_stored_execution_policy_gets_the_same_summary(tmp_path):
    evaluate(load_job(STORED / "recurrent/job.toml"), STORED / "recurrent", tmp_path)
    written, now = (
        json.loads((folder / "res.json").read_text(), parse_float=lambda text: float(f"{round(float(text), 9):.4g}"))
        | {"orders_per_second": 0}
        for folder in (STORED / "recurrent", tmp_path)
    )
    assert kept(written, now) == written


@pytest.mark.parametrize("kind", [records.Run, records.Ledger, records.Outcome, records.Approvals])
def test_a_stored_record_of_the_service_loses_nothing_in_reading(kind):
    content = (STORED / f"aws/{kind.__name__.lower()}.json").read_bytes()
    record = records.Store(None, "plant").parse("a key", records.Stored(content, ""), kind)
    assert kept(json.loads(content), record.model_dump(mode="json")) == json.loads(content)


def test_the_services_records_keep_their_places():
    store = records.Store(None, "plant")
    assert (store.own(records.LEDGER), store.own(records.APPROVALS)) == ("runs/ledger.json", "runs/approvals.json")
    assert (records.run_key("a"), records.outcome_key("a")) == ("runs/a/run.json", "runs/a/outcome.json")
