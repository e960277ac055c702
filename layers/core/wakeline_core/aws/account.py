"""Puts what a company's account demands into a job's request. The SageMaker SDK would drop several of these fields."""

import re
from collections.abc import Mapping
from typing import Any

from wakeline_core.aws.settings import ServiceSettings, Settings

USUAL_VOLUME_GB = 30
# These have disks of their own, which their hardware encrypts. SageMaker refuses a volume key for them.
_HAS_LOCAL_STORAGE = re.compile(r"ml\.(g\d|p[4-9]|trn|[a-z]+\d[a-z]*d)")
_INHERITED = (
    "RoleArn",
    "OutputDataConfig",
    "Environment",
    "VpcConfig",
    "EnableNetworkIsolation",
    "EnableInterContainerTrafficEncryption",
)


def with_account_rules(definition: Mapping[str, Any], settings: ServiceSettings) -> dict[str, Any]:
    """Takes a training job's request, or a tuning job's definition of its trials."""
    job, resources = dict(definition), dict(definition["ResourceConfig"])
    resources["VolumeSizeInGB"] = settings.volume_gb or resources.get("VolumeSizeInGB") or USUAL_VOLUME_GB
    if settings.subnets:
        job["VpcConfig"] = {"Subnets": list(settings.subnets), "SecurityGroupIds": list(settings.security_groups)}
    if settings.is_isolated:
        job["EnableNetworkIsolation"] = True
    if settings.kms_key:
        job["OutputDataConfig"] = job["OutputDataConfig"] | {"KmsKeyId": settings.kms_key}
        if not _HAS_LOCAL_STORAGE.match(resources["InstanceType"]):
            resources["VolumeKmsKeyId"] = settings.kms_key
    if resources["InstanceCount"] > 1:  # Ray's token encrypts nothing.
        job["EnableInterContainerTrafficEncryption"] = True
    return job | {"ResourceConfig": resources}


def inherited_from(job: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the part of an earlier job's description that a later job of its run has too."""
    image = {key: job["AlgorithmSpecification"][key] for key in ("TrainingImage", "TrainingInputMode")}
    return {key: job[key] for key in _INHERITED if key in job} | {"AlgorithmSpecification": image}


def tagged(tags: Mapping[str, str]) -> dict[str, Any]:
    return {"Tags": [{"Key": key, "Value": value} for key, value in tags.items()]} if tags else {}


def job_environment(settings: Settings) -> dict[str, str]:
    index = settings.package_index if settings.installs else None
    variables = {
        "OPT_OUT_TRACKING": "true",
        "ORT_DISABLE_TELEMETRY": "1",
        # The training toolkit signs in to CodeArtifact by itself.
        "CA_REPOSITORY_ARN" if index and index.startswith("arn:") else "PIP_INDEX_URL": index,
        "PIP_CACHE_DIR": "/opt/ml/sagemaker/warmpoolcache/pip" if settings.warm_pool_minutes else None,
        "MLFLOW_TRACKING_URI": settings.tracking_uri,
        "MLFLOW_EXPERIMENT_NAME": settings.experiment,
    }
    return {name: value for name, value in variables.items() if value}


def cpu_image(training_image: str, settings: ServiceSettings) -> str:
    """Returns the image for a watch or an endpoint. Of AWS's own, the GPU build is several times as large."""
    return settings.cpu_image or re.sub(r"(/pytorch:[\d.]+)-cu\d+-(?=amzn)", r"\1-cpu-", training_image)
