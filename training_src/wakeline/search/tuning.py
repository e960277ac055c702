"""`wakeline tune`: populations of candidates on every core, until the time or the count is spent."""

import itertools
import logging
import math
import multiprocessing
import pickle
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

from wakeline.inputs import PathLike, read_inputs
from wakeline.learners.device import available_cores
from wakeline.problem import Problem, prepare
from wakeline.results import write_results
from wakeline.run import Outcome
from wakeline.search import space, worker
from wakeline_core.errors import WakelineError
from wakeline_core.job import Job
from wakeline_core.result import Candidate, Result

POPULATION = {"cpu": 4, "cuda": 32}  # Past four, a CPU core gains little from batching.
JUDGE_SHARE = 0.3  # Of the time, at most, for fitting the plant model.
CLOSING_SECONDS = 2.5  # To stop the workers, export and exit.
WORTH_STARTING = 0.2  # The share of a full training that a new population must have time for.

log = logging.getLogger(__name__)


def tune(
    job: Job,
    out: PathLike,
    *,
    start_from: PathLike | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
    started: float | None = None,
) -> Result:
    """Search, pick and write to `out`. `minutes` counts from `started`, a time.monotonic() reading.

    Workers are spawned, so a script that calls this needs the `if __name__ == "__main__"` guard.
    """
    started = time.monotonic() if started is None else started
    inputs = read_inputs(job, Path(out), start_from)
    deadline = started + 60 * (job.tune.time_limit_minutes or math.inf) - CLOSING_SECONDS
    with tempfile.TemporaryDirectory(prefix="wakeline-") as scratch:
        search = _Search(job, inputs.device, started, deadline)
        try:
            log.info("Learning a model of the plant, to judge candidates by.")
            judge_deadline = time.monotonic() + JUDGE_SHARE * (deadline - time.monotonic())
            problem = prepare(job, inputs.dataset, inputs.model, judge_deadline)
            outcomes = search.run(problem, Path(scratch) / "problem.pt", on_progress)
        except BrokenProcessPool:
            raise WakelineError(
                "A worker process died, most likely for lack of memory. Lower [train] threads. "
                'In a script, call tune() under `if __name__ == "__main__":`.'
            ) from None
        finally:
            search.close()
    return write_results(Path(out), job, inputs.dataset, problem, outcomes)


class _Search:
    def __init__(self, job: Job, device: torch.device, started: float, deadline: float) -> None:
        self.job, self.device, self.started, self.deadline = job, device, started, deadline
        cores = 1 if device.type == "cuda" else job.train.threads or available_cores()
        count = job.tune.candidates or math.inf
        self.workers = int(min(cores, count))
        self.population = math.ceil(min(POPULATION[device.type], count / self.workers))
        context = multiprocessing.get_context("spawn")
        self._updates_done, self._shared_deadline = context.Value("q", 0), context.Value("d", deadline)
        self._pool = ProcessPoolExecutor(
            self.workers, context, worker.start, (self._updates_done, self._shared_deadline)
        )
        for _ in range(self.workers):
            self._pool.submit(int)  # They import torch while the plant model is fitted.

    def run(self, problem: Problem, path: Path, on_progress: Callable[[float], None]) -> list[Outcome]:
        torch.save(problem, path)
        log.info("Training candidates, %d at a time, on %s.", self.workers * self.population, self._where())
        untried, submitted = space.candidates(self.job), 0
        running: dict[Future[bytes], float] = {}
        outcomes: list[Outcome] = []
        full_training_takes = 0.0
        while True:
            while len(running) < self.workers:
                time_left = self.deadline - time.monotonic()
                members = list(itertools.islice(untried, self.population))
                if not members or (submitted and time_left < WORTH_STARTING * full_training_takes):
                    break
                task = self._pool.submit(worker.train_population, self.job, path, self.device, members, submitted)
                running[task] = time.monotonic()
                submitted += len(members)
            if not running:
                return sorted(outcomes, key=lambda outcome: outcome.candidate.id)
            for task in wait(running, timeout=0.25, return_when=FIRST_COMPLETED).done:
                full_training_takes = max(full_training_takes, time.monotonic() - running.pop(task))
                for outcome in pickle.loads(task.result()):
                    log.info("%s", _describe(outcome.candidate))
                    outcomes.append(outcome)
            on_progress(self._share_done())

    def _where(self) -> str:
        return "the GPU" if self.device.type == "cuda" else f"{self.workers} core{'s' * (self.workers > 1)}"

    def _share_done(self) -> float:
        train = self.job.train
        all_updates = (self.job.tune.candidates or math.inf) * train.training_iterations * train.updates_per_iteration
        by_clock = (time.monotonic() - self.started) / max(self.deadline - self.started, 1e-3)
        return min(1.0, max(by_clock, self._updates_done.value / all_updates))

    def close(self) -> None:
        self._shared_deadline.value = 0.0
        self._pool.shutdown(cancel_futures=True)


def _describe(candidate: Candidate) -> str:
    settings = candidate.settings
    score = "diverged" if candidate.status == "diverged" else f"estimated return {candidate.estimated_return:.5g}"
    return (
        f"Candidate {candidate.id} (critic rate {settings['critic_learning_rate']:.2g}, conservative weight "
        f"{settings['conservative_weight']:.2g}, {candidate.updates:,} updates): {score}"
    )
