"""Holds one trial: the real training toolkit in a folder that stands for /opt/ml, and the service's work around it."""

import hashlib
import io
import json
import logging
import math
import os
import re
import shutil
import signal
import subprocess
import tarfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from wakeline_core.aws import s3 as storage
from wakeline_core.aws.s3 import S3Uri
from wakeline_core.errors import Refusal
from wakeline_core.policy import POLICY_FILE

# Between two looks at a trial; and for other hosts to end, once one has failed.
SYNC_SECONDS, FAILING_SECONDS = 1.0, 30.0
# What the toolkit's `train` command runs.
_TOOLKIT = "from sagemaker_training import trainer; trainer.train()"
_NOWHERE = "http://127.0.0.1:0"  # No server can listen there, so an isolated job reaches no S3.
LATEST_MODEL = "models/latest/model.tar.gz"  # An address that an event file can name beforehand.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    endpoint: str
    region: str
    s3: Any
    folder: Path
    python: Path

    def arn(self, kind: str, name: str) -> str:
        return f"arn:aws:sagemaker:{self.region}:123456789012:{kind}/{name}"


class Trial:
    def __init__(
        self, name: str, definition: dict[str, Any], tuned: dict[str, str], objective: str, runtime: Runtime
    ) -> None:
        self.name, self.tuned, self.objective = name, tuned, objective
        self.status, self.failure = "InProgress", ""
        self.metrics: dict[str, float] = {}
        self.model_uri = f"{definition['OutputDataConfig']['S3OutputPath'].rstrip('/')}/{name}/output/model.tar.gz"
        self._definition, self._runtime, self._created = definition, runtime, datetime.now(UTC)
        self._base = runtime.folder / name
        self._hyperparameters = (
            definition.get("StaticHyperParameters", {})
            | tuned
            | ({"_tuning_objective_metric": objective} if objective else {})
        )
        checkpoints = definition.get("CheckpointConfig")
        self._checkpoints = S3Uri.parse(checkpoints["S3Uri"].rstrip("/") + "/") if checkpoints else None
        self._billed: dict[str, int] = {}
        self._synced: dict[Path, int] = {}
        count = definition.get("ResourceConfig", {}).get("InstanceCount", 1)
        # Loopback addresses of its own, so that its ports clash with no other trial's.
        network = "127.{}.{}".format(
            *(1 + byte % 254 for byte in hashlib.sha256(str(self._base).encode()).digest()[:2])
        )
        hosts = [f"{network}.{101 + index}" for index in range(count)] if count > 1 else ["localhost"]
        self._folders = {host: self._base / "hosts" / host for host in hosts} | {hosts[0]: self._base}

    def run(self, stopping: threading.Event, cores: list[int]) -> None:
        try:
            self._lay_out()
            status = self._execute(stopping, cores)
            if status != "Failed":
                self._upload_model()
        except Exception as error:  # Whatever went wrong, the trial must not stay in progress.
            status, self.failure = "Failed", str(error)
        self._billed = {"BillableTimeInSeconds": math.ceil((datetime.now(UTC) - self._created).total_seconds())}
        self.status = status
        score = f"{self.objective} {self.metrics.get(self.objective)}" if self.objective else self.model_uri
        log.info("%s: %s, %s (%s)", self.name, status, self.failure or score, self._base / "log.txt")

    def describe(self) -> dict[str, Any]:
        copied = (
            "AlgorithmSpecification",
            "RoleArn",
            "InputDataConfig",
            "OutputDataConfig",
            "ResourceConfig",
            "StoppingCondition",
            "CheckpointConfig",
            "Environment",
            "EnableManagedSpotTraining",
            "EnableNetworkIsolation",
            "EnableInterContainerTrafficEncryption",
            "VpcConfig",
        )
        return {
            "TrainingJobName": self.name,
            "TrainingJobArn": self._runtime.arn("training-job", self.name),
            "TrainingJobStatus": self.status,
            "SecondaryStatus": self.status.replace("InProgress", "Training"),
            "CreationTime": self._created,
            "HyperParameters": self._hyperparameters,
            "ModelArtifacts": {"S3ModelArtifacts": self.model_uri},
            "FinalMetricDataList": [{"MetricName": name, "Value": value} for name, value in list(self.metrics.items())],
            **{key: self._definition[key] for key in copied if key in self._definition},
            **self._billed,
            **({"FailureReason": self.failure} if self.failure else {}),
        }

    def _lay_out(self) -> None:
        if (self._base / "input/config").is_dir():  # From an earlier server, whose S3 is gone.
            shutil.rmtree(self._base)
        for host, base in self._folders.items():
            self._lay_out_host(host, base)
        if self._checkpoints:
            self._download(self._checkpoints, self._base / "checkpoints")
            self._synced = self._checkpoint_files()

    def _lay_out_host(self, host: str, base: Path) -> None:
        for folder in ("input/config", "model", "output/data", "checkpoints"):
            (base / folder).mkdir(parents=True)
        channels = {
            channel["ChannelName"]: S3Uri.parse(channel["DataSource"]["S3DataSource"]["S3Uri"])
            for channel in self._definition.get("InputDataConfig", ())
        }
        for name, uri in channels.items():
            if not self._download(uri, base / "input/data" / name):
                raise Refusal(f"The channel {name} has no objects at {uri}.")
        for name, content in {
            "hyperparameters": {key: re.sub("^/opt/ml/", f"{base}/", v) for key, v in self._hyperparameters.items()},
            "inputdataconfig": {name: {"TrainingInputMode": "File"} for name in channels},
            "resourceconfig": {"current_host": host, "hosts": list(self._folders)},
        }.items():
            (base / "input/config" / f"{name}.json").write_text(json.dumps(content))

    def _download(self, uri: S3Uri, folder: Path) -> int:
        objects = storage.list_objects(self._runtime.s3, uri)
        storage.download(self._runtime.s3, uri, objects, folder)
        return len(objects)

    def _environment(self, base: Path) -> dict[str, str]:
        # A container inherits nothing: not the user's AWS profile, nor their PYTHONPATH.
        inherited = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR", "LANG") if name in os.environ}
        return {
            **inherited,
            **self._definition.get("Environment", {}),
            "SAGEMAKER_BASE_DIR": str(base),
            "SAGEMAKER_TRAINING_MODULE": "sagemaker_pytorch_container.training:main",
            "TRAINING_JOB_NAME": self.name,
            "AWS_ACCESS_KEY_ID": "local",
            "AWS_SECRET_ACCESS_KEY": "local",
            "AWS_REGION": self._runtime.region,
            "AWS_DEFAULT_REGION": self._runtime.region,
            "AWS_ENDPOINT_URL": _NOWHERE if self._definition.get("EnableNetworkIsolation") else self._runtime.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            # The toolkit installs requirements.txt; here that may only confirm what is installed.
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }

    def _execute(self, stopping: threading.Event, cores: list[int]) -> str:
        deadline = time.monotonic() + self._definition["StoppingCondition"].get("MaxRuntimeInSeconds", 86_400)
        with ExitStack() as stack:
            processes = {base: stack.enter_context(self._started(base, cores)) for base in self._folders.values()}
            while (running := [p for p in processes.values() if p.poll() is None]) and not stopping.is_set():
                # SageMaker ends every host when one fails. The first gets a moment to say why.
                if any(process.returncode for process in processes.values()):
                    deadline = min(deadline, time.monotonic() + FAILING_SECONDS)
                if time.monotonic() > deadline:
                    break
                with suppress(subprocess.TimeoutExpired):
                    running[0].wait(SYNC_SECONDS)
                self._sync_checkpoints()
            failed = [(base, process.returncode) for base, process in processes.items() if process.returncode]
        self._sync_checkpoints()
        if not failed:
            return "Stopped" if running else "Completed"
        failure = failed[0][0] / "output/failure"
        self.failure = (failure.read_text() if failure.exists() else f"Exit status {failed[0][1]}.")[:1024]
        return "Failed"

    @contextmanager
    def _started(self, base: Path, cores: list[int]) -> Iterator["subprocess.Popen[str]"]:
        with subprocess.Popen(
            [self._runtime.python, "-u", "-c", _TOOLKIT],
            cwd=base,
            env=self._environment(base),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            os.sched_setaffinity(process.pid, cores)  # As an instance of its own would be.
            scraper = threading.Thread(target=self._scrape, args=(process.stdout, base))
            scraper.start()
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):  # The whole group: the toolkit passes no signal on.
                    os.killpg(process.pid, signal.SIGKILL)
                scraper.join()

    def _scrape(self, output: IO[str], base: Path) -> None:
        definitions = self._definition["AlgorithmSpecification"].get("MetricDefinitions", ())
        with (base / "log.txt").open("w", buffering=1) as record:
            for line in output:
                record.write(line)
                for definition in definitions:
                    with suppress(re.error, IndexError, ValueError):  # The service skips what is no number.
                        if match := re.search(definition["Regex"], line):
                            self.metrics[definition["Name"]] = float(match[1])

    def _checkpoint_files(self) -> dict[Path, int]:
        files = {}
        for path in (self._base / "checkpoints").rglob("[!.]*"):
            with suppress(FileNotFoundError):
                if path.is_file():
                    files[path] = path.stat().st_mtime_ns
        return files

    def _sync_checkpoints(self) -> None:
        if not self._checkpoints:
            return
        files = self._checkpoint_files()
        for path in (path for path, changed in files.items() if self._synced.get(path) != changed):
            key = self._checkpoints.key + path.relative_to(self._base / "checkpoints").as_posix()
            with suppress(FileNotFoundError):  # A search removes its own as it ends.
                self._runtime.s3.put_object(Bucket=self._checkpoints.bucket, Key=key, Body=path.read_bytes())
        self._synced = files

    def _upload_model(self) -> None:
        buffer, uri = io.BytesIO(), S3Uri.parse(self.model_uri)
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for path in sorted((self._base / "model").iterdir()):
                archive.add(path, path.name)
        for key in (uri.key, LATEST_MODEL) if (self._base / "model" / POLICY_FILE).exists() else (uri.key,):
            self._runtime.s3.put_object(Bucket=uri.bucket, Key=key, Body=buffer.getvalue())
