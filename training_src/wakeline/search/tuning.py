"""Runs the schedule's tasks on every core, until the time or the count is spent."""

import contextlib
import importlib
import logging
import math
import pickle
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import torch

from wakeline.compute.clock import Deadline
from wakeline.compute.device import prepare_cpu
from wakeline.judge.evidence import gather_evidence, modeller_for
from wakeline.plant.log_sample import is_large
from wakeline.search.final_choice import export_by_verdict
from wakeline.search.halving import SearchTask
from wakeline.search.journal import Journal, with_its_journal
from wakeline.search.plan import Plan, Timetable
from wakeline.search.process_pool import ProcessPool
from wakeline.search.scheduler import Scheduler
from wakeline.training.candidates import CandidateState
from wakeline.training.conclusion import Conclusion
from wakeline.training.curves import TENSORBOARD_FOLDER, write_candidates
from wakeline.training.inputs import Inputs, announce
from wakeline.training.problem import TrainingProblem, modelled, of_the_same_family, training_problem, verdicts_model
from wakeline.training.start import with_its_start
from wakeline_core.result import Candidate, Finding, Result

# Of the time left, at most, for fitting each plant model. They overlap. On a large log, the clones need little time,
# and nothing is known of them without an ensemble, which needs much.
MODEL_SHARE, VERDICT_SHARE, LARGE_LOGS_SHARES = 0.3, 0.5, (0.55, 0.75)
LEAST_TRAINED_SHARE = 0.2  # Of a full training. With less, a poor verdict says little about the log.
NEEDED_AT_THE_END = ("torch.onnx.ops", "torch.onnx.utils", "tensorboardX")

logger = logging.getLogger(__name__)


class Pool(Protocol):
    """This is where tasks run."""

    count: int
    device: torch.device
    where: str
    overtime: float  # Seconds past the deadline after which a task is given up.

    def begin(self, problem: TrainingProblem) -> None: ...

    def is_aside(self, task: SearchTask) -> bool:
        """Says whether it runs on a core beside a card, and so takes none of the `count` places."""

    def submit(self, task: SearchTask, deadline: Deadline) -> Future[bytes]: ...

    def outcome(self, future: Future[bytes]) -> bytes:
        """Returns the outcome of a task that is done. Raises if it failed."""

    def check(self) -> None:
        """Raises if no result can come any more."""

    def close(self) -> None: ...


def tune_on(
    inputs: Inputs,
    out: Path,
    started: float | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
    ray: str | None = None,
    checkpoints: Path | None = None,
) -> Result:
    """Search in a model of the plant, judge the shortlist, and write the safest to `out`."""
    timetable = Timetable.of(inputs, time.monotonic() if started is None else started)
    inputs, journal = with_its_journal(checkpoints or out / "checkpoints", inputs)
    announce(inputs)
    conclusion = searched(inputs, timetable, journal, on_progress, ray)
    job, out_of_time = inputs.job, ""
    most = max((outcome.candidate.updates for outcome in conclusion.outcomes), default=0)
    full = min(job.train.length, inputs.unsized.train.length)
    if job.tune.time_limit_minutes and most < LEAST_TRAINED_SHARE * full and conclusion.problem.rates:
        out_of_time = f"Raise [tune] minutes: time ran out with at most {most:,} of a training's {full:,} updates made."
        logger.warning("Warning: %s", out_of_time)
        inputs.log.audit.findings.append(Finding(severity="warning", message=out_of_time, kind="out_of_time"))
    logger.info("Judging the shortlist on the held-out part of the log.")
    result = export_by_verdict(conclusion, out, out_of_time, timetable.tunings)
    write_candidates((checkpoints or out) / TENSORBOARD_FOLDER, result.candidates)
    journal.remove()
    return result


