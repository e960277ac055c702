"""The whole way: the built function in the Lambda emulator, `wakeline local`, and the real training toolkit."""

import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import boto3
import numpy as np
import psutil
import pytest
import requests

from environments import without_wakeline
from markets import GENERATED_JOB
from service import (
    BUCKET,
    SAM,
    comparison_ended,
    lambda_emulator,
    layers_of,
    scheduled,
    state_change,
    tuning_ended,
    wait_for,
    wakeline_local,
)
from support import (
    CORRIDOR_JOB,
    ROOT,
    RUN_QUICKLY,
    TANK_JOB,
    metric_lines,
    tank_job,
    tank_return,
    tank_rows,
    wakeline,
    write_csv,
)
from wakeline import Policy, load_job
from wakeline.cloud.remote.submit import submit
from wakeline_core.aws.bundle import code_digest
from wakeline_core.aws.launch import launch
from wakeline_core.aws.promotion import promote

pytestmark = pytest.mark.xdist_group("built")  # So that SAM builds once.
NARROW_SEARCH = "[tune]\ncritic_learning_rate = [2e-3, 5e-3]\nconservative_weight = [0.1, 0.5]\ncandidates = 2"


@pytest.fixture(scope="module")
def clean_python(tmp_path_factory):
    return without_wakeline(tmp_path_factory.mktemp("image"))


