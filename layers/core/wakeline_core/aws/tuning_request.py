"""Goes from settings and an event to all that a tuning job needs. It checks everything and writes nothing."""

import base64
import hashlib
import json
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from boto3.exceptions import Boto3Error

from wakeline_core.aws import s3 as storage
from wakeline_core.aws.budget import Budget, budget_for
from wakeline_core.aws.bundle import SCRIPT, source_bundle
from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.event import LaunchEvent
from wakeline_core.aws.jobs import job_file_uri
from wakeline_core.aws.records import RUN_FILE, Run
from wakeline_core.aws.s3 import S3Uri, Selection
from wakeline_core.aws.settings import Settings
from wakeline_core.aws.tokens import parameter_name
from wakeline_core.aws.trial import (
    CODE_CHANNEL,
    JOB_CHANNEL,
    JOB_FILE,
    LONGEST_NAME,
    MODEL_CHANNEL,
    RUN_CHANNEL,
    SERVING_CHANNEL,
    SIMULATOR_CHANNEL,
    SOURCE_CHANNEL,
    TRAIN_CHANNEL,
    data_channel,
    further_logs,
    job_from_names,
)
from wakeline_core.errors import Refusal, listed
from wakeline_core.job import Job
from wakeline_core.job.checks import require_trainable
from wakeline_core.job.file import parse_job
from wakeline_core.job.spec import Range
from wakeline_core.metrics import BUFFER_METRICS, METRICS, PPO_METRICS

BUNDLE_FILE = "sourcedir.tar.gz"
SHORTEST_DIGEST = 8  # Characters of base 32, so that two events do not share a name by chance.
JOB_TAG = "wakeline:job"  # So that the bill can be split by job.
_NOT_OF_A_LAUNCH = {"group", "topic", "approval", "refresh_seconds", "price", "stack", "runs_at_once"}
_NOT_OF_A_LAUNCH |= {"launch_function", "serve_function", "retraining_function"}
LARGEST_JOB_FILE_BYTES = 16 * 2**20  # A larger file is a log that was named by mistake.


@dataclass(frozen=True)
class Submission:
    """Holds a job file from a laptop, and those of its files that are not on S3 yet."""

    job_file: bytes
    selections: dict[str, Selection]  # By channel.
    files: dict[S3Uri, Path]
    code: dict[str, dict[str, bytes]]  # The user's own Python: by channel, and then by relative path.

    def upload(self, s3: Any) -> None:
        for uri, path in self.files.items():
            try:
                s3.upload_file(str(path), uri.bucket, uri.key)
            except (Boto3Error, OSError) as error:
                raise Refusal(f"Cannot upload {path}: {error}. It needs s3:PutObject under uploads/.") from None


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
    run: Run
    budget: Budget
    settings: Settings  # With the job's own.
    metrics: tuple[str, ...] = METRICS
    parent: str | None = None  # The tuning job whose search it goes on from.

    @property
    def search(self) -> str:
        """SageMaker warm-starts only between jobs with one objective and the same hyperparameters."""
        names = [self.objective, sorted(self.hyperparameters), sorted(self.ranges), bool(self.algorithms)]
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]

    def noting(self, *notes: str) -> Self:
        return replace(self, run=self.run.model_copy(update={"notes": [*self.run.notes, *notes]}))


