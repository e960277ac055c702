"""Training one configuration and its neighbours, with checkpoints: `wakeline train`, and each SageMaker trial."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from wakeline import checkpoint
from wakeline.inputs import Inputs, PathLike, announce, read_inputs
from wakeline.judge.evidence import gather_evidence
from wakeline.learners.device import available_cores, prepare_cpu
from wakeline.logs import Dataset
from wakeline.problem import on_device, prepare
from wakeline.results import pick, write_training
from wakeline.run import Run
from wakeline.search.neighbours import population_around
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.policy import POLICY_FILE
from wakeline_core.result import RESULT_FILE, Result

logger = logging.getLogger(__name__)


def train(
    job: Job,
    out: PathLike,
    *,
    start_from: PathLike | None = None,
    on_metrics: Callable[[dict[str, float]], None] = lambda metrics: None,
    checkpoints: PathLike | None = None,
    save_as_it_goes: bool = False,
    dataset: Dataset | None = None,
) -> Result:
    """Train `job.train`, resuming from its checkpoint, then judge the best policy and write it to `out`.

    `save_as_it_goes` is for a run that may be stopped for good: `out` then always holds the policy
    that the last metrics describe. `dataset` saves reading logs that the caller has read.
    """
    inputs = read_inputs(job, Path(out), start_from, dataset)
    return train_on(job, inputs, Path(out), on_metrics, checkpoints, save_as_it_goes)


def train_on(
    job: Job,
    inputs: Inputs,
    out: Path,
    on_metrics: Callable[[dict[str, float]], None],
    checkpoints: PathLike | None,
    save_as_it_goes: bool,
) -> Result:
    log, iterations = inputs.log, job.train.training_iterations
    folder = Path(checkpoints) if checkpoints else out / "checkpoints"
    population = population_around(job)
    path = checkpoint.checkpoint_path(folder, job, population, log.dataset, inputs.model, inputs.device)
    population, metrics = checkpoint.load(path) or (population, {})
    restored_at = max(outcome.candidate.updates for outcome in population) // job.train.updates_per_iteration
    if restored_at > iterations:
        raise Refusal(
            f"{path} has trained {restored_at} iterations, more than the {iterations} asked for. "
            "Raise training_iterations, or train into another folder."
        )
    announce(inputs)

    problem = prepare(job, log, inputs.model)
    prepare_cpu(job.train.threads or available_cores())
    run = Run(job, on_device(problem, inputs.device), population)
    started = time.monotonic() - metrics.get("time_total_s", 0)
    if metrics:
        logger.info("Resuming after iteration %d of %d.", restored_at, iterations)
        if restored_at == iterations:
            on_metrics(metrics | {"iterations_since_restore": 0})

    written = None
    for iteration in range(restored_at + 1, iterations + 1):
        run.train_iteration()
        each_members = run.assess()
        if run.all_diverged and save_as_it_goes:
            for name in (POLICY_FILE, RESULT_FILE):
                (out / name).unlink(missing_ok=True)
        outcome = pick(job, run.outcomes)
        metrics = each_members[outcome.candidate.id] | {
            "training_iteration": iteration,
            "iterations_since_restore": iteration - restored_at,
            "timesteps_total": run.updates * job.train.batch_size,
            "time_total_s": round(time.monotonic() - started, 3),
            "num_grad_updates_lifetime": run.updates,
            "estimated_return": outcome.score("estimated_return"),
        }
        checkpoint.save(path, run.resumable(), metrics)
        if save_as_it_goes and outcome.weights is not written:
            write_training(out, job, inputs, run.outcomes, evidence=None)
            written = outcome.weights
        on_metrics(metrics)
    logger.info("Judging the policy on the held-out episodes.")
    prepare_cpu(threads=1)
    evidence = gather_evidence(log, problem.simulation, job.judge.model_updates)
    return write_training(out, job, inputs, run.outcomes, evidence)
