"""Starts a tuning job: at most once for each event, and on a schedule only when one is due."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from botocore.exceptions import ClientError, EndpointConnectionError

from wakeline_core.aws import tokens
from wakeline_core.aws.account import tagged, with_account_rules
from wakeline_core.aws.api_limits import violations
from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.event import LaunchEvent
from wakeline_core.aws.jobs import job_file_uri, named_jobs
from wakeline_core.aws.records import SUMMARY_FILE, TURN, Turn, error_code, run_key
from wakeline_core.aws.s3 import explained
from wakeline_core.aws.schedule import Schedule, Skip
from wakeline_core.aws.settings import Settings
from wakeline_core.aws.tuning_request import Plan, Submission, make_plan
from wakeline_core.errors import Refusal

_CREATING = "before-parameter-build.sagemaker.CreateHyperParameterTuningJob"


class Launched(NamedTuple):
    name: str  # If it was skipped, that of the run which made it needless.
    repeated: bool
    skipped: str | None = None
    notes: tuple[str, ...] = ()


class Preview(NamedTuple):
    request: dict[str, Any]
    instance_hours: float  # At most.
    notes: list[str]


class QuotaExceeded(Refusal):
    pass


class _Halt(Exception):
    """A hook raises this, which is how a hook stops the SDK just before it sends."""

    def __init__(self, value: Any) -> None:
        self.value = value


def launch(event: object, environment: Mapping[str, str], submission: Submission | None = None) -> Launched:
    scheduled, job = LaunchEvent.is_scheduled(event), None
    try:
        job = (parsed := LaunchEvent.parse(event)).job
        return _launch(parsed, scheduled, *_connect(environment, job), submission)
    except Refusal as refusal:
        # No one reads the reply to a schedule.
        if environment.get("NOTIFICATION_TOPIC") and (scheduled or isinstance(refusal, QuotaExceeded)):
            deployment = Deployment.from_environment(environment).of_job(job)
            deployment.notify("a run could not start", f"No tuning job was started. {refusal}")
        raise


def preview(event: object, environment: Mapping[str, str], submission: Submission | None = None) -> Preview:
    """Returns the request that `launch` would send. Writes nothing."""
    parsed = LaunchEvent.parse(event)
    settings, deployment = _connect(environment, parsed.job)
    plan = make_plan(settings, parsed, deployment, submission)

    def halt(request: dict[str, Any]) -> None:
        raise _Halt(request)

    try:
        _create(plan, deployment, halt)
    except _Halt as halted:
        return Preview(halted.value, plan.budget.most_hours, plan.run.notes)
    raise AssertionError("the SDK sent no request")


def _has_only_named_jobs(settings: Settings, deployment: Deployment) -> bool:
    store = deployment.store
    return not (job_file_uri(store, settings.job_uri) or deployment.latest_runs()) and bool(named_jobs(store))


def _launch(
    event: LaunchEvent, scheduled: bool, settings: Settings, deployment: Deployment, submission: Submission | None
) -> Launched:
    if scheduled and not event.job_uri and _has_only_named_jobs(settings, deployment):
        return Launched("", repeated=False, skipped="The deployment has no job of its own, only named ones.")
    plan = make_plan(settings, event, deployment, submission)
    if deployment.tuning_job(plan.name):
        return Launched(plan.name, repeated=True)
    schedule = Schedule(deployment, plan)
    if scheduled:
        if skip := schedule.reason_to_skip():  # Before the SDK's seconds of importing.
            return Launched(skip.earlier, repeated=False, skipped=skip.reason)
        parent, notes = schedule.parent()
        plan = replace(plan, parent=parent).noting(*notes)

    def write(_: dict[str, Any]) -> None:
        if skip := schedule.claim(if_due=scheduled):
            raise _Halt(skip)
        for uri, content in plan.uploads.items():
            with explained(uri):
                deployment.store.s3.put_object(Bucket=uri.bucket, Key=uri.key, Body=content)
        if plan.run.hosts > 1:
            tokens.issue(deployment.client("ssm"), plan.name)
        if deployment.job and deployment.registry:
            deployment.registry.create(plan.run.tags)
        deployment.store.put(run_key(plan.name), plan.run)
        deployment.store.put(run_key(plan.name, SUMMARY_FILE), plan.run.summary)
        if submission:
            submission.upload(deployment.store.s3)

    try:
        with schedule.released_on_refusal():
            try:
                created = _create(plan, deployment, write)
            except Refusal as refusal:
                if isinstance(refusal, QuotaExceeded) and scheduled and not deployment.job:
                    deployment.store.put(deployment.store.own(TURN), Turn(taken=datetime.now(UTC), was_refused=True))
                if not plan.parent or isinstance(refusal, QuotaExceeded):
                    raise
                plan = replace(plan, parent=None).noting(
                    f"The search starts cold. With {plan.parent} as its parent: {refusal}"
                )
                created = _create(plan, deployment, write)
    except _Halt as halted:
        lost: Skip = halted.value
        return Launched(lost.earlier, repeated=False, skipped=lost.reason)
    return Launched(plan.name, repeated=not created, notes=tuple(plan.run.notes))


def _create(plan: Plan, deployment: Deployment, before_sending: Callable[[dict[str, Any]], None]) -> bool:
    """Returns False if the job is already there."""
    from wakeline_core.aws.tuner import build_tuner

    def check(params: dict[str, Any], model: Any, **_: Any) -> None:
        trial = with_account_rules(params["TrainingJobDefinition"], plan.settings)
        if minutes := plan.settings.warm_pool_minutes:
            trial["ResourceConfig"]["KeepAlivePeriodInSeconds"] = 60 * minutes
        params |= {"TrainingJobDefinition": trial} | tagged(plan.run.tags)
        # On the request as the SDK built it, and before anything is written.
        if problems := list(violations(params, model.input_shape)):
            raise Refusal(f"SageMaker would refuse this job: {' '.join(problems[:3])}")
        before_sending(params)

    deployment.session.events.register(_CREATING, check)
    try:
        build_tuner(plan, deployment.session).tune(inputs=plan.channels, job_name=plan.name, wait=False)
    except ClientError as error:
        code, message = error_code(error), error.response["Error"].get("Message")
        if code == "ResourceInUse":
            return False
        if code == "ResourceLimitExceeded":
            raise QuotaExceeded(
                f"A SageMaker quota is too low: {message} Ask for more in Service Quotas, "
                "or change MAX_PARALLEL_JOBS or TRAIN_INSTANCE_TYPE."
            ) from None
        if code == "ValidationException":
            raise Refusal(f"SageMaker refused the job: {message}") from None
        raise
    finally:
        deployment.session.events.unregister(_CREATING, check)
    return True


def _connect(environment: Mapping[str, str], job: str | None) -> tuple[Settings, Deployment]:
    settings = Settings.from_environment(environment)
    deployment = Deployment.of(settings, environment).of_job(job)
    if settings.is_local:
        try:
            deployment.store.s3.list_buckets()
        except EndpointConnectionError:
            raise Refusal(
                f"Nothing answers at {settings.local_endpoint}. Start `wakeline local`, or set WAKELINE_LOCAL_ENDPOINT."
            ) from None
        return settings, deployment
    known_types = deployment.sagemaker.meta.service_model.shape_for("TrainingInstanceType")
    if problems := list(violations(settings.instance_type, known_types, "TRAIN_INSTANCE_TYPE")):
        raise Refusal(problems[0])
    return settings, deployment
