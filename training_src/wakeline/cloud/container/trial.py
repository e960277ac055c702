"""Holds what a SageMaker job does on the host that trains: a trial, a search on a cluster, or the closing job."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from wakeline.cloud.container.closing import Winner, compare, search_with
from wakeline.cloud.container.driver import driver_version, has_a_gpu
from wakeline.commands.dispatch import inputs_for, trainer_for
from wakeline.exporting.reading import read_policy
from wakeline.logs import Dataset
from wakeline.logs.tables.usual_names import with_usual_names
from wakeline.report import terminal
from wakeline.search.trial_trainer import TrialTrainer
from wakeline.training.inputs import Inputs
from wakeline.training.loop import run_training
from wakeline.training.population import population_size
from wakeline.training.problem import config_of
from wakeline.training.tracking import Tracker, tracked
from wakeline_core.aws.records import Run
from wakeline_core.aws.trial import (
    JOB_CHANNEL,
    MODEL_CHANNEL,
    SERVING_CHANNEL,
    WINNER_CHANNELS,
    Hyperparameters,
    channel_folder,
)
from wakeline_core.errors import Refusal
from wakeline_core.hosting.model_code import write_model_code
from wakeline_core.job import Job
from wakeline_core.policy import Policy
from wakeline_core.result import PLANT_FILE, Result


def work(
    job: Job, given: Hyperparameters, run: Run | None, environment: Mapping[str, str], base: Path, ray: str | None
) -> None:
    _require_the_gpu(job, environment)
    name, out = Path(environment.get("TRAINING_JOB_NAME", "trial")).name, environment.get("SM_MODEL_DIR")
    folder, closes = Path(out or base / "model"), bool(channel_folder(environment, WINNER_CHANNELS[0]))
    with tracked(name, job, run.name if run else None) as tracker:
        # Trials may share one checkpoint prefix, so each keeps to a folder of its own.
        result = _result(job, given, run, environment, folder, base / "checkpoints" / name, ray, tracker)
        tracker.conclude(result, folder, is_a_search=closes or bool(ray and not job.simulator))
    if closes:
        write_model_code(folder)


def _result(
    job: Job,
    given: Hyperparameters,
    run: Run | None,
    environment: Mapping[str, str],
    out: Path,
    checkpoints: Path,
    ray: str | None,
    tracker: Tracker,
) -> Result:
    started = time.monotonic()
    model, serving = (channel_folder(environment, name) for name in (MODEL_CHANNEL, SERVING_CHANNEL))
    winners = [Winner(folder) for name in WINNER_CHANNELS if (folder := channel_folder(environment, name))]
    if not channel_folder(environment, JOB_CHANNEL):
        job = with_usual_names(job)
    incumbent, searches = (
        Policy(read_policy(serving)[1]) if serving else None,
        given.search_minutes and not job.simulator,
    )
    rivals = [*filter(None, [incumbent]), *(winner.policy for winner in winners)]
    only_compares = bool(winners) and not searches
    start, record_in = (None, None) if only_compares else (model, checkpoints)
    is_a_search = not job.simulator and (bool(winners) or bool(ray))
    inputs = inputs_for(job, out, start, None, rivals, given.cold_if_unfit, record_in, searches=is_a_search)
    if winners and incumbent and given.serving_version:
        inputs = replace(inputs, serving=(given.serving_version, incumbent))
    if only_compares:
        return compare(inputs, winners[0], out)
    _require_counts(given, inputs.log.dataset)
    if run:
        addresses = {"tuning_job": run.name, "logs": run.logs_at, "job_file": run.job_file, "code": run.code}
        addresses |= {name: prefix for name, (prefix, _) in run.data.items()}
        inputs.provenance.addresses = {key: value for key, value in addresses.items() if value}
    if winners:
        return search_with(inputs, winners, out, started, checkpoints)
    if ray and not job.simulator:
        from wakeline.search.tuning import tune_on

        result = tune_on(inputs, out, ray=ray, checkpoints=checkpoints)
        (best,) = (candidate for candidate in result.candidates if candidate.picked)
        terminal.print_metrics(best.model_dump(exclude_none=True))
        return result
    if inputs.device.type == "cuda" and not job.train.population and not job.simulator:
        # One small learner leaves nearly all of a paid card idle.
        size = population_size(config_of(inputs), inputs.device)
        inputs = replace(inputs, job=inputs.job.with_train(population=size), unsized=job.with_train(population=size))
    result = _trial(inputs, given, out, checkpoints, tracker)
    (out / PLANT_FILE).unlink(missing_ok=True)  # The closing job's is the one that is watched.
    return result


def _trial(inputs: Inputs, given: Hyperparameters, out: Path, checkpoints: Path, tracker: Tracker) -> Result:
    """The tuner ranks a trial by its last line, so that line waits for the rating of the policy that is saved."""
    job, last = inputs.job, dict[str, float]()
    # A trial with no objective counts as failed. With no model to rate them, all tie, and the closing job says why.
    unrated = {"estimated_return": inputs.log.audit.mean_return} if job.objective == "estimated_return" else {}

    def report(metrics: dict[str, float]) -> None:
        terminal.print_metrics(metrics)
        tracker.record(metrics)

    def on_metrics(metrics: dict[str, float]) -> None:
        metrics = metrics | {name: value for name, value in unrated.items() if name not in metrics}
        if not job.simulator and metrics["training_iteration"] == job.offline_iterations:
            last.update(metrics)
        else:
            report(metrics)

    trainer = TrialTrainer if given.improve and not job.simulator else trainer_for
    result = run_training(trainer, inputs, out, on_metrics, checkpoints, save_as_it_goes=True)
    if last:
        report(last | result.model_dump(include={"estimated_return"}, exclude_none=True))
    return result


def _require_the_gpu(job: Job, environment: Mapping[str, str]) -> None:
    """Refuses to train on the CPU where one is paid for."""
    if has_a_gpu(environment) and job.train.device != "cpu" and not torch.cuda.is_available():
        raise Refusal(
            f"This instance has a GPU, but PyTorch {torch.__version__} cannot use it with the driver "
            f"{driver_version()}, and would train on the CPU at the GPU's price. "
            'Use the image\'s GPU build, or a CPU instance, or set [train] device = "cpu".'
        )


def _require_counts(given: Hyperparameters, dataset: Dataset) -> None:
    for key, declared, names in (
        ("number_of_state_variables", given.number_of_state_variables, dataset.state_names),
        ("number_of_actions", given.number_of_actions, dataset.action_names),
    ):
        if declared not in (None, len(names)):
            raise Refusal(f"{key} is {declared}, but the logs have {len(names)}. Correct it, or the logs' location.")
