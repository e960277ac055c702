"""Holds the functions' environment variables."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from wakeline_core.aws.s3 import BUCKET_PATTERN, S3Uri
from wakeline_core.errors import Refusal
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
}
MOST_TRIALS = 750  # SageMaker's limit for a tuning job.
THIRTY_DAYS_IN_MINUTES = 43_200  # SageMaker's limit for a tuning job.


def _s3_address(text: str) -> str:
    try:
        S3Uri.parse(text)
    except Refusal as refusal:
        raise ValueError(str(refusal)) from None
    return text


def _names(text: Any) -> Any:
    names = [name.strip() for name in text.split(",")]
    if "" in names or len(set(names)) < len(names):
        raise ValueError("it has an empty or repeated name. Give distinct names with commas between.")
    return names


S3Address = Annotated[str, AfterValidator(_s3_address)]
CommaSeparated = Annotated[tuple[str, ...], BeforeValidator(_names)]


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
    launch_function: str | None = Field(None, alias="RETRAINING_FUNCTION")  # Started when the plant has changed.
    price: float | None = Field(None, alias="INSTANCE_PRICE_PER_HOUR", ge=0)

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

    @field_validator("patience")
    @classmethod
    def _is_one_that_sagemaker_takes(cls, trials: int) -> int:
        if trials in (1, 2):
            raise ValueError("it should be 3 or more, or 0 to run every trial.")
        return trials
