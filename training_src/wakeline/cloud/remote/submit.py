"""Runs `wakeline submit`: a laptop's job, with its logs and its simulator's code, as a tuning job."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from wakeline.logs import read_logs
from wakeline.logs.formats.sources import Sources
from wakeline.online.tasks.task import open_task
from wakeline_core.aws.budget import cost_text
from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.launch import launch, preview
from wakeline_core.aws.s3 import S3Object, S3Uri, Selection
from wakeline_core.aws.settings import Settings
from wakeline_core.aws.trial import CODE_CHANNEL, SIMULATOR_CHANNEL, TRAIN_CHANNEL, data_channel, further_logs
from wakeline_core.aws.tuning_request import Submission
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.job.checks import require_trainable

LARGEST_CODE_BYTES = 2**28  # More is data or an environment, which every trial would have to fetch.
CODE_KEYS = {SIMULATOR_CHANNEL: ("simulator", "path"), CODE_CHANNEL: ("train", "code_path")}


def submit(job: Job, environment: Mapping[str, str], event: dict[str, object], dry_run: bool) -> str:
    """Returns what to print."""
    require_trainable(job)
    settings = Settings.from_environment(environment)
    submission = submission_of(job, settings.bucket)
    if dry_run:
        request, hours, notes = preview(event, environment, submission)
        instance = request["TrainingJobDefinition"]["ResourceConfig"]["InstanceType"]
        cost = f"It can use at most {cost_text(hours, instance, settings.price)}. Nothing was uploaded or started."
        return "\n".join([json.dumps(request, indent=2), *notes, cost])
    launched = launch(event, environment, submission)
    started = "This very job was submitted before; --id starts it again. It is" if launched.repeated else "Started"
    follow = f"wakeline status{Deployment.of(settings, environment).options} {launched.name}"
    return "\n".join([*launched.notes, f"{started} {launched.name}. Follow it with: {follow}"])


def submission_of(job: Job, bucket: str, folder: str = "uploads") -> Submission:
    selections: dict[str, Selection] = {}
    files: dict[S3Uri, Path] = {}

    def on_s3(channel: str, location: str) -> str:
        if "://" in location:
            return location
        with tempfile.TemporaryDirectory() as scratch:
            paths = {file.relative: file.path for file in Sources(location, Path(scratch)).listed()}
        digests = {name: _digest(path) for name, path in paths.items()}
        # Addressed by content, and apart from the deployment's own logs.
        prefix = S3Uri(bucket, f"{folder}/{hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:32]}/")
        objects = tuple(S3Object(prefix.key + name, digests[name], path.stat().st_size) for name, path in paths.items())
        selections[channel] = Selection(prefix, "*", objects)
        files.update({S3Uri(bucket, prefix.key + name): path for name, path in paths.items()})
        return str(prefix)

    # A fault is cheaper to find here than in every trial. Only a simulator's trial knows its actions.
    if (job.own_code or job.train.settings) and "://" not in (job.train.code_path or ""):
        from wakeline.training.inputs import try_own_code

        try_own_code(job)
    if job.has_logs:
        if "://" not in job.logs.path and (job.actions or not job.simulator):
            read_logs(job).require_usable()
        more = tuple(on_s3(data_channel(name), path) for name, path in further_logs(job).items())
        job = job.with_logs(path=on_s3(TRAIN_CHANNEL, job.logs.path), **{"more_paths": more} if more else {})
    if job.simulator and (data := job.simulator.data):
        if not any("://" in path for path in data.values()):
            open_task(job.simulator)
        job = job.with_simulator(data={name: on_s3(data_channel(name), path) for name, path in data.items()})
    document = job.document()
    code = {}
    for channel, (section, key) in CODE_KEYS.items():
        if "://" not in document.get(section, {}).get(key, "://"):
            code[channel] = _python_in(Path(document[section].pop(key)))
    code = {channel: files for channel, files in code.items() if files}
    return Submission(tomlkit.dumps(document).encode(), selections, files, code)


def _python_in(folder: Path) -> dict[str, bytes]:
    """Returns a folder's modules, and its packages with their data. The job's folder may also hold logs, runs and
    environments.
    """
    packages = [marker.parent for marker in folder.glob("*/__init__.py")]
    paths = [*folder.glob("*.py"), *(path for package in packages for path in package.rglob("[!.]*"))]
    paths = sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    if sum(path.stat().st_size for path in paths) > LARGEST_CODE_BYTES:
        raise Refusal(
            f"The Python in {folder} is over {LARGEST_CODE_BYTES >> 20} MiB. Put it on S3, and name that prefix."
        )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
