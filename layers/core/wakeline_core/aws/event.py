"""Holds the launcher's event: a person's, or EventBridge's."""

from typing import Self

from pydantic import Field

from wakeline_core.aws.settings import MOST_TRIALS, S3Address
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.online import MOST_HOSTS
from wakeline_core.job.service import JOB_NAME
from wakeline_core.job.strict import StrictModel

_ENVELOPE = {"version", "detail-type", "source", "account", "time", "region", "resources", "detail", "replay-name"}


class LaunchEvent(StrictModel):
    id: str | None = Field(None, min_length=1)
    input_model_uri: S3Address | None = None
    job_uri: S3Address | None = None
    max_tuning_jobs: int | None = Field(None, ge=1, le=MOST_TRIALS)
    instance_count: int | None = Field(None, ge=1, le=MOST_HOSTS)
    cold: bool = False  # Do not start from the approved policy.
    job: str | None = Field(None, pattern=f"^{JOB_NAME}$")
    dry_run: bool = False

    @staticmethod
    def is_scheduled(event: object) -> bool:
        return isinstance(event, dict) and event.get("detail-type") == "Scheduled Event"

    @classmethod
    def is_a_dry_run(cls, event: object) -> bool:
        try:
            return cls.parse(event).dry_run
        except Refusal:  # The launch tells of that.
            return False

    @classmethod
    def parse(cls, event: object) -> Self:
        if not isinstance(event, dict):
            raise Refusal(f"The event is {quoted(event)}, but should be a JSON object. Send {{}} for the defaults.")
        # The AWS sample's event file switches a key off with a trailing underscore.
        own = {key: value for key, value in event.items() if key not in _ENVELOPE and not key.endswith("_")}
        if isinstance(detail := event.get("detail"), dict):
            own = {key: detail[key] for key in cls.model_fields if key in detail and key != "id"} | own
        return cls.checked(own, "The event")
