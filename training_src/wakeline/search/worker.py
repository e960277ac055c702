"""What runs in each worker process: one population at a time."""

import functools
import multiprocessing
import os
import pickle
import signal
import threading
import time
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import torch

from wakeline.learners.cql import Member
from wakeline.learners.device import prepare_cpu
from wakeline.problem import Problem, on_device
from wakeline.run import Run
from wakeline_core.job import Job

ASSESSMENTS = 5  # Judging costs about as much as a hundred updates, so not every iteration is judged.
_SECONDS_PER_ROLLOUT_STEP = 1e-3  # For one member; a guess, until an assessment has been timed.

_updates_done: "Synchronized[int]"
_deadline: "Synchronized[float]"


def start(updates_done: "Synchronized[int]", deadline: "Synchronized[float]") -> None:
    """The parent reads `updates_done` for its progress bar, and can bring `deadline` forward."""
    global _updates_done, _deadline
    _updates_done, _deadline = updates_done, deadline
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


def train_population(job: Job, path: Path, device: torch.device, members: list[Member], first_id: int) -> bytes:
    """Returns the pickled outcomes: sent as tensors, each would hold a file descriptor open."""
    problem = _shared_problem(path, device)
    run = Run(job, problem, members, first_id)
    batched = 1 if device.type == "cuda" else len(members)
    assessing_takes = batched * len(problem.judge.scenarios.weight) * _SECONDS_PER_ROLLOUT_STEP

    def out_of_time() -> bool:
        return time.monotonic() + assessing_takes > _deadline.value

    iterations = job.train.training_iterations
    judged = {-(-iterations * part // ASSESSMENTS) for part in range(1, ASSESSMENTS + 1)}
    for iteration in range(1, iterations + 1):
        run.train_iteration(out_of_time)
        with _updates_done.get_lock():
            _updates_done.value += len(members) * job.train.updates_per_iteration
        stopping = out_of_time()
        if stopping or iteration in judged:
            started = time.monotonic()
            run.assess()
            assessing_takes = time.monotonic() - started
            if stopping or run.all_diverged or out_of_time():
                break
    return pickle.dumps(run.outcomes)
