"""The whole way: the built function in the Lambda emulator, `wakeline local`, and the real training toolkit."""

import contextlib
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import awslambdaric
import boto3
import psutil
import pytest
import requests
import simplejson

from environments import without_wakeline
from support import ROOT, RUN_QUICKLY, TANK_JOB, metric_lines, tank_job, wakeline
from wakeline_core.aws.launch import launch

SAM = ROOT / ".cache/sam"
SETTINGS = json.loads((ROOT / "events/local-env.json").read_text())["LaunchFunction"]
JOB_EVENT = json.loads((ROOT / "events/job-file.json").read_text())
BUCKET = "wakeline-local"


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return value


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return "{}:{}".format(*listener.getsockname())


@contextlib.contextmanager
def running(command, log, **options):
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:
        try:
            yield process
        finally:
            children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            process.terminate()
            for left in psutil.wait_procs(children, timeout=5)[1]:
                left.kill()


class StandIn:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        self.endpoint = wait_for(lambda: re.search(r"Ready at (\S+),", (folder / "server.log").read_text()), 60)[1]
        self.s3, self.sagemaker = (boto3.client(name, endpoint_url=self.endpoint) for name in ("s3", "sagemaker"))
        self.settings = SETTINGS | {"WAKELINE_LOCAL_ENDPOINT": self.endpoint}

    def job_event(self, text):
        self.s3.put_object(Bucket=BUCKET, Key="jobs/job.toml", Body=text.encode())
        return JOB_EVENT

    def finished(self, name):
        def ended():
            job = self.sagemaker.describe_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
            return job["HyperParameterTuningJobStatus"] != "InProgress" and job

        return wait_for(ended)

    def best_model(self, job):
        assert job["HyperParameterTuningJobStatus"] == "Completed", (self.folder / "server.log").read_text()
        trial = self.sagemaker.describe_training_job(TrainingJobName=job["BestTrainingJob"]["TrainingJobName"])
        uri = trial["ModelArtifacts"]["S3ModelArtifacts"]
        content = self.s3.get_object(Bucket=BUCKET, Key=uri.removeprefix(f"s3://{BUCKET}/"))["Body"].read()
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            assert sorted(archive.getnames()) == ["policy.onnx", "report.html", "result.json"]
            return trial, uri, json.load(archive.extractfile("result.json"))


@pytest.fixture(scope="module")
def clean_python(tmp_path_factory):
    return without_wakeline(tmp_path_factory.mktemp("image"))


@pytest.fixture
def stand_in(tmp_path, clean_python):
    job = tank_job(tmp_path, RUN_QUICKLY.replace("iteration = 20", "iteration = 100"))
    options = ["--endpoint", "http://127.0.0.1:0", "--logs", tmp_path / "logs.csv", "--out", tmp_path / "trials"]
    with running(
        [sys.executable, "-m", "wakeline", "local", *options, "--job", job, "--python", clean_python],
        tmp_path / "server.log",
    ) as process:
        yield StandIn(tmp_path, process)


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


@contextlib.contextmanager
def lambda_emulator(built, settings, folder):
    """Gives a function that invokes the built function, which sees its layers and nothing of this environment."""
    (folder / "runtime").mkdir()
    site = Path(awslambdaric.__file__).parents[1]
    for entry in (
        Path(awslambdaric.__file__).parent,
        Path(simplejson.__file__).parent,
        *site.glob("runtime_client*"),
        *site.glob("snapshot_restore*"),
    ):
        (folder / "runtime" / entry.name).symlink_to(entry)
    paths = [*built.glob("*Layer/python"), folder / "runtime"]
    address = free_address()
    emulator = next(SAM.glob("lib/*/site-packages/samcli/local/rapid/aws-lambda-rie-x86_64"))
    addresses = ["--runtime-interface-emulator-address", address, "--runtime-api-address", free_address()]
    command = [emulator, *addresses, sys.executable, "-S", "-B", "-m", "awslambdaric", "app.lambda_handler"]
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, paths))}

    def invoke(event):
        url = f"http://{address}/2015-03-31/functions/function/invocations"
        reply = requests.post(url, json=event, timeout=200).json()
        assert reply.get("statusCode") == 200, reply
        return json.loads(reply["body"])["TuningJobName"]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0

    with running(command, folder / "lambda.log", cwd=built / "LaunchFunction", env=environment):
        wait_for(listening, 30)
        yield invoke


def test_the_function_and_its_layers_fit_in_a_lambda(built):
    assert 50e6 < sum(path.stat().st_size for path in built.rglob("*") if path.is_file()) < 250e6


def test_an_event_becomes_a_model_that_the_next_event_starts_from(built, stand_in, tmp_path):
    event = JOB_EVENT
    with lambda_emulator(built, stand_in.settings, tmp_path) as invoke:
        name = invoke(event)
        assert invoke(event) == name
        job = stand_in.finished(name)
        trial, model_uri, result = stand_in.best_model(job)

        trials = stand_in.sagemaker.list_training_jobs_for_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
        scores = [
            item["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] for item in trials["TrainingJobSummaries"]
        ]
        assert len(set(scores)) == 2 and result["estimated_return"] == max(scores)
        assert len(trial["FinalMetricDataList"]) == 20
        tuned = {key: float(value) for key, value in job["BestTrainingJob"]["TunedHyperParameters"].items()}
        assert tuned.items() <= result["candidates"][0]["settings"].items()
        checkpoints = stand_in.s3.list_objects_v2(Bucket=BUCKET, Prefix=f"checkpoints/{name}/")["Contents"]
        assert [item["Key"].split("/")[2] for item in checkpoints] == [f"{name}-001", f"{name}-002"]

        # An actor that cannot move can only score as the first one did if it really starts from it.
        event = stand_in.job_event(TANK_JOB + RUN_QUICKLY.replace("[train]", "[train]\nactor_learning_rate = 1e-9"))
        second = invoke(event | {"input_model_uri": model_uri, "max_tuning_jobs": 1})
        _, _, warm = stand_in.best_model(stand_in.finished(second))
    assert warm["warm_started"] and warm["estimated_return"] == pytest.approx(result["estimated_return"], rel=1e-3)


def test_a_failed_trial_reports_its_reason(stand_in):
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
