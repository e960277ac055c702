"""Holds the parts of one deployment that its functions and the command line talk to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import boto3
from botocore.config import Config

from wakeline_core.aws.records import LEDGER, Ledger, Store, error_code
from wakeline_core.aws.registry import Registry
from wakeline_core.aws.session import LocalSession, aws_session
from wakeline_core.aws.settings import ServiceSettings

ACTIVE = ("InProgress", "Stopping")
_PATIENT = Config(retries={"mode": "standard", "max_attempts": 5})


@dataclass(frozen=True)
class Deployment:
    session: boto3.Session
    settings: ServiceSettings
    config: Config = _PATIENT

    @classmethod
    def from_environment(cls, environment: Mapping[str, str], config: Config = _PATIENT) -> Self:
        return cls.of(ServiceSettings.from_environment(environment), environment, config)

    @classmethod
    def of(cls, settings: ServiceSettings, environment: Mapping[str, str], config: Config = _PATIENT) -> Self:
        session = LocalSession(settings.local_endpoint) if settings.is_local else aws_session(environment)
        return cls(session, settings, config)

    @cached_property
    def sagemaker(self) -> Any:
        return self.session.client("sagemaker", config=self.config)

    @cached_property
    def ssm(self) -> Any:
        return self.session.client("ssm", config=self.config)

    @cached_property
    def store(self) -> Store:
        return Store(self.session.client("s3", config=self.config), self.settings.bucket)

    @cached_property
    def registry(self) -> Registry | None:
        return Registry(self.sagemaker, self.store, self.settings.group) if self.settings.group else None

    def latest_runs(self) -> list[str]:
        """Returns the latest runs' names, oldest first."""
        return [entry.name for entry in (self.store.get(LEDGER, Ledger) or Ledger()).runs]

    def tuning_job(self, name: str) -> dict[str, Any] | None:
        return self._if_there(self.sagemaker.describe_hyper_parameter_tuning_job, HyperParameterTuningJobName=name)

    def training_job(self, name: str) -> dict[str, Any] | None:
        return self._if_there(self.sagemaker.describe_training_job, TrainingJobName=name)

    def _if_there(self, describe: Any, **request: str) -> dict[str, Any] | None:
        try:
            return describe(**request)
        except self.sagemaker.exceptions.ClientError as error:
            # A training job that is not there gives the second.
            if error_code(error) in ("ResourceNotFound", "ValidationException"):
                return None
            raise

    def trials(self, tuning_job: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns all of a job's own trials, the best first. Those of a warm start's parents saw other logs."""
        name = tuning_job["HyperParameterTuningJobName"]
        pages = self.sagemaker.get_paginator("list_training_jobs_for_hyper_parameter_tuning_job").paginate(
            HyperParameterTuningJobName=name, PaginationConfig={"PageSize": 100}
        )
        trials = [trial for page in pages for trial in page["TrainingJobSummaries"]]
        objective = tuning_job["HyperParameterTuningJobConfig"]["HyperParameterTuningJobObjective"]
        sign = -1 if objective["Type"] == "Maximize" else 1
        own = (trial for trial in trials if trial.get("TuningJobName", name).lower() == name.lower())
        return sorted(
            own, key=lambda trial: (score(trial) is None, sign * (score(trial) or 0), trial["TrainingJobName"])
        )

    def notify(self, subject: str, message: str) -> None:
        if self.settings.topic:
            sns = self.session.client("sns", config=self.config)
            sns.publish(TopicArn=self.settings.topic, Subject=f"Wakeline: {subject}"[:99], Message=message)


def score(trial: dict[str, Any]) -> float | None:
    """Returns None unless the trial has ended with a model."""
    ended = trial["TrainingJobStatus"] in ("Completed", "Stopped")
    return trial.get("FinalHyperParameterTuningJobObjectiveMetric", {}).get("Value") if ended else None
