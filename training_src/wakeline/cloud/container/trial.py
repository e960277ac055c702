"""What a SageMaker job does on the host that trains: a trial, a search on a cluster, or a comparison."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wakeline.cloud.container.comparison import compare
from wakeline.commands.choosing import inputs_for
from wakeline.commands.train import train_on
from wakeline.logs import Dataset
from wakeline.logs.tables.usual_names import with_usual_names
from wakeline.policies.files.reading import read_policy
from wakeline.report import terminal
from wakeline.training.population import population_size
from wakeline.training.problem import config_of
from wakeline_core.aws.records import Run
from wakeline_core.aws.trial import (
    CANDIDATE_CHANNEL,
    JOB_CHANNEL,
    MODEL_CHANNEL,
    SERVING_CHANNEL,
    Hyperparameters,
    channel_folder,
)
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.policy import Policy


def work(
    job: Job, given: Hyperparameters, run: Run | None, environment: Mapping[str, str], base: Path, ray: str | None
) -> None:
    model, serving, candidate = (
        channel_folder(environment, name) for name in (MODEL_CHANNEL, SERVING_CHANNEL, CANDIDATE_CHANNEL)
    )
    if not channel_folder(environment, JOB_CHANNEL):
        job = with_usual_names(job)
    out = Path(environment.get("SM_MODEL_DIR", base / "model"))
    if candidate:
        compare(job, candidate, (given.serving_version, serving) if serving and given.serving_version else None, out)
        return

    # Trials may share one checkpoint prefix, so each keeps to a folder of its own.
    checkpoints = base / "checkpoints" / Path(environment.get("TRAINING_JOB_NAME", "trial")).name
    rivals = [Policy(read_policy(serving)[1])] if serving else []
    inputs = inputs_for(job, out, model, rivals=rivals, cold_if_unfit=given.cold_if_unfit, record_in=checkpoints)
    _require_counts(given, inputs.log.dataset)
    if run:
        addresses = {"tuning_job": run.name, "logs": run.logs_at, "job_file": run.job_file, "code": run.code}
        addresses |= {name: prefix for name, (prefix, _) in run.data.items()}
        inputs.provenance.addresses = {key: value for key, value in addresses.items() if value}
    if ray and not job.simulator:
        from wakeline.training.search.tuning import tune_on

        result = tune_on(job, inputs, out, ray=ray)
        (best,) = (candidate for candidate in result.candidates if candidate.picked)
        terminal.print_metrics(best.model_dump(exclude_none=True))
        return
    if inputs.device.type == "cuda" and not job.train.population and not job.simulator:
        # One small learner leaves nearly all of a paid card idle.
        size = population_size(config_of(job, inputs.log), inputs.device)
        inputs = replace(inputs, job=job.with_train(population=size))
    train_on(inputs, out, terminal.print_metrics, checkpoints, save_as_it_goes=True)


def _require_counts(given: Hyperparameters, dataset: Dataset) -> None:
    for key, declared, names in (
        ("number_of_state_variables", given.number_of_state_variables, dataset.state_names),
        ("number_of_actions", given.number_of_actions, dataset.action_names),
    ):
        if declared not in (None, len(names)):
            raise Refusal(f"{key} is {declared}, but the logs have {len(names)}. Correct it, or the logs' location.")
