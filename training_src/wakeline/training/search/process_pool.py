"""The search's tasks in worker processes on this machine, each with one thread."""

import functools
import math
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import torch

from wakeline.compute.cores import available_cores
from wakeline.compute.device import on_device, prepare_cpu
from wakeline.training.problem import Problem
from wakeline.training.search.worker import perform
from wakeline_core.job import Job

_deadline: "Synchronized[float]"  # In a worker. The parent can bring it forward.


class ProcessPool:
    overtime = math.inf

    def __init__(self, job: Job, device: torch.device, deadline: float) -> None:
        cores = 1 if device.type == "cuda" else job.train.threads or available_cores()
        self._job, self.device, self.count = job, device, min(cores, job.tune.candidates or cores)
        self.where = "the GPU" if device.type == "cuda" else f"{self.count} core{'s' * (self.count > 1)}"
        self._scratch = tempfile.TemporaryDirectory(prefix="wakeline-", ignore_cleanup_errors=True)
        self._path = Path(self._scratch.name, "problem.pt")
        context = multiprocessing.get_context("spawn")
        self._deadline = context.Value("d", deadline)
        self._pool = ProcessPoolExecutor(self.count, context, _start, (self._deadline,))
        for _ in range(self.count):
            self._pool.submit(int)  # They import torch while the plant model is fitted.

    def begin(self, problem: Problem) -> None:
        torch.save(problem, self._path)

    def submit(self, task: bytes) -> Future[bytes]:
        return self._pool.submit(_perform, self._job, self._path, self.device, task)

    def check(self) -> None:
        """A worker's death shows in its task's result."""

    def close(self) -> None:
        self._deadline.value = 0.0
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._scratch.cleanup()


def _start(deadline: "Synchronized[float]") -> None:
    global _deadline
    _deadline = deadline
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    prepare_cpu(threads=1)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@functools.cache
def _shared_problem(path: Path, device: torch.device) -> Problem:
    # The parent wrote this file in a private folder. Mapping it lets all workers share one copy.
    return on_device(torch.load(path, weights_only=False, mmap=True), device)


def _perform(job: Job, path: Path, device: torch.device, task: bytes) -> bytes:
    return perform(job, _shared_problem(path, device), task, lambda: _deadline.value - time.monotonic())
