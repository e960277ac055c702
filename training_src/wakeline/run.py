"""The one run loop: train a population, assess it, and keep each member's best."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import torch

from wakeline.learners.cql import CQL, Losses, Member, Weights
from wakeline.problem import Problem
from wakeline_core.job import Job
from wakeline_core.result import Candidate

# No policy's value can pass the largest reward over (1 - discount); a critic this far past it is lost.
DIVERGED_VALUE_FACTOR = 20
VALIDATED = ("mean_q", "critic_loss", "actor_loss", "cql_loss", "td_mse")


@dataclass
class Outcome:
    """A candidate, and the weights that its record describes."""

    candidate: Candidate
    weights: Weights | None = None


def member_of(job: Job, searched: dict[str, float] | None = None) -> Member:
    return Member(**job.train.model_dump(include=set(Member.__annotations__)) | (searched or {}))


class Run:
    def __init__(self, job: Job, problem: Problem, members: Sequence[Member], first_id: int = 0) -> None:
        self.job, self.problem = job, problem
        device = problem.replay.table.device
        self.learner = CQL(problem.config, members, job.train.seed, device, problem.start)
        self.updates = 0
        self.outcomes = [
            Outcome(
                Candidate(
                    id=number, algorithm=job.train.algorithm, settings=asdict(member), status="trained", updates=0
                )
            )
            for number, member in enumerate(members, start=first_id)
        ]
        self._losses = torch.zeros(len(Losses._fields), len(members), device=device)
        largest_reward = max(1.0, problem.replay.largest_reward())
        self._largest_value = DIVERGED_VALUE_FACTOR * largest_reward / (1 - problem.config.discount)

    def train_iteration(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """At least one update, and at most `updates_per_iteration`."""
        total, done = torch.zeros_like(self._losses), 0
        while done == 0 or (done < self.job.train.updates_per_iteration and not should_stop()):
            total += self.learner.update(self.problem.replay)
            done += 1
        self.updates += done
        self._losses = total / done

    def assess(self) -> list[dict[str, float]]:
        """Judge every member and keep those at their best. Returns each one's learning metrics."""
        validation = self.learner.validate(self.problem.validation)
        estimate = self.problem.judge.estimate([layer.detach() for layer in self.learner.actor])
        held_out = torch.stack([getattr(validation, name) for name in VALIDATED])
        numbers = torch.cat([self._losses, held_out, torch.stack(estimate)]).cpu()
        names = [*Losses._fields, *(f"validation_{name}" for name in VALIDATED), "model_mean", "model_spread"]
        all_metrics = []
        for member, column in enumerate(numbers.T):
            metrics = dict(zip(names, column.tolist(), strict=True))
            bounded = max(-metrics["min_q"], metrics["max_q"]) < self._largest_value
            self._record(member, metrics, healthy=bounded and bool(column.isfinite().all()))
            all_metrics.append(self._for_the_log(metrics))
        return all_metrics

    def _record(self, member: int, metrics: dict[str, float], healthy: bool) -> None:
        outcome = self.outcomes[member]
        candidate = outcome.candidate
        if candidate.status == "diverged":
            return
        candidate.updates = self.updates
        if not healthy:
            cleared = dict.fromkeys(("kept_at_update", "estimated_return", "model_spread", "td_mse"))
            self.outcomes[member] = Outcome(candidate.model_copy(update={"status": "diverged", **cleared}))
            return
        cautious = metrics["model_mean"] - metrics["model_spread"]
        # SageMaker ranks a trial by its last `td_mse`, so under that objective the last model is kept.
        keep_last = self.job.tune.objective == "td_mse"
        if keep_last or candidate.estimated_return is None or cautious > candidate.estimated_return:
            candidate.estimated_return, candidate.model_spread = cautious, metrics["model_spread"]
            candidate.td_mse, candidate.kept_at_update = metrics["td_mse"], self.updates
            outcome.weights = self.learner.weights(member)

    def _for_the_log(self, metrics: dict[str, float]) -> dict[str, float]:
        scaling = self.problem.scaling
        values = {
            name: q * scaling.reward_scale + scaling.value_shift for name, q in metrics.items() if name.endswith("_q")
        }
        return metrics | values | {"sum_actor_critic_loss": metrics["actor_loss"] + metrics["critic_loss"]}

    @property
    def all_diverged(self) -> bool:
        return all(outcome.candidate.status == "diverged" for outcome in self.outcomes)
