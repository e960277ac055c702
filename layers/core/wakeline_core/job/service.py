"""Holds the job file's `[service]` section: what a job sets for itself in a stack that it shares."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from wakeline_core.job.strict import StrictModel, lower_case

JOB_NAME = r"[a-z0-9](?:[a-z0-9-]{0,38}[a-z0-9])?"  # It ends the name of a model package group.


class ServiceSpec(StrictModel):
    retrain_days: float = Field(7, ge=0, le=3660)  # 0 for never.
    max_instance_hours: float | None = Field(None, gt=0)
    instance_type: str | None = Field(None, pattern=r"^ml\..+\..+$")
    approval: Annotated[Literal["manual", "automatic"], BeforeValidator(lower_case)] | None = None
