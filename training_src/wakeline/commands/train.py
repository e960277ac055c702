"""Runs `wakeline train`, and each SageMaker trial: one configuration and its neighbours."""

from collections.abc import Callable
from pathlib import Path

from wakeline.commands.dispatch import inputs_for, trainer_for
from wakeline.compute.ray_connection import require_ray
from wakeline.logs import Dataset
from wakeline.training.inputs import PathLike
from wakeline.training.loop import run_training
from wakeline.training.tracking import tracked
from wakeline_core.job import Job
from wakeline_core.job.checks import require_trainable
from wakeline_core.result import Result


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
    if job.train.algorithm == "ppo":  # Before the logs are read.
        require_trainable(job)
        require_ray("PPO", alone=True)
    inputs = inputs_for(job, Path(out), start_from, dataset, record_in=Path(out))
    with tracked(Path(out).resolve().name, inputs.job) as tracker:

        def report(metrics: dict[str, float]) -> None:
            on_metrics(metrics)
            tracker.record(metrics)

        result = run_training(trainer_for, inputs, Path(out), report, checkpoints, save_as_it_goes)
        tracker.conclude(result, Path(out))
    return result
