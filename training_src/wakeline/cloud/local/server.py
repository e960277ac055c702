"""Starts and stops local mode: a server on loopback, with a bucket and a model package group as a new stack has."""

import ipaddress
import logging
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit
from werkzeug.serving import make_server

from wakeline.cloud.local import Unavailable
from wakeline.cloud.local.functions import Functions
from wakeline.cloud.local.router import TOPIC, Router
from wakeline.cloud.local.service import TuningService
from wakeline.cloud.local.trial import Runtime
from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.jobs import OWN_JOB
from wakeline_core.aws.settings import LOCAL_SETTINGS, local_environment
from wakeline_core.errors import Refusal, quoted
from wakeline_core.files import require_writable_folder
from wakeline_core.job.file import load_job, parse_job

BUCKET = LOCAL_SETTINGS["SAGEMAKER_TRAINING_BUCKET"]

log = logging.getLogger(__name__)


def run(
    endpoint: str,
    folder: Path,
    python: Path,
    logs: Path | None,
    job: Path | None,
    overrides: Sequence[str],
    rules: bool,
) -> None:
    """Run until interrupted."""
    content, stop = job_file(job, overrides), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with running(endpoint, folder, python, logs, content, os.environ, rules) as deployment:
        address = deployment.settings.local_endpoint
        log.info("Ready at %s, with the bucket %s. Trials go to %s. Ctrl-C stops it.", address, BUCKET, folder)
        while not stop.wait(0.5):  # A signal that another thread receives does not end a wait with no timeout.
            pass


@contextmanager
def running(
    endpoint: str,
    folder: Path,
    python: Path,
    logs: Path | None,
    job: bytes | None,
    settings: Mapping[str, str],
    rules: bool = True,
) -> Iterator[Deployment]:
    """The functions run in this process. They take its environment, and what they print goes to a file."""
    require_writable_folder(folder)
    _require_toolkit(python)
    if logs and not logs.exists():
        raise Refusal(f"There is nothing at {logs}. Give --logs a file or a folder.")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(endpoint))
        host, port = listener.getsockname()[:2]
        own = {"WAKELINE_LOCAL_ENDPOINT": f"http://{host}:{port}", "NOTIFICATION_TOPIC": TOPIC}
        os.environ.update({"APPROVAL": "automatic", "REFRESH_SECONDS": "0"} | local_environment(settings) | own)
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(redirect_stdout(stack.enter_context((folder / "functions.log").open("a", buffering=1))))
        deployment = Deployment.from_environment(os.environ)
        s3, region = deployment.client("s3"), deployment.session.region_name
        runtime = Runtime(deployment.settings.local_endpoint, region, s3, folder.absolute(), python.absolute())
        service = TuningService(runtime, deployment.sagemaker.meta.service_model)
        functions = Functions(service, rules)
        server = make_server(host, port, Router(service, functions), threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for close in (server.shutdown, service.close, functions.close):
            stack.callback(close)
        _fill_bucket(s3, region, logs, job)
        if deployment.group:
            deployment.sagemaker.create_model_package_group(ModelPackageGroupName=deployment.group)
        yield deployment


def job_file(job: Path | None, overrides: Sequence[str]) -> bytes | None:
    if not job:
        if overrides:
            raise Refusal("--set changes the job file, and there is none. Name one with --job.")
        return None
    load_job(job, overrides)
    if not overrides:
        return job.read_bytes()
    return tomlkit.dumps(parse_job(job.read_bytes(), str(job), overrides).document()).encode()


def _require_toolkit(python: Path) -> None:
    try:
        subprocess.run([python, "-c", "import sagemaker_pytorch_container"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable(f"{python} lacks SageMaker's training toolkit. The aws extra installs it.") from None


def _listen(endpoint: str) -> socket.socket:
    """Listens on loopback only: whoever reaches this server can have it run their code."""
    try:
        parts = urlsplit(endpoint)
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname or ""
        if parts.scheme != "http" or parts.port is None or not ipaddress.IPv4Address(host).is_loopback:
            raise ValueError(endpoint)
        return socket.create_server((host, parts.port))
    except ValueError:
        raise Refusal(f"{quoted(endpoint)} is not a loopback address. Use one like http://127.0.0.1:5577.") from None
    except OSError as error:
        raise Refusal(f"Cannot listen at {endpoint}: {error.strerror}. Choose another --endpoint.") from None


def _fill_bucket(s3: Any, region: str, logs: Path | None, job: bytes | None) -> None:
    where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3.create_bucket(Bucket=BUCKET, **where)
    if job:
        s3.put_object(Bucket=BUCKET, Key=OWN_JOB, Body=job)
    if logs:
        root = logs if logs.is_dir() else logs.parent
        for file in filter(Path.is_file, logs.rglob("*") if logs.is_dir() else [logs]):
            s3.upload_file(str(file), BUCKET, f"logs/{file.relative_to(root).as_posix()}")
