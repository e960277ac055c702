"""Training one configuration, with checkpoints: `wakeline train`, and each SageMaker trial."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from wakeline import checkpoint
from wakeline.inputs import PathLike, read_inputs
from wakeline.learners.device import available_cores, prepare_cpu
from wakeline.logs import Dataset
from wakeline.problem import on_device, prepare
from wakeline.results import pick, write_results
from wakeline.run import Run, member_of
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.result import Result

log = logging.getLogger(__name__)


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
    """Train `job.train`, resuming from its checkpoint, and write the best policy to `out`.

    `save_as_it_goes` is for a run that may be stopped for good: `out` then always holds the policy
    that the last metrics describe. `dataset` saves reading logs that the caller has read.
    """
    out = Path(out)
    inputs = read_inputs(job, out, start_from, dataset)
    dataset, iterations = inputs.dataset, job.train.training_iterations
    started = time.monotonic()
    problem = on_device(prepare(job, dataset, inputs.model), inputs.device)
    prepare_cpu(job.train.threads or available_cores())
    run = Run(job, problem, [member_of(job)])

    folder = Path(checkpoints) if checkpoints else out / "checkpoints"
    path = checkpoint.checkpoint_path(folder, job, dataset, inputs.model, inputs.device)
    metrics = checkpoint.restore(path, run)
    restored_at = run.updates // job.train.updates_per_iteration
    if restored_at > iterations:
        raise Refusal(
            f"{path} has trained {restored_at} iterations, more than the {iterations} asked for. "
            "Raise training_iterations, or train into another folder."
        )
    if metrics:
        log.info("Resuming after iteration %d of %d.", restored_at, iterations)
        started -= metrics["time_total_s"]
        if restored_at == iterations:
            on_metrics(metrics | {"iterations_since_restore": 0})

    for iteration in range(restored_at + 1, iterations + 1):
        run.train_iteration()
        (metrics,) = run.assess()
        kept = pick(job, run.outcomes).candidate
        assert kept.estimated_return is not None
        metrics |= {
            "training_iteration": iteration,
            "iterations_since_restore": iteration - restored_at,
            "timesteps_total": run.updates * job.train.batch_size,
            "time_total_s": round(time.monotonic() - started, 3),
            "num_grad_updates_lifetime": run.updates,
            "estimated_return": kept.estimated_return,
        }
        checkpoint.save(path, run, metrics)
        if save_as_it_goes:
            write_results(out, job, dataset, problem, run.outcomes)
        on_metrics(metrics)
    return write_results(out, job, dataset, problem, run.outcomes)
