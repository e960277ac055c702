"""Runs the search's tasks in worker processes on this machine, each with one thread."""

import functools
import math
import multiprocessing
import pickle
import tempfile
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

from wakeline.compute.clock import Deadline
from wakeline.compute.cores import available_cores
from wakeline.compute.device import CPU, on_device, prepare_cpu
from wakeline.compute.processes import can_fork, live_with_parent
from wakeline.search.halving import SearchTask
from wakeline.search.worker import perform
from wakeline.training.problem import TrainingProblem
from wakeline_core.errors import WakelineError
from wakeline_core.job import Job

MOST_ASIDE = 4  # Cores beside a card. No more work in the model is ever due at once.
_DIED = (
    "A worker process died, most likely for lack of memory. Lower [train] threads. "
    'In a script, call tune() under `if __name__ == "__main__":`.'
)


class ProcessPool:
    overtime = math.inf

    def __init__(self, job: Job, device: torch.device) -> None:
        cores, on_a_card = job.train.threads or available_cores(), device.type == "cuda"
        self._job, self.device, self.count = job, device, 1 if on_a_card else min(cores, job.tune.candidates or cores)
        counts = {device: self.count} | ({CPU: min(cores - 1, MOST_ASIDE)} if on_a_card and cores > 1 else {})
        self.where = " and ".join(f"{n} core{'s' * (n > 1)}" if own == CPU else "the GPU" for own, n in counts.items())
        self._scratch = tempfile.TemporaryDirectory(prefix="wakeline-", ignore_cleanup_errors=True)
        self._path = Path(self._scratch.name, "problem.pt")
        context = multiprocessing.get_context("fork" if can_fork() else "spawn")
        self._pools = {own: ProcessPoolExecutor(count, context, _start) for own, count in counts.items()}
        others = context.active_children()
        for own in (own for own, count in counts.items() for _ in range(count)):
            self._pools[own].submit(int)  # They import torch while the plant model is fitted.
        self._workers = set(context.active_children()) - set(others)

    def begin(self, problem: TrainingProblem) -> None:
        torch.save(problem, self._path)

    def is_aside(self, task: SearchTask) -> bool:
        """Work in the model is a long chain of small steps, which would keep the card from its learners."""
        return len(self._pools) > 1 and task.kind != "train"

    def submit(self, task: SearchTask, deadline: Deadline) -> Future[bytes]:
        device = CPU if self.is_aside(task) else self.device
        try:
            return self._pools[device].submit(_perform, self._job, self._path, device, pickle.dumps((task, deadline)))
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
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)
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
