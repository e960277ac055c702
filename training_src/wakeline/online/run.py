"""Holds the run loop's online part: rounds in the simulator after the offline iterations, and stopping early."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from wakeline.compute.scaling import Scaling
from wakeline.online.off_policy import OffPolicy
from wakeline.online.problem import SimulatedProblem
from wakeline.online.progress import OnlineAlgorithm, Progress
from wakeline.online.scalars import Scalars
from wakeline.policies.learner import State
from wakeline.policies.learners.cql import DiscreteCQL
from wakeline.training.candidates import CandidateState
from wakeline.training.run import Run
from wakeline_core.job import Job

_FITTED = ("state_mean", "state_scale", "reward_shift", "reward_scale")

logger = logging.getLogger(__name__)


def saved_scaling(fresh: Scaling, saved: State) -> Scaling:
    """A simulator that ignores its seed gives other random episodes at every start, and so another scaling."""
    fitted: dict[str, Any] = {name: saved[f"scaling.{name}"].numpy()[()] for name in _FITTED}
    return replace(fresh, **fitted)


class OnlineRun(Run):
    """This is the run of one candidate."""

    problem: SimulatedProblem

    def __init__(self, job: Job, problem: SimulatedProblem, outcomes: Sequence[CandidateState], board: Path) -> None:
        self._saved = outcomes[0].state or {}
        self.progress, self.scalars = Progress.restored(self._saved), Scalars(board)
        self._algorithm: OnlineAlgorithm | None = None
        self._round: dict[str, float] = {}
        self._lost = False
        self.job = job
        super().__init__(job.train, job.tune.objective, problem, outcomes)

    def train_iteration(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        started, progress = time.monotonic(), self.progress
        if left := max(0, self.job.offline_iterations - progress.iterations):
            super().train_iteration(should_stop)
            took = time.monotonic() - started
            each = 1000 * took / self.job.train.updates_per_iteration
            logger.info("Offline: %.2f ms to sample and update, about %.0f s of that left.", each, (left - 1) * took)
        else:
            self._algorithm = self._algorithm or self._start_algorithm()
            started, before = time.monotonic(), progress.steps
            updates, self._round = self._algorithm.train_round()
            self._round |= progress.take_figures()
            self._round["steps_per_second"] = round((progress.steps - before) / (time.monotonic() - started), 1)
            self.updates, self._training = self.updates + updates, {}
        progress.iterations += 1

    def _start_algorithm(self) -> OnlineAlgorithm:
        if self.job.train.algorithm != "ppo":
            return OffPolicy(self.job, self.problem, self.learner, self.progress, self._saved)
        from wakeline.online.ppo import Ppo

        return Ppo(self.job, self.problem, self.learner, self.progress, self._saved)

    def assess(self) -> list[dict[str, float]]:
        (metrics,) = super().assess()
        metrics = self._for_the_log(self._round) | metrics
        if self._lost or self.all_diverged:
            return [metrics]
        metrics["validation_return"] = metrics.pop("rating")
        self.progress.validations.append((self.progress.steps, metrics["validation_return"]))
        self.scalars.write(metrics, self.progress, self.updates)
        if isinstance(self.learner, DiscreteCQL):
            transitions = self._algorithm.buffer if isinstance(self._algorithm, OffPolicy) else self.problem.transitions
            batch = transitions.sample(self.job.train.batch_size, torch.Generator(self.learner.device).manual_seed(0))
            self.scalars.write_values(self.learner, batch, self.problem.scaling, self.updates)
        return [metrics]

    def _record(self, member: int, metrics: dict[str, float], healthy: bool) -> None:
        """A return that was measured stays true whatever the critics do later, so the best policy outlives them."""
        if all(map(math.isfinite, (metrics | self._round).values())):
            super()._record(member, self._round | metrics, healthy=True)
        elif self.outcomes[member].weights:
            self._lost = True
        else:
            super()._record(member, metrics, healthy=False)

    def counters(self, best: CandidateState) -> dict[str, float]:
        own = {"num_grad_updates_lifetime": self.updates, "mean_return": best.score("estimated_return")}
        return own | self.progress.counters()

    def resumable(self) -> list[CandidateState]:
        (outcome,) = super().resumable()
        assert outcome.state
        outcome.state |= self.progress.state() | (self._algorithm.state() if self._algorithm else {})
        for name in _FITTED:
            outcome.state[f"scaling.{name}"] = torch.tensor(getattr(self.problem.scaling, name), dtype=torch.float64)
        return [outcome]

    @property
    def stopped(self) -> str | None:
        online, validations = self.job.online, self.progress.validations
        if self._lost:
            return "diverged"
        if not validations or self.progress.steps < online.least_steps:
            return None
        best = max(range(len(validations)), key=lambda index: validations[index][1])
        if online.stop_at_return is not None and validations[best][1] >= online.stop_at_return:
            return "reached_return"
        idle = sum(steps > online.least_steps for steps, _ in validations[best + 1 :])
        return "no_improvement" if online.patience and idle >= online.patience else None

    def close(self) -> None:
        self.scalars.close()
        if self._algorithm:
            self._algorithm.close()