def make_plan(settings: Settings, event: LaunchEvent, deployment: Deployment, submission: Submission | None) -> Plan:
    s3, routine_uri = deployment.store.s3, job_file_uri(deployment.store, settings.job_uri)
    job_uri = "The job" if submission else event.job_uri or routine_uri
    job_file = submission.job_file if submission else job_file_at(s3, job_uri) if job_uri else None
    job = job_from_settings(settings) if job_file is None else parse_job(job_file, str(job_uri))
    settings, hosts = settings.for_job(job.service, str(job_uri)), event.instance_count or job.cluster.instance_count
    require_trainable(job.on_hosts(hosts))
    _require_possible(job, hosts, settings, str(job_uri))
    # SageMaker refuses a range of one value, so a lone learner is simply the trials' own.
    algorithms = tuple(name for name in job.algorithms if name != "bc") if job.tune.algorithms else ()
    trial = job
    if job.tune.algorithms and len(algorithms) < 2:
        lone, algorithms = (algorithms or ("bc",))[0], ()
        trial = job.with_train(algorithm=lone).model_copy(
            update={"tune": job.tune.model_copy(update={"algorithms": None})}
        )
    ranges = {name: span for name, span in trial.ranges.items() if span.min < span.max}
    if not ranges:
        raise Refusal(f"{job_uri}: every range in [tune] is a single value, so there is nothing to tune. Widen one.")

    def selected(channel: str, location: str, what: str) -> Selection:
        if submission and channel in submission.selections:
            return submission.selections[channel]
        selection = storage.select(s3, S3Uri.parse(location), what)
        storage.require_readable(s3, selection, deployment.session.region_name)
        return selection

    location = job.logs.path if "://" in job.logs.path else settings.data_location
    logs = selected(TRAIN_CHANNEL, location, "logs") if job.has_logs else None
    named = job.simulator.data if job.simulator else {}
    data = {name: selected(data_channel(name), beside(str(job_uri), path), name) for name, path in named.items()}
    notes = []
    for name, path in further_logs(job).items():
        try:
            data[name] = selected(data_channel(name), beside(str(job_uri), path), "logs")
        except storage.NothingThere:  # As before the first decision is served.
            notes.append(f"There are no logs at {path} yet.")
    model_etag = _model_etag(s3, S3Uri.parse(event.input_model_uri), settings) if event.input_model_uri else None
    bucket = S3Uri(settings.bucket, "")
    with storage.explained(bucket):
        s3.head_bucket(Bucket=settings.bucket)

    bundle = source_bundle(hosts > 1 or job.train.algorithm == "ppo", not settings.is_local, settings.installs)
    bundle_uri = _staged(settings, bundle, BUNDLE_FILE)
    uploads, channels = {bundle_uri: bundle}, {TRAIN_CHANNEL: str(logs.prefix)} if logs else {}
    channels |= {data_channel(name): str(selection.prefix) for name, selection in data.items()}
    code = dict(submission.code) if submission else {}
    if job.own_code and not (submission or job.train.code_path):
        code[CODE_CHANNEL] = modules_beside(s3, str(job_uri), job)
    for channel, files in code.items():
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        folder = _staged(settings, json.dumps(digests).encode(), "")
        uploads |= {S3Uri(folder.bucket, folder.key + name): content for name, content in files.items()}
        channels[channel] = str(folder)
    for channel, key, given in (
        (SIMULATOR_CHANNEL, "[simulator] path", job.simulator.path if job.simulator else None),
        (CODE_CHANNEL, "[train] code_path", job.train.code_path),
    ):
        if given and "://" not in given:
            raise Refusal(
                f"{job_uri}: {key} is a folder that no trial has. Give an s3:// prefix, or use wakeline submit."
            )
        channels |= {channel: str(storage.select(s3, S3Uri.parse(given)).prefix)} if given else {}
    _, serving, problems = deployment.registry.serving() if deployment.registry else (None, None, [])
    idle = {"minutes", "refine"} & job.tune.model_fields_set
    idle |= {"candidates"} if (job.tune.candidates or 0) > settings.max_tuning_jobs else set()
    if idle and (job.simulator or not settings.group) and hosts == 1:
        why = "with a simulator, it has no search" if job.simulator else "with no MODEL_PACKAGE_GROUP, there is none"
        notes.append(f"[tune] {listed(sorted(idle))} is not used. It is for the closing job, and {why}.")
    if "retrain_days" in job.service.model_fields_set and not deployment.job:
        notes.append("[service] retrain_days is not used. It is for a named job, and this one has none.")
    notes += problems
    if model := event.input_model_uri or (serving.uri if serving and not event.cold else None):
        channels[MODEL_CHANNEL] = model
    _require_open_to_trials(channels.values(), settings)
    if serving:
        channels[SERVING_CHANNEL] = serving.uri
    if job_file is not None:
        # A copy, so that editing the file does not change the later trials of a running job.
        copy = _staged(settings, job_file, JOB_FILE)
        uploads[copy], channels[JOB_CHANNEL] = job_file, str(copy)

    declared_iterations = "training_iterations" in job.train.model_fields_set
    iterations = job.train.training_iterations if declared_iterations else settings.training_iterations
    objective = job.tune.objective if job.simulator or "objective" in job.tune.model_fields_set else settings.objective
    static: dict[str, object] = {
        "algorithm": trial.train.algorithm,
        "training_iterations": iterations,
        "objective": objective,
        "sagemaker_program": SCRIPT,
        "sagemaker_submit_directory": str(bundle_uri),
        **{name: span.min for name, span in trial.ranges.items() if name not in ranges},
    }
    if settings.is_isolated:
        channels[SOURCE_CHANNEL] = str(bundle_uri)
        static["sagemaker_submit_directory"] = f"/opt/ml/input/data/{SOURCE_CHANNEL}/{BUNDLE_FILE}"
    if not job.simulator:
        static["improve"] = True
    if logs and logs.pattern != "*":
        static["logs_pattern"] = json.dumps(logs.pattern)  # Bare, a file named 2026 would parse as a number.
    if data:
        static["data_patterns"] = {name: own.pattern for name, own in data.items() if own.pattern != "*"}
    if settings.group:  # Always, since a parent job must have had the same hyperparameters.
        static["cold_if_unfit"] = not event.input_model_uri
    if job_file is None:
        states, actions = job.logs.states or (), list(job.actions)
        static |= {"state_names": states, "number_of_state_variables": len(states)}
        static |= {"action_names": actions, "number_of_actions": len(actions)}

    trials = event.max_tuning_jobs or min(settings.max_tuning_jobs, job.tune.candidates or settings.max_tuning_jobs)
    budget = budget_for(settings, job, trials, hosts)
    launching = settings.model_dump(exclude=_NOT_OF_A_LAUNCH)
    contents = [
        event.model_dump(exclude={"dry_run"}),
        launching,
        repr(logs and logs.objects),
        repr(job_file),
        model_etag,
    ]
    contents += [channels[name] for name in (SIMULATOR_CHANNEL, CODE_CHANNEL) if name in channels]
    contents += [repr(data)] if data else []
    run = Run(
        name=_name(
            iterations,
            [settings.bucket, event.id, *filter(None, [event.job])] if event.id else contents,
            settings.stack_tag,
        ),
        logs_at=str(logs.prefix) if logs else "",
        logs=list(logs.objects) if logs else [],
        job_file=channels.get(JOB_CHANNEL),
        code=str(bundle_uri),
        model=model,
        routine=job_uri == routine_uri,
        group=deployment.group,
        job=deployment.job,
        approval=job.service.approval,
        tags=settings.tags | ({JOB_TAG: deployment.job} if deployment.job else {}),
        notes=notes,
        hosts=hosts,
        closing=budget.closing,
        data={name: (str(own.prefix), list(own.objects)) for name, own in data.items()},
    )
    if hosts > 1:
        static["ray_token_parameter"] = parameter_name(run.name)
    if settings.group:
        # So that every trial, and the comparison, reads the logs that were there at the start.
        listing = _staged(settings, content := run.model_dump_json().encode(), RUN_FILE)
        uploads[listing], channels[RUN_CHANNEL] = content, str(listing)
    return Plan(
        name=run.name,
        run=run,
        trials=trials,
        objective=job.objective if job.simulator else objective,
        metrics=METRICS if not job.simulator else PPO_METRICS if job.train.algorithm == "ppo" else BUFFER_METRICS,
        ranges=ranges,
        algorithms=algorithms,
        budget=budget,
        settings=settings,
        hyperparameters={
            name: value if isinstance(value, str) else json.dumps(value) for name, value in static.items()
        },
        channels=channels,
        uploads=uploads,
    )


