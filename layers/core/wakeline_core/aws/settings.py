"""Holds the functions' environment variables."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from wakeline_core.aws.s3 import BUCKET_PATTERN, S3Uri
from wakeline_core.errors import Refusal
from wakeline_core.job.service import ServiceSpec
from wakeline_core.job.spec import Objective
from wakeline_core.job.strict import StrictModel

LOCAL_ENDPOINT = "http://127.0.0.1:5577"
# What `wakeline local` sets up, and a small job for it.
LOCAL_SETTINGS = {
    "TRAIN_INSTANCE_TYPE": "local",
    "SAGEMAKER_TRAINING_BUCKET": "wakeline-local",
    "SAGEMAKER_TRAINING_ROLE": "arn:aws:iam::123456789012:role/wakeline-local",
    "MODEL_PACKAGE_GROUP": "wakeline-local",
    "DATA_LOCATION": "s3://wakeline-local/logs/",
    "TRAINING_ITERATIONS": "10",
    "MAX_TUNING_JOBS": "2",
    "LAUNCH_FUNCTION": "launch",
    "SERVE_FUNCTION": "serve",
}
MOST_TRIALS = 750  # SageMaker's limit for a tuning job.
THIRTY_DAYS_IN_MINUTES = 43_200  # SageMaker's limit for a tuning job.


def local_environment(given: Mapping[str, str]) -> dict[str, str]:
    """Returns the functions' variables in local mode. Any may be overridden, but for those that keep it local."""
    fixed = ("TRAIN_INSTANCE_TYPE", "SAGEMAKER_TRAINING_BUCKET", "LAUNCH_FUNCTION", "SERVE_FUNCTION")
    return LOCAL_SETTINGS | dict(given) | {key: LOCAL_SETTINGS[key] for key in fixed}


def _s3_address(text: str) -> str:
    try:
        S3Uri.parse(text)
    except Refusal as refusal:
        raise ValueError(str(refusal)) from None
    return text


def _without_a_password(address: str) -> str:
    if urlsplit(address).username is not None:
        raise ValueError("it holds a user or a password, which anyone who can describe a job could read. Remove it.")
    return address


def _tags(text: Any) -> Any:
    pairs = [[part.strip() for part in pair.split("=", 1)] for pair in text.split(",")]
    if any(len(pair) < 2 or not pair[0] for pair in pairs):
        raise ValueError("it should be pairs with commas between, as in team=plant,cost-centre=42.")
    return dict(pairs)


def _names(text: Any) -> Any:
    names = [name.strip() for name in text.split(",")]
    if "" in names or len(set(names)) < len(names):
        raise ValueError("it has an empty or repeated name. Give distinct names with commas between.")
    return names


S3Address = Annotated[str, AfterValidator(_s3_address)]
CommaSeparated = Annotated[tuple[str, ...], BeforeValidator(_names)]
Address = Annotated[str, AfterValidator(_without_a_password)]


class ServiceSettings(StrictModel):
    """Holds what every function needs."""

    whose: ClassVar[str] = "The function's settings"

    bucket: str = Field(alias="SAGEMAKER_TRAINING_BUCKET", pattern=f"^{BUCKET_PATTERN}$")
    instance_type: str = Field("ml.g5.xlarge", alias="TRAIN_INSTANCE_TYPE")
    local_endpoint: str = Field(LOCAL_ENDPOINT, alias="WAKELINE_LOCAL_ENDPOINT", pattern=r"^http://[^\s/]+/?$")
    group: str | None = Field(None, alias="MODEL_PACKAGE_GROUP", pattern="^[a-zA-Z0-9][a-zA-Z0-9-]{0,62}$")
    topic: str | None = Field(None, alias="NOTIFICATION_TOPIC", pattern=r"^arn:aws[a-z-]*:sns:\S+$")
    approval: Literal["manual", "automatic"] = Field("manual", alias="APPROVAL")
    refresh_seconds: float = Field(10, alias="REFRESH_SECONDS", ge=0)
    watch_instance_type: str = Field("ml.m5.large", alias="WATCH_INSTANCE_TYPE")
    cpu_image: str | None = Field(None, alias="CPU_IMAGE_URI")
    launch_function: str | None = Field(None, alias="LAUNCH_FUNCTION")
    serve_function: str | None = Field(None, alias="SERVE_FUNCTION")
    retraining_function: str | None = Field(None, alias="RETRAINING_FUNCTION")  # Started when the plant has changed.
    price: float | None = Field(None, alias="INSTANCE_PRICE_PER_HOUR", ge=0)
    stack: str | None = Field(None, alias="STACK_NAME", pattern="^[a-zA-Z][a-zA-Z0-9-]*$")
    runs_at_once: int = Field(1, alias="MAX_RUNS_AT_ONCE", ge=1, le=100)
    subnets: CommaSeparated = Field((), alias="SUBNETS")
    security_groups: CommaSeparated = Field((), alias="SECURITY_GROUPS")
    is_isolated: bool = Field(False, alias="NETWORK_ISOLATION")
    tags: Annotated[dict[str, str], BeforeValidator(_tags)] = Field({}, alias="JOB_TAGS")
    kms_key: str | None = Field(None, alias="KMS_KEY_ARN", pattern=r"^arn:aws[a-z-]*:kms:\S+:key/\S+$")
    volume_gb: int | None = Field(None, alias="VOLUME_SIZE_GB", ge=1, le=16_384)

    @model_validator(mode="after")
    def _has_a_whole_vpc(self) -> Self:
        if bool(self.subnets) != bool(self.security_groups):
            raise ValueError("a VPC needs both SUBNETS and SECURITY_GROUPS. Set both, or neither.")
        return self

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        """An empty variable is an unset one: a template cannot leave one out."""
        values = {field.alias: environment.get(field.alias or "", "").strip() for field in cls.model_fields.values()}
        return cls.checked({name: value for name, value in values.items() if value}, cls.whose)

    @property
    def is_local(self) -> bool:
        return self.instance_type.lower() == "local"


