"""Asks the account whether it would allow a tuning job: the training role's permissions, and the quotas."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import ClientError

from wakeline_core.aws.comparison import channels_of
from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.records import error_code
from wakeline_core.errors import Refusal


class NotChecked(Exception):
    """This says why a check could not be made."""


@contextmanager
def _asking(deployment: Deployment, permission: str) -> Iterator[None]:
    if deployment.settings.is_local:
        raise NotChecked("local mode has none.")
    try:
        yield
    except ClientError as error:
        if "AccessDenied" not in error_code(error):
            raise
        raise NotChecked(f"you lack {permission}.") from None


def training_role(deployment: Deployment, request: dict[str, Any]) -> str:
    trial = request["TrainingJobDefinition"]
    role, written = trial["RoleArn"], (trial["OutputDataConfig"]["S3OutputPath"], trial["CheckpointConfig"]["S3Uri"])
    needs = [("s3:GetObject", uri) for uri in channels_of(trial).values()]
    needs += [("s3:PutObject", uri.rstrip("/") + "/") for uri in written]
    denied = []
    with _asking(deployment, "iam:SimulatePrincipalPolicy"):
        for action, uri in needs:
            resource = f"arn:{role.split(':')[1]}:s3:::{uri.removeprefix('s3://')}{'a' * uri.endswith('/')}"
            (verdict,) = deployment.client("iam").simulate_principal_policy(
                PolicySourceArn=role, ActionNames=[action], ResourceArns=[resource]
            )["EvaluationResults"]
            denied += [f"{action} on {uri}"] * (verdict["EvalDecision"] != "allowed")
    if denied:
        raise Refusal(f"{role} lacks {', '.join(denied)}. Move the files under LogsPrefix, or give the role that.")
    return "it may read every input, and write models and checkpoints."


def quotas(deployment: Deployment, request: dict[str, Any]) -> str:
    trial, limits = request["TrainingJobDefinition"], request["HyperParameterTuningJobConfig"]["ResourceLimits"]
    resources = trial["ResourceConfig"]
    kind, count = resources["InstanceType"], resources["InstanceCount"] * limits["MaxParallelTrainingJobs"]
    needs = {f"{deployment.settings.watch_instance_type} for training job usage": 1}
    needs[f"{kind} for {'spot ' * trial.get('EnableManagedSpotTraining', False)}training job usage"] = count
    if resources.get("KeepAlivePeriodInSeconds"):
        needs[f"{kind} for training warm pool usage"] = count
    with _asking(deployment, "servicequotas:ListServiceQuotas"):
        paginator = deployment.client("service-quotas").get_paginator("list_service_quotas")
        pages = paginator.paginate(ServiceCode="sagemaker", PaginationConfig={"PageSize": 100})
        values = {own["QuotaName"]: own["Value"] for page in pages for own in page["Quotas"]}
    short = [name for name, need in needs.items() if values.get(name, need) < need]
    if short:
        told = "; ".join(f'"{name}" is {values[name]:g}, and must be {needs[name]}' for name in short)
        raise Refusal(f"{told}. Ask for more in Service Quotas, or choose another instance type.")
    if unknown := [name for name in needs if name not in values]:
        raise NotChecked(f'Service Quotas does not list "{unknown[0]}".')
    return "; ".join(f"{name} is {values[name]:g}" for name in needs) + "."
