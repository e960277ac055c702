"""Running `wakeline local` and the built functions, and the events between them."""

import contextlib
import io
import json
import os
import re
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import awslambdaric
import boto3
import psutil
import requests
import simplejson

from stack import template
from support import ROOT
from wakeline_core.aws.deployment import Deployment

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
    """`wakeline local`, with a topic whose messages can be read."""

    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        self.endpoint = wait_for(lambda: re.search(r"Ready at (\S+),", (folder / "server.log").read_text()), 60)[1]
        self.s3, self.sagemaker = (boto3.client(name, endpoint_url=self.endpoint) for name in ("s3", "sagemaker"))
        sns, self._sqs = (boto3.client(name, endpoint_url=self.endpoint) for name in ("sns", "sqs"))
        topic, self._queue = (
            sns.create_topic(Name="told")["TopicArn"],
            self._sqs.create_queue(QueueName="told")["QueueUrl"],
        )
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=topic.replace(":sns:", ":sqs:"))
        self.settings = SETTINGS | {"WAKELINE_LOCAL_ENDPOINT": self.endpoint, "NOTIFICATION_TOPIC": topic}
        self.settings |= {"APPROVAL": "automatic", "REFRESH_SECONDS": "0", "JOB_URI": JOB_EVENT["job_uri"]}

    def told(self):
        """The subjects and texts that have reached the topic since the last call."""
        told = []
        while messages := self._sqs.receive_message(
            QueueUrl=self._queue, MaxNumberOfMessages=10, VisibilityTimeout=3600
        ).get("Messages"):
            told += [json.loads(message["Body"]) for message in messages]
        return [f"{message['Subject']}\n{message['Message']}" for message in told]

    def versions(self):
        listed = self.sagemaker.list_model_packages(ModelPackageGroupName=BUCKET)["ModelPackageSummaryList"]
        return {version["ModelPackageVersion"]: version["ModelApprovalStatus"] for version in listed}

    def set_status(self, version, status):
        arn = f"arn:aws:sagemaker:us-east-1:123456789012:model-package/{BUCKET}/{version}"
        self.sagemaker.update_model_package(ModelPackageArn=arn, ModelApprovalStatus=status)

    def tuning_jobs(self):
        return len(self.sagemaker.list_hyper_parameter_tuning_jobs()["HyperParameterTuningJobSummaries"])

    def latest_run(self, job):
        deployment = Deployment.from_environment(self.settings).of_job(job)
        return next(filter(deployment.tuning_job, reversed(deployment.latest_runs())), None)

    def compared(self, name):
        def state():
            return self.sagemaker.describe_training_job(TrainingJobName=f"{name}-compare")["TrainingJobStatus"]

        wait_for(lambda: state() != "InProgress")

    def put(self, key, body):
        self.s3.put_object(Bucket=BUCKET, Key=key, Body=body)

    def get(self, key):
        return self.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read()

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
            assert {name for name in archive.getnames() if not name.startswith("candidate-")} == {
                "policy.onnx",
                "report.html",
                "result.json",
            }
            return trial, uri, json.load(archive.extractfile("result.json"))


@contextlib.contextmanager
def wakeline_local(folder, job, python, *more, logs=None, events=False):
    """Without `events`, the test itself sends each one to the promoting function."""
    options = ["--endpoint", "http://127.0.0.1:0", "--logs", logs or folder / "logs.csv", "--out", folder / "trials"]
    command = [sys.executable, "-m", "wakeline", "local", *options, "--job", job, "--python", python, *more]
    command += ["--no-events"] * (not events)
    with running(command, folder / "server.log") as process:
        yield StandIn(folder, process)


def scheduled(event_id):
    return json.loads((ROOT / "events/scheduled.json").read_text()) | {"id": event_id}


def state_change(kind, **detail):
    return {"source": "aws.sagemaker", "detail-type": f"SageMaker {kind} State Change", "detail": detail}


def tuning_ended(name):
    return state_change(
        "HyperParameter Tuning Job", HyperParameterTuningJobName=name, HyperParameterTuningJobStatus="Completed"
    )


def comparison_ended(name):
    return state_change("Training Job", TrainingJobName=f"{name}-compare", TrainingJobStatus="Completed")


def layers_of(built, function):
    """The folders that the template gives a function."""
    layers = template()["Resources"][function]["Properties"]["Layers"]
    return [built / layer["Ref"] / "python" for layer in layers]


@contextlib.contextmanager
def lambda_emulator(built, function, settings, folder):
    """Gives a function that invokes the built function, which sees its layers and nothing of this environment."""
    (folder := folder / function).mkdir()
    (folder / "runtime").mkdir()
    site = Path(awslambdaric.__file__).parents[1]
    for entry in (
        Path(awslambdaric.__file__).parent,
        Path(simplejson.__file__).parent,
        *site.glob("runtime_client*"),
        *site.glob("snapshot_restore*"),
    ):
        (folder / "runtime" / entry.name).symlink_to(entry)
    paths = [*layers_of(built, function), folder / "runtime"]
    address = free_address()
    emulator = next(SAM.glob("lib/*/site-packages/samcli/local/rapid/aws-lambda-rie-x86_64"))
    addresses = ["--runtime-interface-emulator-address", address, "--runtime-api-address", free_address()]
    command = [emulator, *addresses, sys.executable, "-S", "-B", "-m", "awslambdaric", "app.lambda_handler"]
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, paths))}

    def invoke(event):
        url = f"http://{address}/2015-03-31/functions/function/invocations"
        reply = requests.post(url, json=event, timeout=200).json()
        assert "errorType" not in reply and reply.get("statusCode", 200) == 200, reply
        return json.loads(reply["body"]) if "body" in reply else reply

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0

    with running(command, folder / "lambda.log", cwd=built / function, env=environment):
        wait_for(listening, 30)
        yield invoke
