"""Runs the search's tasks in worker processes on this machine, each with one thread."""

import functools
import math
import multiprocessing
import tempfile
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

from wakeline.compute.cores import available_cores
from wakeline.compute.device import on_device, prepare_cpu
from wakeline.compute.processes import can_fork, live_with_parent
from wakeline.search.worker import perform
from wakeline.training.problem import TrainingProblem
from wakeline_core.errors import WakelineError
from wakeline_core.job import Job

_DIED = (
    "A worker process died, most likely for lack of memory. Lower [train] threads. "
    'In a script, call tune() under `if __name__ == "__main__":`.'
)


class ProcessPool:
    overtime = math.inf

    def __init__(self, job: Job, device: torch.device) -> None:
        cores = 1 if device.type == "cuda" else job.train.threads or available_cores()
        self._job, self.device, self.count = job, device, min(cores, job.tune.candidates or cores)
        self.where = "the GPU" if device.type == "cuda" else f"{self.count} core{'s' * (self.count > 1)}"
        self._scratch = tempfile.TemporaryDirectory(prefix="wakeline-", ignore_cleanup_errors=True)
        self._path = Path(self._scratch.name, "problem.pt")
        context = multiprocessing.get_context("fork" if can_fork() else "spawn")
        self._pool, others = ProcessPoolExecutor(self.count, context, _start), context.active_children()
        for _ in range(self.count):
            self._pool.submit(int)  # They import torch while the plant model is fitted.
        self._workers = set(context.active_children()) - set(others)

    def begin(self, problem: TrainingProblem) -> None:
        torch.save(problem, self._path)

    def submit(self, task: bytes) -> Future[bytes]:
        try:
            return self._pool.submit(_perform, self._job, self._path, self.device, task)
        except BrokenProcessPool:
            raise WakelineError(_DIED) from None

    def outcome(self, future: Future[bytes]) -> bytes:
        try:
            return future.result()
        except BrokenProcessPool:
            raise WakelineError(_DIED) from None

    def check(self) -> None:
        """A worker's death shows in its task's result."""

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        self._pool.shutdown(cancel_futures=True)
        self._scratch.cleanup()


def _start() -> None:
    live_with_parent()
    prepare_cpu(threads=1)


@functools.cache
def _shared_problem(path: Path, device: torch.device) -> TrainingProblem:
    # The parent wrote this file in a private folder. Mapping it lets all workers share one copy.
    return on_device(torch.load(path, weights_only=False, mmap=True), device)


def _perform(job: Job, path: Path, device: torch.device, task: bytes) -> bytes:
    return perform(job, _shared_problem(path, device), task)
