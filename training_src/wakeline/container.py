"""SageMaker's script-mode contract: SM_* variables in; a policy, metrics and a failure file out."""

import json
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

from wakeline import terminal
from wakeline.comparison import compare
from wakeline.inputs import read_inputs
from wakeline.learners.device import population_size
from wakeline.logs import Dataset, read_logs
from wakeline.logs.usual_names import with_usual_names
from wakeline.model_files import read_policy
from wakeline.problem import config_of
from wakeline.training import train_on
from wakeline.warm_start import SavedModel
from wakeline_core.aws.records import RUN_FILE, Run
from wakeline_core.aws.s3 import S3Uri, relative_key
from wakeline_core.aws.trial import (
    CANDIDATE_CHANNEL,
    JOB_CHANNEL,
    JOB_FILE,
    MODEL_CHANNEL,
    RUN_CHANNEL,
    SERVING_CHANNEL,
    TRAIN_CHANNEL,
    Hyperparameters,
    job_from_names,
)
from wakeline_core.errors import Refusal, WakelineError
from wakeline_core.files import write_atomically
from wakeline_core.job import Job, JudgeSpec, TrainSpec
from wakeline_core.job_file import load_job
from wakeline_core.policy import Policy
from wakeline_core.result import Finding


def run_trial(environment: Mapping[str, str]) -> int:
    """Returns the exit status."""
    base = Path(environment.get("SAGEMAKER_BASE_DIR", "/opt/ml"))
    try:
        with terminal.notes():
            _train(environment, base)
        return 0
    except WakelineError as error:
        reason, status = terminal.printable(str(error)), error.exit_code
    except Exception as error:
        # SageMaker shows only the file's first 1024 characters, so the cause goes before the traceback.
        reason, status = f"{type(error).__name__}: {error}\n{traceback.format_exc()}", 1
    sys.stderr.write(reason + "\n")
    write_atomically(Path(environment.get("SM_OUTPUT_DIR", base / "output")) / "failure", reason.encode())
    return status


def _train(environment: Mapping[str, str], base: Path) -> None:
    def channel(name: str) -> str | None:
        return environment.get(f"SM_CHANNEL_{name.upper()}")

    logs = channel(TRAIN_CHANNEL)
    if not logs:
        raise Refusal("The job has no train channel (SM_CHANNEL_TRAIN is not set). Give it the logs' S3 prefix.")
    try:
        # Not the script's arguments: the toolkit turns false into the text False there, and null into nothing.
        given = Hyperparameters.checked(json.loads(environment.get("SM_HPS", "{}")), "The hyperparameters")
    except json.JSONDecodeError as error:
        raise Refusal(f"SM_HPS is not JSON: {error}.") from None
    job = _job(given, str(Path(logs, given.logs_pattern or "")), channel(JOB_CHANNEL))
    listing = channel(RUN_CHANNEL)
    run = Run.model_validate_json(Path(listing, RUN_FILE).read_bytes()) if listing else None
    if run:
        _drop_later_logs(Path(logs), run)
    dataset, out = read_logs(job), Path(environment.get("SM_MODEL_DIR", base / "model"))
    _require_counts(given, dataset)
    serving = channel(SERVING_CHANNEL)
    if candidate := channel(CANDIDATE_CHANNEL):
        holder = (given.serving_version, Path(serving)) if serving and given.serving_version else None
        compare(job, dataset, Path(candidate), holder, out)
        return

    model = channel(MODEL_CHANNEL)
    if model and given.cold_if_unfit and not _fits(Path(model), job, dataset):
        model = None
    rivals = [Policy(read_policy(Path(serving))[1])] if serving else []
    inputs = read_inputs(job, out, model, dataset, rivals=rivals)
    if inputs.device.type == "cuda" and not job.train.population:
        # One small learner leaves nearly all of a paid card idle.
        size = population_size(config_of(job, inputs.log), inputs.device)
        job = job.model_copy(update={"train": job.train.model_copy(update={"population": size})})
    if run:
        addresses = {"tuning_job": run.name, "logs": run.logs_at, "job_file": run.job_file, "code": run.code}
        inputs.provenance.addresses = {key: value for key, value in addresses.items() if value}
    train_on(
        job,
        inputs,
        out,
        on_metrics=terminal.print_metrics,
        # Trials may share one checkpoint prefix, so each keeps to a folder of its own.
        checkpoints=base / "checkpoints" / Path(environment.get("TRAINING_JOB_NAME", "trial")).name,
        save_as_it_goes=True,
    )


def _drop_later_logs(folder: Path, run: Run) -> None:
    """The channel is this job's own copy of the prefix as it is now."""
    listed = {relative_key(item.key, S3Uri.parse(run.logs_at)) for item in run.logs}
    for path in list(folder.rglob("*")):
        if path.is_file() and path.relative_to(folder).as_posix() not in listed:
            path.unlink()


def _fits(model: Path, job: Job, dataset: Dataset) -> bool:
    try:
        SavedModel.load(model).require_fit(dataset, job.train)
    except Refusal as refusal:
        message = f"Training starts cold, because the approved policy no longer fits. {refusal}"
        dataset.findings.append(Finding(severity="info", message=message, kind="cold_start"))
        return False
    return True


def _job(given: Hyperparameters, logs: str, job_folder: str | None) -> Job:
    """The job file, or else the names among the hyperparameters; the other hyperparameters override either."""
    if job_folder:
        job = load_job(Path(job_folder, JOB_FILE)).with_logs(path=logs)
    else:
        job = with_usual_names(job_from_names(logs, given.state_names, given.action_names))
    overrides = given.model_dump(include=set(TrainSpec.model_fields), exclude_unset=True)
    sections = {
        "train": TrainSpec.checked(job.train.model_dump() | overrides, "The hyperparameters"),
        "tune": job.tune.model_copy(update={"objective": given.objective or job.tune.objective}),
        "judge": JudgeSpec(model_updates=given.model_updates or job.judge.model_updates),
    }
    return job.model_copy(update=sections)


def _require_counts(given: Hyperparameters, dataset: Dataset) -> None:
    for key, declared, names in (
        ("number_of_state_variables", given.number_of_state_variables, dataset.state_names),
        ("number_of_actions", given.number_of_actions, dataset.action_names),
    ):
        if declared not in (None, len(names)):
            raise Refusal(f"{key} is {declared}, but the logs have {len(names)}. Correct it, or the logs' location.")