class Settings(ServiceSettings):
    whose: ClassVar[str] = "The launcher's settings"

    training_iterations: int = Field(alias="TRAINING_ITERATIONS", ge=1, le=1_000_000)
    role: str = Field(
        alias="SAGEMAKER_TRAINING_ROLE", pattern=r"^(arn:aws[a-z-]*:iam::\d{12}:role/\S+|[\w+=,.@-]{1,64})$"
    )
    data_location: S3Address = Field(alias="DATA_LOCATION")
    max_tuning_jobs: int = Field(alias="MAX_TUNING_JOBS", ge=1, le=MOST_TRIALS)
    states: CommaSeparated | None = Field(None, alias="STATES")
    actions: CommaSeparated | None = Field(None, alias="ACTIONS")
    job_uri: S3Address | None = Field(None, alias="JOB_URI")
    image: str | None = Field(None, alias="TRAINING_IMAGE_URI")
    objective: Objective = Field("estimated_return", alias="TUNING_OBJECTIVE")
    # GPU quotas are often 1, and the Bayesian search learns most from trials run one after another.
    max_parallel_jobs: int = Field(1, alias="MAX_PARALLEL_JOBS", ge=1, le=100)
    use_spot: bool = Field(False, alias="USE_SPOT_INSTANCES")
    early_stopping: bool = Field(False, alias="EARLY_STOPPING")
    max_trial_minutes: int = Field(120, alias="MAX_TRIAL_MINUTES", ge=1, le=7200)
    max_tuning_minutes: int = Field(1440, alias="MAX_TUNING_MINUTES", ge=2, le=THIRTY_DAYS_IN_MINUTES)
    max_instance_hours: float | None = Field(None, alias="MAX_INSTANCE_HOURS", gt=0)
    patience: int = Field(4, alias="TUNING_PATIENCE", ge=0, le=MOST_TRIALS)
    stack_tag: str | None = Field(None, alias="STACK_TAG", pattern="^[a-z0-9]{4}$")
    warm_pool_minutes: int = Field(0, alias="WARM_POOL_MINUTES", ge=0, le=60)
    model_buckets: CommaSeparated | None = Field(None, alias="MODEL_BUCKETS")  # With none, IAM alone decides.
    training_folders: CommaSeparated | None = Field(None, alias="TRAINING_FOLDERS")  # Likewise.
    package_index: Address | None = Field(None, alias="PACKAGE_INDEX")
    tracking_uri: Address | None = Field(None, alias="MLFLOW_TRACKING_URI")
    experiment: str | None = Field(None, alias="MLFLOW_EXPERIMENT_NAME")

    @property
    def installs(self) -> bool:
        """Says whether a job installs its requirements, or else finds them in its image."""
        return not self.is_isolated and self.package_index != "none"

    def for_job(self, own: ServiceSpec, origin: str) -> Self:
        """Returns the settings with a job's own. The deployment's budget is the most that one may ask for."""
        if (own.max_instance_hours or 0) > (self.max_instance_hours or math.inf):
            raise Refusal(
                f"{origin}: [service] max_instance_hours is {own.max_instance_hours:g}, and the deployment allows "
                f"{self.max_instance_hours:g}. Lower it, or raise MAX_INSTANCE_HOURS."
            )
        keys = {"max_instance_hours"} if self.is_local else {"max_instance_hours", "instance_type"}
        return self.model_copy(update=own.model_dump(include=keys, exclude_none=True))

    @model_validator(mode="after")
    def _can_work_together(self) -> Self:
        if not re.match(r"none$|https?://|arn:aws[a-z-]*:codeartifact:", self.package_index or "none"):
            raise ValueError("PACKAGE_INDEX should be a URL, a CodeArtifact repository's ARN, or none.")
        if not (self.installs or self.image or self.is_local):
            raise ValueError(
                "a job can install nothing, and AWS's image lacks some packages. Build training_src/Dockerfile, and "
                "name it in TRAINING_IMAGE_URI."
            )
        if self.is_isolated and (self.tracking_uri or self.package_index not in (None, "none")):
            raise ValueError(
                "under NETWORK_ISOLATION a job reaches no MLFLOW_TRACKING_URI or PACKAGE_INDEX. Remove those, or use "
                "a VPC with no internet instead."
            )
        if self.warm_pool_minutes and self.use_spot:
            raise ValueError("SageMaker keeps no spot instance warm. Remove WARM_POOL_MINUTES or USE_SPOT_INSTANCES.")
        return self

    @field_validator("patience")
    @classmethod
    def _is_one_that_sagemaker_takes(cls, trials: int) -> int:
        if trials in (1, 2):
            raise ValueError("it should be 3 or more, or 0 to run every trial.")
        return trials
