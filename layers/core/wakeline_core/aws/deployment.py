"""Holds the parts of one deployment that its functions and the command line talk to."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import boto3
from botocore.config import Config

from wakeline_core.aws.records import LEDGER, Ledger, Store, error_code
from wakeline_core.aws.registry import Registry
from wakeline_core.aws.session import LocalSession, aws_session
from wakeline_core.aws.settings import ServiceSettings
from wakeline_core.errors import Refusal, WakelineError

ACTIVE = ("InProgress", "Stopping")
_PATIENT = Config(retries={"mode": "standard", "max_attempts": 5})
_ONCE = Config(read_timeout=150, retries={"total_max_attempts": 1})  # Longer than any function may take.


@dataclass(frozen=True)
class Deployment:
    session: boto3.Session
    settings: ServiceSettings
    config: Config = _PATIENT
    job: str | None = None  # None for the deployment's own.
    _clients: dict[str, Any] = field(default_factory=dict)  # Shared by its jobs.

    @classmethod
    def from_environment(cls, environment: Mapping[str, str], config: Config = _PATIENT) -> Self:
        return cls.of(ServiceSettings.from_environment(environment), environment, config)

    @classmethod
    def of(cls, settings: ServiceSettings, environment: Mapping[str, str], config: Config = _PATIENT) -> Self:
        session = LocalSession(settings.local_endpoint) if settings.is_local else aws_session(environment)
        return cls(session, settings, config)

    def of_job(self, name: str | None) -> Self:
        """Returns the deployment as one of its jobs sees it, with that job's records and registry."""
        return replace(self, job=name)

    def client(self, service: str) -> Any:
        if service not in self._clients:
            self._clients[service] = self.session.client(service, config=self.config)
        return self._clients[service]

    @property
    def sagemaker(self) -> Any:
        return self.client("sagemaker")

    @property
    def store(self) -> Store:
        return Store(self.client("s3"), self.settings.bucket, self.job)

    @property
    def group(self) -> str | None:
        return f"{self.settings.group}-{self.job}" if self.settings.group and self.job else self.settings.group

    @property
    def registry(self) -> Registry | None:
        return Registry(self.sagemaker, self.store, self.group) if self.group else None

    @property
    def options(self) -> str:
        """Gives the options with which a command reaches this job of this deployment."""
        stack = f" --stack {self.settings.stack}" if self.settings.stack else ""
        return f" --job {self.job}" * bool(self.job) + (" --local" if self.settings.is_local else stack)

    def latest_runs(self) -> list[str]:
        """Returns the latest runs' names, oldest first."""
        return [entry.name for entry in (self.store.get(self.store.own(LEDGER), Ledger) or Ledger()).runs]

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
            subject = f"Wakeline: {self.job}: {subject}" if self.job else f"Wakeline: {subject}"
            self.client("sns").publish(TopicArn=self.settings.topic, Subject=subject[:99], Message=message)

    def send(self, function: str, event: object) -> None:
        """Invokes a function, and does not wait for it."""
        self.client("lambda").invoke(FunctionName=function, InvocationType="Event", Payload=json.dumps(event))

    def ask(self, function: str | None, event: object) -> dict[str, Any]:
        """Invokes the launching or the serving function. Returns its reply's body, or raises what it refused with."""
        if not function:
            raise Refusal("LAUNCH_FUNCTION or SERVE_FUNCTION is not set. Give --stack, which finds both.")
        client = self.session.client("lambda", config=_ONCE)
        response = client.invoke(FunctionName=function, Payload=json.dumps(event))
        reply = json.load(response["Payload"])
        if "FunctionError" in response:
            raise WakelineError(f"The function {function} failed: {reply.get('errorMessage')}")
        if reply["statusCode"] != 200:
            raise Refusal(json.loads(reply["body"])["message"])
        return json.loads(reply["body"])


def score(trial: dict[str, Any]) -> float | None:
    """Returns None unless the trial has ended with a model."""
    ended = trial["TrainingJobStatus"] in ("Completed", "Stopped")
    return trial.get("FinalHyperParameterTuningJobObjectiveMetric", {}).get("Value") if ended else None
