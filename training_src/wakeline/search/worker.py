"""Performs one task of the search: training a population, or work in the picking model."""

import math
import pickle
import time

from wakeline.compute.clock import NEVER, Deadline
from wakeline.search.halving import SearchTask
from wakeline.search.model_based import refine, trim_law, tune_laws
from wakeline.training.candidates import CandidateState
from wakeline.training.problem import Problem, TrainingProblem
from wakeline.training.run import Run
from wakeline_core.job import Job

ASSESSMENTS = 5  # In a full training. Judging costs about as much as thirty updates.


def perform(job: Job, problem: TrainingProblem, pickled: bytes) -> bytes:
    """A task, its deadline and its outcomes travel as bytes: sent as tensors, each would hold a file descriptor."""
    task, deadline = pickle.loads(pickled)
    rating_takes = problem.rating_seconds * (1 if problem.transitions.table.is_cuda else len(task.outcomes))
    deadline = NEVER if task.runs_to_its_end else deadline.sooner_by(rating_takes).within(task.seconds)
    if task.kind == "train":
        return pickle.dumps(_trained(job, problem, task, deadline))
    assert isinstance(problem, Problem)
    if task.kind == "laws":
        return pickle.dumps(tune_laws(problem, task.outcomes, deadline))
    return pickle.dumps([(refine if task.refines else trim_law)(job.train, problem, task, deadline)])


def _trained(job: Job, problem: TrainingProblem, task: SearchTask, deadline: Deadline) -> list[CandidateState]:
    """Under the cosine schedule the rates come to rest by the task's end, whether its count or the clock ends it."""
    train, run = job.train, Run(job.train, job.tune.objective, problem, task.outcomes)
    first, started, rating_took = run.updates, time.monotonic(), 0.0
    last = task.iterations * train.updates_per_iteration

    def progress(updates: int) -> float:
        spent = time.monotonic() - started
        return max((updates - first) / max(1, last - first), spent / (spent + max(deadline.left, 0) + 1e-9))

    def out_of_time() -> bool:
        return deadline.left < rating_took

    run.share_done, run.actor_waits = progress, run.actor_waits * (not first)
    is_annealed = train.schedule == "cosine"  # Only its end is worth a rating.
    rated_every = math.inf if is_annealed else math.ceil(train.training_iterations / ASSESSMENTS)
    for iteration in range(min(first // train.updates_per_iteration + 1, task.iterations), task.iterations + 1):
        run.train_iteration(out_of_time)
        stopping = out_of_time() or iteration == task.iterations
        if stopping or iteration % rated_every == 0:
            before = time.monotonic()
            run.assess()
            rating_took = max(0.0, time.monotonic() - before - problem.rating_seconds * len(task.outcomes))
            if stopping or run.all_diverged or out_of_time():
                break
    return run.resumable()