@pytest.fixture
def stand_in(tmp_path, clean_python):
    job = tank_job(
        tmp_path,
        RUN_QUICKLY.replace("iteration = 20", "iteration = 150").replace("updates = 300", "updates = 600")
        + NARROW_SEARCH,
    )
    with wakeline_local(tmp_path, job, clean_python) as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not (SAM / "bin/sam").exists() or not (ROOT / ".cache/wheels").exists():
        pytest.skip("SAM and the layer's wheels are not here; `make test` fetches them")
    folder = tmp_path_factory.mktemp("build")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(ROOT / ".cache/wheels"),
        "LAMBDA_PYTHON": "{}.{}".format(*sys.version_info),
    }
    for command in (["validate", "--lint"], ["build", "--build-dir", folder]):
        done = subprocess.run([SAM / "bin/sam", *command], cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("function", ["LaunchFunction", "PromoteFunction", "ServeFunction"])
def test_a_function_and_its_layers_fit_in_a_lambda(built, function):
    files = [path for folder in (built / function, *layers_of(built, function)) for path in folder.rglob("*")]
    assert 50e6 < sum(path.stat().st_size for path in files if path.is_file()) < 250e6


@pytest.mark.slow
def test_three_cycles_give_a_policy_skip_a_run_and_survive_ruined_logs(built, stand_in, tmp_path):
    states = [[490, 500], [505, 498.5], [900, 500]]
    with contextlib.ExitStack() as stack:
        launch, promote, serve = (
            stack.enter_context(lambda_emulator(built, f"{name}Function", stand_in.settings, tmp_path))
            for name in ("Launch", "Promote", "Serve")
        )

        def cycle(event):
            name = launch(event)["TuningJobName"]
            assert launch(event) == {"TuningJobName": name}
            job = stand_in.finished(name)
            assert promote(tuning_ended(name)) == {name: "comparing"}
            stand_in.compared(name)
            promote(comparison_ended(name))
            return job, json.loads(stand_in.get(f"runs/{name}/result.json"))

        job, result = cycle(scheduled("first"))
        name, (trial, _, _) = job["HyperParameterTuningJobName"], stand_in.best_model(job)
        assert (result["verdict"], stand_in.versions()) == ("better", {1: "Approved"})
        trials = stand_in.sagemaker.list_training_jobs_for_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
        scores = [
            item["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] for item in trials["TrainingJobSummaries"]
        ]
        entered = [candidate for candidate in result["candidates"] if candidate["from_tuner"]]
        ratings = [max(own["estimated_return"] for own in entered[first : first + 2]) for first in (0, 2)]
        assert ratings == pytest.approx(sorted(scores)[::-1], rel=1e-3)
        assert [own["refined_from"] for own in entered] == [None, entered[0]["id"], None, entered[2]["id"]]
        assert result["trials"]["with_trials"] == ratings[0]
        assert len(result["candidates"]) == 6 and result["estimated_return"] >= max(scores) - 0.1
        assert len(trial["FinalMetricDataList"]) == 20
        tuned = {key: float(value) for key, value in job["BestTrainingJob"]["TunedHyperParameters"].items()}
        assert tuned.items() <= entered[0]["settings"].items()
        checkpoints = stand_in.s3.list_objects_v2(Bucket=BUCKET, Prefix=f"checkpoints/{name}/")["Contents"]
        assert [item["Key"].split("/")[2] for item in checkpoints if item["Key"].endswith(".npz")] == [
            f"{name}-001",
            f"{name}-002",
        ]

        provenance = result["provenance"]
        assert [(log["name"], log["sha256"]) for log in provenance["logs"]] == [
            ("logs.csv", hashlib.sha256(stand_in.get("logs/logs.csv")).hexdigest())
        ]
        assert provenance["code_sha256"] == code_digest()
        assert stand_in.get(provenance["addresses"]["job_file"].split("/", 3)[3]) == stand_in.get("jobs/job.toml")

        policy = Policy(stand_in.get(f"runs/{name}/policy.onnx"))
        assert tank_return(policy) > -100
        serving = result["policy_sha256"]
        answer = serve({"inputs": states})
        assert answer["action_recommendation_mean"] == policy.act(states).tolist()
        assert (answer["policy_version"], answer["outside_training_data"]) == (1, [[], [], ["level"]])

        write_csv(tmp_path / "weak.csv", [row | {"level": 500 + (row["level"] - 500) / 2} for row in tank_rows(seed=2)])
        stand_in.put("logs/weak.csv", (tmp_path / "weak.csv").read_bytes())
        assert promote({"watch": True}) == {"watch": "watching"}
        watching = wait_for(lambda: next(stand_in.folder.glob("trials/*-watch"), None)).name
        ended = state_change("Training Job", TrainingJobName=watching)
        assert wait_for(lambda: promote(ended)[watching].replace("watching", "")) == "changed"
        assert '{"plant_changed": 1}' in (tmp_path / "PromoteFunction/lambda.log").read_text()
        stand_in.s3.delete_object(Bucket=BUCKET, Key="logs/weak.csv")

        assert "no new logs" in launch(scheduled("second"))["Skipped"] and stand_in.tuning_jobs() == 1

        # The pump's wires are crossed and the reward is noise.
        noise = np.random.default_rng(0).normal(0, 300, 1600)
        ruined = [
            row | {"run": 100 + row["run"], "pump": 8 - row["pump"], "reward": bad}
            for row, bad in zip(tank_rows(80, seed=1), noise, strict=True)
        ]
        write_csv(tmp_path / "ruined.csv", ruined)
        stand_in.put("logs/ruined.csv", (tmp_path / "ruined.csv").read_bytes())
        job, result = cycle(scheduled("third") | {"detail": {"max_tuning_jobs": 1}})
        assert result["warm_started"] and result["provenance"]["started_from_sha256"] == serving
        assert job["WarmStartConfig"]["ParentHyperParameterTuningJobs"] == [{"HyperParameterTuningJobName": name}]
        assert result["versus_serving"]["version"] == 1 and result["versus_serving"]["verdict"] != "better"
        assert stand_in.versions()[2] != "Approved"
        assert serve({"inputs": states})["action_recommendation_mean"] == answer["action_recommendation_mean"]
    subjects = [message.splitlines()[0] for message in stand_in.told()]
    assert subjects[:2] == ["Wakeline: version 1 is approved", "Wakeline: version 1 serves"]
    assert subjects[2] == "Wakeline: the plant has changed" and len(subjects) == 4


@pytest.mark.slow
def test_a_failed_trial_reports_its_reason(stand_in):
    stand_in.s3.delete_object(Bucket=BUCKET, Key="jobs/job.toml")
    example = [sys.executable, ROOT / "examples/launch_locally.py", ROOT / "events/default.json"]
    changes = {"WAKELINE_LOCAL_ENDPOINT": stand_in.endpoint, "MAX_TUNING_JOBS": "1"}
    reply = subprocess.run(example, env=os.environ | changes, check=True, capture_output=True).stdout.splitlines()[-1]
    name = json.loads(json.loads(reply)["body"])["TuningJobName"]
    assert stand_in.finished(name)["HyperParameterTuningJobStatus"] == "Failed"
    trial = stand_in.sagemaker.describe_training_job(TrainingJobName=f"{name}-001")
    assert 'no column "cart_position"' in trial["FailureReason"]


def test_the_stand_in_answers_a_container_but_not_a_browser(stand_in):
    listing = requests.get(f"{stand_in.endpoint}/{BUCKET}", headers={"Host": "host.docker.internal:5577"}, timeout=10)
    assert "logs/logs.csv" in listing.text
    assert requests.get(stand_in.endpoint, headers={"Origin": "http://page.example"}, timeout=10).status_code == 403


@pytest.mark.slow
def test_stopping_keeps_the_model_so_far_and_leaves_no_process(stand_in):
    event = stand_in.job_event(TANK_JOB + RUN_QUICKLY.replace("iterations = 3", "iterations = 100000"))
    name = launch(event, stand_in.settings).name
    log = stand_in.folder / f"trials/{name}-001/log.txt"
    wait_for(lambda: log.exists() and metric_lines(log.read_text().rpartition("\n")[0]))
    children = psutil.Process(stand_in.process.pid).children(recursive=True)
    stand_in.sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
    assert stand_in.finished(name)["TrainingJobStatusCounters"]["Stopped"] == 1
    assert stand_in.s3.head_object(Bucket=BUCKET, Key=f"training/{name}-001/output/model.tar.gz")["ContentLength"]
    stand_in.process.send_signal(signal.SIGINT)
    assert stand_in.process.wait(30) == 0
    assert children and not [child for child in children if child.is_running() and child.status() != "zombie"]


def test_the_stand_in_listens_only_on_loopback():
    done = wakeline("local", "--endpoint", "http://0.0.0.0:5577")
    assert done.returncode == 2 and "not a loopback address" in done.stderr


@pytest.mark.parametrize(
    "settings",
    ["", "[cluster]\ninstance_count = 2\n[tune]\npasses = [3, 5]"],
    ids=["dqn", "ppo on two hosts"],
)
@pytest.mark.slow
def test_a_job_with_a_simulator_is_launched_trained_compared_and_registered(built, stand_in, tmp_path, settings):
    stand_in.put("simulator/toy_simulators.py", (ROOT / "tests/toy_simulators.py").read_bytes())
    job = CORRIDOR_JOB.replace(str(ROOT / "tests"), f"s3://{BUCKET}/simulator/") + settings
    event = stand_in.job_event(job.replace('"dqn"', '"ppo"') if settings else job) | {"max_tuning_jobs": 1}
    with lambda_emulator(built, "LaunchFunction", stand_in.settings, tmp_path) as launch:
        name = launch(event)["TuningJobName"]
    trial, _, result = stand_in.best_model(tuning := stand_in.finished(name))
    objective = tuning["BestTrainingJob"]["FinalHyperParameterTuningJobObjectiveMetric"]
    assert (objective["MetricName"], objective["Value"]) == ("mean_return", result["estimated_return"])
    metrics = {metric["MetricName"]: metric["Value"] for metric in trial["FinalMetricDataList"]}
    assert metrics["episodes_total"] == result["online"]["episodes"] and metrics.get("rollout_hosts", 2) == 2

    assert promote(tuning_ended(name), stand_in.settings) == {name: "comparing"}
    stand_in.compared(name)
    assert promote(comparison_ended(name), stand_in.settings) == {name: "version 1 waits for approval"}
    assert json.loads(stand_in.get(f"runs/{name}/result.json"))["measured"] == result["measured"]
    assert b"How it learned" in stand_in.get(f"runs/{name}/report.html")
    assert not boto3.client("ssm", endpoint_url=stand_in.endpoint).describe_parameters()["Parameters"]


@pytest.mark.slow
def test_submit_takes_a_users_encoder_and_learner_through_trials_and_the_closing_job(stand_in, tmp_path):
    shutil.copytree(ROOT / "examples/own-networks", folder := tmp_path / "own")
    own = '[train]\nencoder = "networks:FourierFeatures"\nalgorithm = "awac:AWAC"'
    job = load_job(tank_job(folder, RUN_QUICKLY.replace("[train]", own) + NARROW_SEARCH))
    name = submit(job, stand_in.settings, {"max_tuning_jobs": 1}, dry_run=False).split()[-1]
    shutil.rmtree(folder)
    assert stand_in.finished(name)["HyperParameterTuningJobStatus"] == "Completed"
    promote(tuning_ended(name), stand_in.settings)
    stand_in.compared(name)
    promote(comparison_ended(name), stand_in.settings)
    candidates = json.loads(stand_in.get(f"runs/{name}/result.json"))["candidates"]
    rated = {(c["algorithm"], c["from_tuner"]) for c in candidates if c["estimated_return"] is not None}
    assert rated >= {("awac:AWAC", True), ("awac:AWAC", False)}


@pytest.mark.slow
def test_order_execution_is_launched_judged_against_twap_and_approved(built, stand_in, tmp_path):
    with lambda_emulator(built, "LaunchFunction", stand_in.settings, tmp_path) as launch:
        name = launch(stand_in.job_event(GENERATED_JOB) | {"max_tuning_jobs": 1})["TuningJobName"]
    stand_in.finished(name)
    promote(tuning_ended(name), stand_in.settings)
    stand_in.compared(name)
    promote(comparison_ended(name), stand_in.settings)
    assert json.loads(stand_in.get(f"runs/{name}/res.json"))["edge"]["low"] > 0
    assert stand_in.versions() == {1: "Approved"}
