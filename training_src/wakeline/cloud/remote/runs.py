"""Follows a run to its end, or stops it."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from botocore.exceptions import ClientError

from wakeline_core.aws import tokens
from wakeline_core.aws.comparison import comparison_name
from wakeline_core.aws.deployment import ACTIVE, Deployment, score
from wakeline_core.aws.records import Outcome, error_code, outcome_key
from wakeline_core.errors import Refusal, WakelineError, quoted

LOCAL_SECONDS, AWS_SECONDS = 3, 20  # Between two looks at a run.
LONGEST_IDLE_SECONDS = 600  # From one job's end to the next step. An event takes seconds.


def follow(deployment: Deployment, name: str, tell: Callable[[str], None]) -> Outcome:
    """Tells each job's state as it changes, and returns how the run ended."""
    told, busy = set[str](), time.monotonic()
    while not (outcome := deployment.store.get(outcome_key(name), Outcome)):
        for line, is_active in _states(deployment, name):
            busy = time.monotonic() if is_active else busy
            if line not in told:
                told.add(line)
                tell(line)
        if time.monotonic() - busy > LONGEST_IDLE_SECONDS:
            raise WakelineError(
                f"The jobs of {name} have ended, and nothing came of it. The promoting function's log says why."
            )
        time.sleep(LOCAL_SECONDS if deployment.settings.is_local else AWS_SECONDS)
    return outcome


def _states(deployment: Deployment, name: str) -> Iterator[tuple[str, bool]]:
    if not (tuner := deployment.tuning_job(name)):
        return
    yield f"The tuning job is {name}.", tuner["HyperParameterTuningJobStatus"] in ACTIVE
    objective = tuner["HyperParameterTuningJobConfig"]["HyperParameterTuningJobObjective"]["MetricName"]
    for trial in deployment.trials(tuner):
        title, is_active = f"Trial {trial['TrainingJobName'][len(name) + 1 :]}", trial["TrainingJobStatus"] in ACTIVE
        if is_active:
            yield f"{title} has started, with {settings_text(trial)}.", True
            job = deployment.training_job(trial["TrainingJobName"]) or {}
            scraped = {own["MetricName"]: own["Value"] for own in job.get("FinalMetricDataList", ())}
            if {"training_iteration", objective} <= scraped.keys():
                yield (
                    f"{title}, iteration {scraped['training_iteration']:g}: {objective} {scraped[objective]:.5g}",
                    True,
                )
        elif (value := score(trial)) is not None:
            yield f"{title} has saved a policy with {objective} {value:.5g}.", False
    if closing := deployment.training_job(comparison_name(name)):
        yield "The closing job judges the trials' policies, beside its own.", closing["TrainingJobStatus"] in ACTIVE


def settings_text(trial: dict[str, Any]) -> str:
    return ", ".join(f"{key} {_short(value)}" for key, value in trial["TunedHyperParameters"].items())


def _short(value: str) -> str:
    try:
        return f"{float(value):.3g}"
    except ValueError:
        return value


def stop(deployment: Deployment, name: str | None, judge: bool = False) -> list[str]:
    """Stops one run, or every run of a job, and says which. To `judge`, the closing job still runs."""
    if name and not deployment.tuning_job(name):
        raise Refusal(f"There is no tuning job named {quoted(name)}. Check the name.")
    lines = []
    for run in [name] if name else deployment.latest_runs():
        tuner, store = deployment.tuning_job(run), deployment.store
        if not tuner or store.get(outcome_key(run), Outcome):
            continue
        ended = f"The run {run} was stopped. Nothing is registered, and the serving policy is unchanged."
        if not judge:  # First, or the tuner's end would start the closing job.
            store.put(outcome_key(run), Outcome(subject="a run was stopped", message=ended))
        _unless_ended(deployment.sagemaker.stop_hyper_parameter_tuning_job, HyperParameterTuningJobName=run)
        if not judge:
            _unless_ended(deployment.sagemaker.stop_training_job, TrainingJobName=comparison_name(run))
            if tuner["TrainingJobDefinition"]["ResourceConfig"]["InstanceCount"] > 1:
                tokens.withdraw(deployment.client("ssm"), run)
        lines.append(f"The tuner of {run} is stopping. Its best trials go on to be judged." if judge else ended)
    return lines


def _unless_ended(stop_job: Callable[..., object], **name: str) -> None:
    try:
        stop_job(**name)
    except ClientError as error:
        if error_code(error) not in ("ValidationException", "ResourceNotFound"):
            raise
