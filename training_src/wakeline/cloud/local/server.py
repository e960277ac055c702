"""Holds the HTTP side: tuning calls go to the local service, and everything else to moto."""

import ipaddress
import json
import logging
import signal
import socket
import subprocess
import threading
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from wakeline.cloud.local.service import ApiError, TuningService
from wakeline.cloud.local.trial import Runtime
from wakeline_core.aws.session import LocalSession
from wakeline_core.aws.settings import LOCAL_SETTINGS
from wakeline_core.errors import Refusal, quoted
from wakeline_core.files import require_writable_folder
from wakeline_core.job.file import load_job, parse_job

BUCKET = LOCAL_SETTINGS["SAGEMAKER_TRAINING_BUCKET"]

log = logging.getLogger(__name__)


def run(
    endpoint: str, folder: Path, python: Path, logs: Path | None, job: Path | None, overrides: Sequence[str]
) -> None:
    require_writable_folder(folder)
    _require_toolkit(python)
    if logs and not logs.exists():
        raise Refusal(f"There is nothing at {logs}. Give --logs a file or a folder.")
    content = _job_file(job, overrides)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    with _listen(endpoint) as listener:
        host, port = listener.getsockname()[:2]
        endpoint = f"http://{host}:{port}"
        session = LocalSession(endpoint)
        s3 = session.client("s3")
        model = session.client("sagemaker").meta.service_model
        service = TuningService(Runtime(endpoint, session.region_name, s3, folder.absolute(), python.absolute()), model)
        server = make_server(host, port, _Router(service), threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            _fill_bucket(s3, session.region_name, logs, content)
            session.client("sagemaker").create_model_package_group(
                ModelPackageGroupName=LOCAL_SETTINGS["MODEL_PACKAGE_GROUP"]
            )
            log.info("Ready at %s, with the bucket %s. Trials go to %s. Ctrl-C stops it.", endpoint, BUCKET, folder)
            while not stop.wait(0.5):  # A signal that another thread receives does not end a wait with no timeout.
                pass
        finally:
            service.close()
            server.shutdown()


def _job_file(job: Path | None, overrides: Sequence[str]) -> bytes | None:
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
        raise Refusal(f"{python} lacks SageMaker's training toolkit. On Linux, the aws extra installs it.") from None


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
        s3.put_object(Bucket=BUCKET, Key="jobs/job.toml", Body=job)
    if logs:
        root = logs if logs.is_dir() else logs.parent
        for file in filter(Path.is_file, logs.rglob("*") if logs.is_dir() else [logs]):
            s3.upload_file(str(file), BUCKET, f"logs/{file.relative_to(root).as_posix()}")


class _Router:
    def __init__(self, service: TuningService) -> None:
        self._operations = service.operations()
        self._moto = DomainDispatcherApplication(create_backend_app)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        if request.origin:  # Any web page can reach loopback through its visitor's browser.
            return Response("Browsers may not call this server.\n", 403)(environ, start_response)
        operation = self._operations.get(request.headers.get("X-Amz-Target", "").removeprefix("SageMaker."))
        if not operation:
            # A container calls by another name, whose first label moto might take for a bucket.
            return self._moto(environ | {"HTTP_HOST": f"localhost:{environ['SERVER_PORT']}"}, start_response)
        try:
            reply, status = operation(request.get_json(force=True)), 200
        except ApiError as error:
            reply, status = {"__type": error.code, "Message": str(error)}, 400
        body = json.dumps(reply, default=datetime.timestamp)
        return Response(body, status, content_type="application/x-amz-json-1.1")(environ, start_response)