def job_from_settings(settings: Settings) -> Job:
    if not settings.states or not settings.actions:
        missing = "ACTIONS" if settings.states else "STATES"
        raise Refusal(
            f"The launcher's settings: {missing} is missing. Set it to names with commas between, or give a job file."
        )
    return job_from_names(settings.data_location, settings.states, settings.actions)


def modules_beside(s3: Any, job_uri: str, job: Job) -> dict[str, bytes]:
    """Fetches the files of a job's own encoder and learners, for a job file on S3 that has no `code_path`."""
    files = {f"{reference.partition(':')[0].replace('.', '/')}.py" for reference in job.own_code}
    return {file: job_file_at(s3, beside(job_uri, file)) for file in sorted(files)}


def _require_possible(job: Job, hosts: int, settings: Settings, origin: str) -> None:
    if job.train.device == "cuda" and not (settings.is_local or settings.instance_type.startswith(("ml.g", "ml.p"))):
        raise Refusal(f'{origin}: [train] device is "cuda", but {settings.instance_type} has no GPU. Set it to "auto".')
    if hosts > 1 and settings.is_isolated:
        raise Refusal(
            f"{origin}: under NETWORK_ISOLATION, hosts cannot fetch the token that they share. Use one host, or a VPC "
            "with no internet instead."
        )
    task = job.simulator and job.simulator.task_spec
    if task and task.extra and not (settings.image or settings.is_local):
        raise Refusal(
            f"{origin}: this simulator needs the {task.extra} extra, which cannot be installed in SageMaker's image. "
            "Launch the job that wakeline collect writes with its logs, or name your own image in TRAINING_IMAGE_URI."
        )


