"""From settings and an event to all that a tuning job needs. It checks everything and writes nothing."""

import base64
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from wakeline_core.aws import s3 as storage
from wakeline_core.aws.bundle import SCRIPT, source_bundle
from wakeline_core.aws.event import LaunchEvent
from wakeline_core.aws.s3 import S3Uri
from wakeline_core.aws.settings import Settings
from wakeline_core.aws.trial import JOB_CHANNEL, JOB_FILE, MODEL_CHANNEL, TRAIN_CHANNEL, job_from_names
from wakeline_core.errors import Refusal
from wakeline_core.job import Job, Range
from wakeline_core.job_file import parse_job

LONGEST_NAME = 32
SHORTEST_DIGEST = 8
LARGEST_JOB_FILE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Plan:
    name: str
    trials: int
    objective: str
    ranges: dict[str, Range]
    algorithms: tuple[str, ...]  # Searched, if there are any.
    hyperparameters: dict[str, str]
    channels: dict[str, str]
    uploads: dict[S3Uri, bytes]


def make_plan(settings: Settings, raw_event: object, s3: Any) -> Plan:
    event = LaunchEvent.parse(raw_event)
    job_uri = event.job_uri or settings.job_uri
    job_file = _job_file(s3, S3Uri.parse(job_uri)) if job_uri else None
    job = _job_from_settings(settings) if job_file is None else parse_job(job_file, str(job_uri))
    job.require_trainable()
    if job.train.device == "cuda" and not (settings.is_local or settings.instance_type.startswith(("ml.g", "ml.p"))):
        raise Refusal(
            f'{job_uri}: [train] device is "cuda", but {settings.instance_type} has no GPU. Set it to "auto".'
        )
    ranges = {name: span for name, span in job.tune.ranges.items() if span.min < span.max}
    if not ranges:
        raise Refusal(f"{job_uri}: every range in [tune] is a single value, so there is nothing to tune. Widen one.")

    logs = storage.select(s3, S3Uri.parse(job.logs.path if "://" in job.logs.path else settings.data_location))
    model_etag = _head(s3, S3Uri.parse(event.input_model_uri))["ETag"] if event.input_model_uri else None
    bucket = S3Uri(settings.bucket, "")
    with storage.explained(bucket):
        s3.head_bucket(Bucket=settings.bucket)

    bundle = source_bundle()
    bundle_uri = _staged(settings, bundle, "sourcedir.tar.gz")
    uploads, channels = {bundle_uri: bundle}, {TRAIN_CHANNEL: str(logs.prefix)}
    if event.input_model_uri:
        channels[MODEL_CHANNEL] = event.input_model_uri
    if job_file is not None:
        # A copy, so that editing the file does not change the later trials of a running job.
        copy = _staged(settings, job_file, JOB_FILE)
        uploads[copy], channels[JOB_CHANNEL] = job_file, str(copy)

    declared_iterations = "training_iterations" in job.train.model_fields_set
    iterations = job.train.training_iterations if declared_iterations else settings.training_iterations
    objective = job.tune.objective if "objective" in job.tune.model_fields_set else settings.objective
    static: dict[str, object] = {
        "algorithm": job.train.algorithm,
        "training_iterations": iterations,
        "objective": objective,
        "sagemaker_program": SCRIPT,
        "sagemaker_submit_directory": str(bundle_uri),
        **{name: span.min for name, span in job.tune.ranges.items() if name not in ranges},
    }
    if logs.pattern != "*":
        static["logs_pattern"] = json.dumps(logs.pattern)  # Bare, a file named 2026 would parse as a number.
    if job_file is None:
        states, actions = job.logs.states or (), list(job.actions)
        static |= {"state_names": states, "number_of_state_variables": len(states)}
        static |= {"action_names": actions, "number_of_actions": len(actions)}

    contents = [raw_event, settings.model_dump(), repr(logs.objects), repr(job_file), model_etag]
    return Plan(
        name=_name(iterations, [settings.bucket, event.id] if event.id else contents),
        trials=event.max_tuning_jobs or min(settings.max_tuning_jobs, job.tune.candidates or settings.max_tuning_jobs),
        objective=objective,
        ranges=ranges,
        algorithms=tuple(name for name in job.algorithms if name != "bc") if job.tune.algorithms else (),
        hyperparameters={
            name: value if isinstance(value, str) else json.dumps(value) for name, value in static.items()
        },
        channels=channels,
        uploads=uploads,
    )


def _job_from_settings(settings: Settings) -> Job:
    if not settings.states or not settings.actions:
        missing = "ACTIONS" if settings.states else "STATES"
        raise Refusal(
            f"The launcher's settings: {missing} is missing. Set it to names with commas between, or give a job file."
        )
    return job_from_names(settings.data_location, settings.states, settings.actions)


def _head(s3: Any, uri: S3Uri) -> dict[str, Any]:
    if not uri.key or uri.key.endswith("/"):
        raise Refusal(f"{uri} names a folder. Give the address of one file.")
    with storage.explained(uri):
        head = s3.head_object(Bucket=uri.bucket, Key=uri.key)
    if not head["ContentLength"]:
        raise Refusal(f"{uri} is empty. Upload it again.")
    return head


def _job_file(s3: Any, uri: S3Uri) -> bytes:
    if _head(s3, uri)["ContentLength"] > LARGEST_JOB_FILE_BYTES:
        raise Refusal(f"{uri} is over {LARGEST_JOB_FILE_BYTES >> 20} MiB, so it is no job file. Check the address.")
    with storage.explained(uri):
        return s3.get_object(Bucket=uri.bucket, Key=uri.key)["Body"].read()


def _staged(settings: Settings, content: bytes, name: str) -> S3Uri:
    """Addressed by content, so that no launch changes what another one reads."""
    return S3Uri(settings.bucket, f"source/{hashlib.sha256(content).hexdigest()[:32]}/{name}")


def _name(iterations: int, identity: object) -> str:
    """SageMaker refuses a second job of one name, so a repeated event must give the same one."""
    prefix = f"offline-rl-{iterations}-iter"[: LONGEST_NAME - SHORTEST_DIGEST - 1]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).digest()
    return f"{prefix}-{base64.b32encode(digest).decode().lower()}"[:LONGEST_NAME]