def searched(
    inputs: Inputs,
    timetable: Timetable,
    journal: Journal,
    on_progress: Callable[[float], None] = lambda share: None,
    ray: str | None = None,
) -> Conclusion:
    """Returns every candidate, and the evidence to judge them by. No held-out row has been looked at yet."""
    job, deadline = inputs.job, timetable.search
    prepare_cpu(threads=1)
    modeller = modeller_for(inputs.log, job.judge.model_updates, inputs.device)
    picking_share, verdicts_share = LARGE_LOGS_SHARES if is_large(inputs.log.dataset) else (MODEL_SHARE, VERDICT_SHARE)
    picking_deadline = deadline.part_way(picking_share)
    with (
        verdicts_model(modeller, modeller.families[0], deadline.part_way(verdicts_share)) as first_fit,
        contextlib.closing(pool_for(inputs, ray)) as pool,
    ):
        logger.info("Learning a model of the plant, to rank candidates by.")
        problem = modelled(training_problem(inputs), modeller, picking_deadline, job.tune.bad_days)
        problem = with_its_start(problem, inputs)
        with of_the_same_family(modeller, problem, first_fit, deadline.part_way(verdicts_share)) as fit:
            outcomes = search(inputs, problem, pool, journal, timetable, on_progress)
            evidence = gather_evidence(modeller, problem.simulation, problem.identification, fit())
    conclusion = Conclusion(inputs, problem, outcomes, evidence)
    for outcome in journal.left_over():
        conclusion.enter(outcome)
    return conclusion


def search(
    inputs: Inputs,
    problem: TrainingProblem,
    pool: Pool,
    journal: Journal,
    timetable: Timetable,
    on_progress: Callable[[float], None],
) -> list[CandidateState]:
    """Keeps the pool busy with the agenda's tasks, and returns the candidates that they made."""
    pool.begin(problem)
    plan, count = Plan.of(inputs, problem, timetable.search.left, pool.count, pool.device), inputs.job.tune.candidates
    plan, timetable = replace(plan, population=journal.population or plan.population), timetable.after(journal.seconds)
    scheduler, deadline = Scheduler(inputs.job, problem, plan), timetable.search

    def next_task() -> SearchTask | None:
        # However short the time, there is a policy, and cloning beside it.
        has_both = len(scheduler.outcomes) > 1 and any(o.candidate.algorithm == "bc" for o in scheduler.outcomes)
        closing = has_both and timetable.is_closing
        if task := None if has_both and deadline.left < 1 else scheduler.next_task(closing):
            journal.asked(closing)
        return task

    running = {pool.submit(task, deadline): task for task in journal.resume(scheduler)}
    finished, shown, began = 0, 0.0, time.monotonic() - journal.seconds
    logger.info("Searching on %s.", pool.where)
    while True:
        # Given a count, results are taken in the order they were asked for, so that the clock has no say in what is
        # tried next. A longer queue then keeps the cores busy.
        while sum(not pool.is_aside(own) for own in running.values()) < pool.count * (2 if count else 1) and (
            task := next_task()
        ):
            running[pool.submit(task, deadline)] = task
        if not running or (deadline.left < -pool.overtime and any(outcome.is_rated for outcome in scheduler.outcomes)):
            return [outcome for outcome in scheduler.outcomes if outcome.candidate.updates or outcome.is_rated]
        pool.check()
        for module in NEEDED_AT_THE_END:  # This process has only to wait now, and will then be the one that works.
            importlib.import_module(module)
        for future in wait(list(running)[:1] if count else running, 0.25, FIRST_COMPLETED).done:
            outcomes = pickle.loads(pool.outcome(future))
            scheduler.report(running.pop(future), outcomes)
            journal.record(outcomes, time.monotonic() - began, plan.population)
            finished += len(outcomes)
            logger.info("%s", _describe([outcome.candidate for outcome in outcomes]))
        by_count = finished / (1.7 * (count or math.inf))  # Promotions add about two thirds to the trainings.
        on_progress(shown := min(1.0, max(shown, by_count, timetable.share_spent)))


def pool_for(inputs: Inputs, ray: str | None) -> Pool:
    if not ray:
        return ProcessPool(inputs.job, inputs.device)
    from wakeline.search.ray_pool import RayPool

    return RayPool(inputs.job, ray)


def _describe(candidates: list[Candidate]) -> str:
    scores = ", ".join(
        f"#{c.id} {c.status}" if c.estimated_return is None else f"#{c.id} {c.estimated_return:.5g}" for c in candidates
    )
    first = candidates[0]
    if not first.settings:
        laws = (c for c in candidates if c.estimated_return is not None)
        return "Estimated returns: " + ", ".join(
            f"#{c.id} {c.algorithm.replace('_', ' ')} {c.estimated_return:.5g}" for c in laws
        )
    if first.refined_from is not None:
        return f"#{first.refined_from} refined in the plant model, estimated return: {scores}"
    share = f" on the best {first.settings['best_share']:.0%}" if "best_share" in first.settings else ""
    return f"{first.algorithm}{share} after {max(c.updates for c in candidates):,} updates, estimated returns: {scores}"