def beside(job_uri: str, path: str) -> str:
    """A path in a job file on S3 is relative to that file, as on a disk."""
    if "://" in path:
        return path
    job = S3Uri.parse(job_uri)
    return str(S3Uri(job.bucket, posixpath.normpath(posixpath.join(posixpath.dirname(job.key), path))))


def _head(s3: Any, uri: S3Uri) -> dict[str, Any]:
    if not uri.key or uri.key.endswith("/"):
        raise Refusal(f"{uri} names a folder. Give the address of one file.")
    with storage.explained(uri):
        head = s3.head_object(Bucket=uri.bucket, Key=uri.key)
    if not head["ContentLength"]:
        raise Refusal(f"{uri} is empty. Upload it again.")
    return head


def _model_etag(s3: Any, uri: S3Uri, settings: Settings) -> str:
    if settings.model_buckets and uri.bucket not in (allowed := [settings.bucket, *settings.model_buckets]):
        raise Refusal(
            f"input_model_uri is in the bucket {uri.bucket}, and may only be in {listed(dict.fromkeys(allowed))}. Copy "
            f"the model to s3://{settings.bucket}/models/, or add its bucket to MODEL_BUCKETS."
        )
    return _head(s3, uri)["ETag"]


def _require_open_to_trials(places: Iterable[str], settings: Settings) -> None:
    """The launcher may read more than the training role, so a launch could succeed and then every trial be denied."""
    if not settings.training_folders:
        return
    own = [f"s3://{settings.bucket}/{folder}/" for folder in settings.training_folders]
    others = [f"s3://{bucket}/" for bucket in settings.model_buckets or () if bucket != settings.bucket]
    for place in places:
        if not place.startswith((settings.data_location, *own, *others)):
            raise Refusal(
                f"A training job may not read {place}. Put logs under {settings.data_location}, and a model or code "
                f"under s3://{settings.bucket}/models/."
            )


def job_file_at(s3: Any, address: str) -> bytes:
    uri = S3Uri.parse(address)
    if _head(s3, uri)["ContentLength"] > LARGEST_JOB_FILE_BYTES:
        raise Refusal(f"{uri} is over {LARGEST_JOB_FILE_BYTES >> 20} MiB, so it is no job file. Check the address.")
    with storage.explained(uri):
        return s3.get_object(Bucket=uri.bucket, Key=uri.key)["Body"].read()


def _staged(settings: Settings, content: bytes, name: str) -> S3Uri:
    """Returns a place addressed by content, so that no launch changes what another one reads."""
    return S3Uri(settings.bucket, f"source/{hashlib.sha256(content).hexdigest()[:32]}/{name}")


def _name(iterations: int, identity: object, tag: str | None) -> str:
    """SageMaker refuses a second job of one name, so a repeated event must give the same one."""
    prefix = f"offline-rl-{iterations}-iter"[: LONGEST_NAME - SHORTEST_DIGEST - 1]
    if tag:  # By which a stack's dashboard knows its own trials.
        prefix = f"{prefix[: LONGEST_NAME - SHORTEST_DIGEST - len(tag) - 2].rstrip('-')}-{tag}"
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).digest()
    return f"{prefix}-{base64.b32encode(digest).decode().lower()}"[:LONGEST_NAME]
