"""Holds what a run needs when there is a simulator to rate policies in."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from wakeline.compute.capture import Captured
from wakeline.online.inputs import SimulatedInputs
from wakeline.online.tasks.simulator import Simulator, scores_of
from wakeline.online.tasks.task import Purpose
from wakeline.policies.learner import Learner, Metrics
from wakeline.training.problem import TrainingProblem, training_problem
from wakeline.training.start import with_its_start
from wakeline_core.errors import Refusal
from wakeline_core.policy import Actor


@dataclass(frozen=True)
class SimulatedProblem(TrainingProblem):
    simulator: Simulator

    @property
    def rates(self) -> bool:
        return True

    def rater(self, learner: Learner) -> Callable[[], Metrics]:
        """Rates the policy greedily, and always on the same episodes, so that rounds and trials are comparable."""
        spec = self.simulator.spec
        greedy = greedy_actor(learner, spec.copies * self.simulator.task.agents)

        def actor(states: np.ndarray) -> np.ndarray:
            return self.scaling.logged_actions(greedy(self.scaling.states(states)))

        def measure() -> Metrics:
            means = {"rating": np.nan}
            if learner.optimiser.values.isfinite().all():
                scores = scores_of(self.simulator.play(actor, Purpose.VALIDATION, spec.validation_episodes))
                means = {"rating": scores.returns.mean()} | {f"validation_{k}": v for k, v in scores.means.items()}
            return {k: torch.tensor([v], dtype=torch.float64, device=learner.device) for k, v in means.items()}

        return measure


def greedy_actor(learner: Learner, most_rows: int) -> Actor:
    """Returns the learner's present policy, captured, from and to its own units. The next call overwrites an answer."""
    asked = torch.zeros(1, most_rows, learner.config.states, device=learner.device)
    answer = Captured(torch.no_grad()(lambda: learner.act(learner.actor, asked)), learner.device)

    def actor(states: np.ndarray) -> np.ndarray:
        asked[0, : len(states)] = torch.from_numpy(states)
        return answer().cpu().numpy()[0, : len(states)]

    return actor


def simulated_problem(inputs: SimulatedInputs) -> SimulatedProblem:
    job, problem = inputs.job, with_its_start(training_problem(inputs), inputs)
    least = max(job.train.batch_size, len(problem.transitions) * job.has_logs + 1)
    if job.online_rounds and job.train.algorithm != "ppo" and job.online.buffer_capacity < least:
        raise Refusal(
            f"[online] buffer_capacity must hold a batch, and more than the logs. Raise it to {least:,} or more."
        )
    return SimulatedProblem(**vars(problem), simulator=inputs.simulator)
