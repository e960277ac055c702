"""Starting a tuning job, at most once for each event."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import boto3
from botocore.exceptions import ClientError, EndpointConnectionError

from wakeline_core.aws.limits import violations
from wakeline_core.aws.plan import Plan, make_plan
from wakeline_core.aws.s3 import explained
from wakeline_core.aws.session import LocalSession
from wakeline_core.aws.settings import Settings
from wakeline_core.errors import Refusal


class Launched(NamedTuple):
    name: str
    repeated: bool


def launch(event: object, environment: Mapping[str, str]) -> Launched:
    settings = Settings.from_environment(environment)
    session = _local_session(settings) if settings.is_local else _aws_session(settings, environment)
    s3 = session.client("s3")
    plan = make_plan(settings, event, s3)

    def check_then_upload(params: dict[str, Any], model: Any, **_: Any) -> None:
        # On the request as the SDK built it, and before anything is written.
        if problems := list(violations(params, model.input_shape)):
            raise Refusal(f"SageMaker would refuse this job: {' '.join(problems[:3])}")
        for uri, content in plan.uploads.items():
            with explained(uri):
                s3.put_object(Bucket=uri.bucket, Key=uri.key, Body=content)

    session.events.register("before-parameter-build.sagemaker.CreateHyperParameterTuningJob", check_then_upload)
    return Launched(plan.name, repeated=not _create(plan, settings, session))


def _create(plan: Plan, settings: Settings, session: boto3.Session) -> bool:
    """False if the job is already there."""
    from wakeline_core.aws.tuner import build_tuner

    try:
        build_tuner(plan, settings, session).tune(inputs=plan.channels, job_name=plan.name, wait=False)
    except ClientError as error:
        code, message = (error.response["Error"].get(key) for key in ("Code", "Message"))
        if code == "ResourceInUse":
            return False
        if code == "ResourceLimitExceeded":
            raise Refusal(
                f"A SageMaker quota is too low: {message} Ask for more in Service Quotas, "
                "or change MAX_PARALLEL_JOBS or TRAIN_INSTANCE_TYPE."
            ) from None
        raise
    return True


def _aws_session(settings: Settings, environment: Mapping[str, str]) -> boto3.Session:
    session = boto3.Session(region_name=environment.get("AWS_REGION"))
    if not session.region_name:
        raise Refusal("No AWS region is set. Set AWS_DEFAULT_REGION.")
    known_types = session.client("sagemaker").meta.service_model.shape_for("TrainingInstanceType")
    if problems := list(violations(settings.instance_type, known_types, "TRAIN_INSTANCE_TYPE")):
        raise Refusal(problems[0])
    return session


def _local_session(settings: Settings) -> boto3.Session:
    session = LocalSession(settings.local_endpoint)
    try:
        session.client("s3").list_buckets()
    except EndpointConnectionError:
        raise Refusal(
            f"Nothing answers at {settings.local_endpoint}. Start `wakeline local`, or set WAKELINE_LOCAL_ENDPOINT."
        ) from None
    return session
