"""What a SageMaker job does on the host that trains: a trial, a search on a cluster, or a comparison."""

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
    MODEL_CHANNEL,
    RUN_CHANNEL,
    SERVING_CHANNEL,
    TRAIN_CHANNEL,
    Hyperparameters,
    channel_folder,
)
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.policy import Policy
from wakeline_core.result import Finding


def work(job: Job, given: Hyperparameters, environment: Mapping[str, str], base: Path, ray: str | None) -> None:
    logs, listing, model, serving, candidate = (
        channel_folder(environment, name)
        for name in (TRAIN_CHANNEL, RUN_CHANNEL, MODEL_CHANNEL, SERVING_CHANNEL, CANDIDATE_CHANNEL)
    )
    if not channel_folder(environment, JOB_CHANNEL):
        job = with_usual_names(job)
    run = Run.model_validate_json((listing / RUN_FILE).read_bytes()) if listing else None
    if run and logs:
        _drop_later_logs(logs, run)
    out = Path(environment.get("SM_MODEL_DIR", base / "model"))
    if job.simulator:
        from wakeline.online.matching import matched

        dataset = matched(job)[1]
    else:
        dataset = read_logs(job)
    _require_counts(given, dataset)
    if candidate:
        holder = (given.serving_version, serving) if serving and given.serving_version else None
        compare(job, dataset, candidate, holder, out)
        return

    if model and given.cold_if_unfit and not _fits(model, job, dataset):
        model = None
    inputs = read_inputs(job, out, model, dataset, rivals=[Policy(read_policy(serving)[1])] if serving else [])
    if run:
        addresses = {"tuning_job": run.name, "logs": run.logs_at, "job_file": run.job_file, "code": run.code}
        inputs.provenance.addresses = {key: value for key, value in addresses.items() if value}
    if ray and not job.simulator:
        from wakeline.search.tuning import tune_on

        result = tune_on(job, inputs, out, ray=ray)
        (best,) = (candidate for candidate in result.candidates if candidate.picked)
        terminal.print_metrics(best.model_dump(include={"estimated_return", "td_mse"}, exclude_none=True))
        return
    if inputs.device.type == "cuda" and not job.train.population and not job.simulator:
        # One small learner leaves nearly all of a paid card idle.
        job = job.with_train(population=population_size(config_of(job, inputs.log), inputs.device))
    # Trials may share one checkpoint prefix, so each keeps to a folder of its own.
    checkpoints = base / "checkpoints" / Path(environment.get("TRAINING_JOB_NAME", "trial")).name
    train_on(job, inputs, out, terminal.print_metrics, checkpoints, save_as_it_goes=True)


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


def _require_counts(given: Hyperparameters, dataset: Dataset) -> None:
    for key, declared, names in (
        ("number_of_state_variables", given.number_of_state_variables, dataset.state_names),
        ("number_of_actions", given.number_of_actions, dataset.action_names),
    ):
        if declared not in (None, len(names)):
            raise Refusal(f"{key} is {declared}, but the logs have {len(names)}. Correct it, or the logs' location.")
