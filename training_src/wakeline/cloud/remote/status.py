"""Runs `wakeline status`: a run's trials, progress and verdict, and its files."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from wakeline.cloud.remote.runs import follow, settings_text
from wakeline_core.aws.artifact import ARTIFACT_FILES, Artifact, fetch_artifact
from wakeline_core.aws.budget import cost_text
from wakeline_core.aws.comparison import comparison_name
from wakeline_core.aws.deployment import ACTIVE, Deployment, score
from wakeline_core.aws.records import Outcome, outcome_key, run_key
from wakeline_core.errors import Refusal, quoted
from wakeline_core.files import require_writable_folder, write_together
from wakeline_core.result import PLANT_FILE, REPORT_FILE

SHOWN_TRIALS = 10  # What fits on a terminal.


def status(
    deployment: Deployment, name: str | None, out: Path | None, tell: Callable[[str], None] | None = None
) -> Iterator[str]:
    """Returns lines to print. With no `name`, for the latest run. Given `tell`, it first follows that to its end."""
    if out:
        require_writable_folder(out)
    names = [name] if name else deployment.latest_runs()
    job = next(filter(None, map(deployment.tuning_job, reversed(names))), None)
    if not job:
        raise Refusal(
            f"There is no tuning job named {quoted(name)}. Check the name." if name else "There is no run yet."
        )
    name = job["HyperParameterTuningJobName"]
    if tell and not deployment.group:
        raise Refusal("--wait follows a run to its version, and MODEL_PACKAGE_GROUP is not set. Give --stack.")
    if tell:
        follow(deployment, name, tell)
        job = deployment.tuning_job(name) or job
    trials = deployment.trials(job)
    if run := deployment.store.summary(name):
        deployment = deployment.of_job(run.job)
    yield from _progress(job, trials)
    yield _spent(deployment, job, [comparison_name(name), *(trial["TrainingJobName"] for trial in trials)])

    if outcome := deployment.store.get(outcome_key(name), Outcome):
        yield from outcome.message.splitlines()
        files = {
            file: stored.content
            for file in ARTIFACT_FILES
            if out and (stored := deployment.store.fetch(run_key(name, file)))
        }
    else:
        if comparison := deployment.training_job(comparison_name(name)):
            yield f"The closing job is {_words(comparison['TrainingJobStatus'])}."
        files = {}
        if best := _best_so_far(deployment, trials):
            files, result = best.files, best.result
            yield f"The best trial's verdict: {result.verdict}, {result.gain_text}. {result.reason}"
    if deployment.registry:
        approved = deployment.registry.approved()
        yield f"Version {approved[-1].number} is the approved one now." if approved else "No version is approved now."
    if out and not files:
        raise Refusal(f"{name} has no policy to fetch{' yet' * (job['HyperParameterTuningJobStatus'] in ACTIVE)}.")
    if out:
        write_together(out, dict.fromkeys((REPORT_FILE, PLANT_FILE)) | files)  # Those describe an earlier policy.
        yield f"Saved {', '.join(files)} in {out}."


def _spent(deployment: Deployment, job: dict[str, Any], names: list[str]) -> str:
    jobs = list(filter(None, map(deployment.training_job, names)))
    seconds = sum(one.get("BillableTimeInSeconds", 0) * one["ResourceConfig"]["InstanceCount"] for one in jobs)
    kind = job["TrainingJobDefinition"]["ResourceConfig"]["InstanceType"]
    return f"Its jobs that have ended were billed {cost_text(seconds / 3600, kind, deployment.settings.price)}."


def _words(state: str) -> str:
    return state.replace("InProgress", "in progress").lower()


def _progress(job: dict[str, Any], trials: list[dict[str, Any]]) -> Iterator[str]:
    config = job["HyperParameterTuningJobConfig"]
    counts = Counter(_words(trial["TrainingJobStatus"]) for trial in trials)
    ended = sum(trial["TrainingJobStatus"] not in ACTIVE for trial in trials)
    yield (
        f"{job['HyperParameterTuningJobName']} is {_words(job['HyperParameterTuningJobStatus'])}: {ended} of "
        f"{config['ResourceLimits']['MaxNumberOfTrainingJobs']} trials have ended"
        + (f" ({', '.join(f'{count} {state}' for state, count in counts.items())})." if counts else ".")
    )
    objective = config["HyperParameterTuningJobObjective"]["MetricName"]
    for trial in trials[:SHOWN_TRIALS]:
        told = trial.get("FailureReason", "")[:300] if score(trial) is None else f"{objective} {score(trial):.5g}"
        settings = settings_text(trial)
        yield f"  {trial['TrainingJobName']}  {_words(trial['TrainingJobStatus'])}  {told}  ({settings})"
    if len(trials) > SHOWN_TRIALS:
        yield f"  and {len(trials) - SHOWN_TRIALS} more"


def _best_so_far(deployment: Deployment, trials: list[dict[str, Any]]) -> Artifact | None:
    best = deployment.training_job(trials[0]["TrainingJobName"]) if trials and score(trials[0]) is not None else None
    return fetch_artifact(deployment.store.s3, best["ModelArtifacts"]["S3ModelArtifacts"]) if best else None
