"""What runs in each worker process: one population at a time."""

import functools
import math
import multiprocessing
import os
import pickle
import signal
import threading
import time
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import torch

from wakeline.learners.device import prepare_cpu
from wakeline.problem import Problem, on_device
from wakeline.refinement import refine
from wakeline.run import Run
from wakeline_core.job import Job

ASSESSMENTS = 5  # In a full training. Judging costs about as much as thirty updates.
_SECONDS_PER_ROLLOUT_STEP = 5e-4  # For one member; a guess, until an assessment has been timed.

_deadline: "Synchronized[float]"


def start(deadline: "Synchronized[float]") -> None:
    """The parent can bring `deadline` forward."""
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


def train_population(job: Job, path: Path, device: torch.device, pickled_task: bytes) -> bytes:
    """Tasks and outcomes travel as bytes: sent as tensors, each would hold a file descriptor open."""
    problem, task = _shared_problem(path, device), pickle.loads(pickled_task)
    batched = 1 if device.type == "cuda" else len(task.outcomes)
    assessing_takes = batched * len(problem.simulation.scenarios.weight) * _SECONDS_PER_ROLLOUT_STEP

    def out_of_time() -> bool:
        return time.monotonic() + assessing_takes > _deadline.value

    if task.refines:
        return pickle.dumps([refine(job, problem, task.outcomes[0], out_of_time)])
    run = Run(job, problem, task.outcomes)
    judged_every = math.ceil(job.train.training_iterations / ASSESSMENTS)
    for iteration in range(run.updates // job.train.updates_per_iteration + 1, task.iterations + 1):
        run.train_iteration(out_of_time)
        stopping = out_of_time() or iteration == task.iterations
        if stopping or iteration % judged_every == 0:
            started = time.monotonic()
            run.assess()
            assessing_takes = time.monotonic() - started
            if stopping or run.all_diverged or out_of_time():
                break
    return pickle.dumps(run.resumable())
