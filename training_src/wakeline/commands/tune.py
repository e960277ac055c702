"""Runs `wakeline tune`: train many candidates on the logs, pick the best, and judge it."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from wakeline.compute.ray_connection import require_reachable
from wakeline.logs import Dataset
from wakeline.search.tuning import tune_on
from wakeline.training.inputs import PathLike, read_inputs
from wakeline.training.tracking import tracked
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.job.checks import require_trainable
from wakeline_core.job.online import OnlineSpec
from wakeline_core.result import Result


def tune(
    job: Job,
    out: PathLike,
    *,
    start_from: PathLike | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
    started: float | None = None,
    ray: str | None = None,
    dataset: Dataset | None = None,
) -> Result:
    """Search, pick, judge and write to `out`. `minutes` counts from `started`, a time.monotonic() reading.

    A search that was killed resumes from its checkpoint in `out`. A `dataset` is the job's logs, already read.

    `ray` is the address of a cluster to train on. Otherwise workers may be spawned,
    so a script that calls this needs the `if __name__ == "__main__"` guard.
    """
    started = time.monotonic() if started is None else started
    if not job.judge.verdict:
        raise Refusal("tune chooses its export by the verdict. Remove [judge] verdict, or run wakeline train.")
    if ray:
        require_reachable(ray)
    with tracked(Path(out).resolve().name, job) as tracker:
        result = _searched(job, Path(out), start_from, on_progress, started, ray, dataset)
        tracker.conclude(result, Path(out), is_a_search=True)
    return result


def _searched(
    job: Job,
    out: Path,
    start_from: PathLike | None,
    on_progress: Callable[[float], None],
    started: float,
    ray: str | None,
    dataset: Dataset | None,
) -> Result:
    if not job.simulator:
        return tune_on(read_inputs(job, out, start_from, dataset, searches=True), out, started, on_progress, ray)
    if not job.has_logs or (job.online_rounds and job.online.model_fields_set) or job.train.algorithm == "ppo":
        raise Refusal(
            "tune searches offline learners from [logs], and uses a [simulator] only to pick. This job learns online: "
            "run it with wakeline train, or search its settings with wakeline submit (--local keeps that here)."
        )
    from wakeline.online.inputs import read_simulated_inputs
    from wakeline.online.tuning import tune_in_simulator

    # The checks for a simulator are those of one learner that stays offline.
    offline = {"online": OnlineSpec(rounds=0), "tune": job.tune.model_copy(update={"algorithms": None})}
    inputs = read_simulated_inputs(job.model_copy(update=offline), out, start_from, None, (), False, None, True)
    listed = {"tune": job.tune}
    inputs = replace(inputs, job=inputs.job.model_copy(update=listed), unsized=inputs.unsized.model_copy(update=listed))
    require_trainable(inputs.job.model_copy(update={"simulator": None, "online": OnlineSpec()}))
    return tune_in_simulator(inputs, out, started, on_progress, ray)
