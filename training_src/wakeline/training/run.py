"""Is the one run loop: train a population, assess it, and keep each member's best."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from wakeline.compute.device import seeded
from wakeline.exporting.candidate import Network
from wakeline.policies.clones import as_a_start, cloned
from wakeline.policies.learner import Member, Metrics
from wakeline.policies.learners.bc import Cloning
from wakeline.policies.registry import learner_for
from wakeline.training.candidates import CandidateState
from wakeline.training.problem import TrainingProblem
from wakeline_core.job.spec import TrainSpec

# No policy's value can pass the largest reward over (1 - discount); a critic this far past it is lost.
DIVERGED_VALUE_FACTOR = 20
CRITICS_HEAD_START = 0.2  # Of a run. Critics that know nothing yet would undo a clone.
PACED_EVERY = 8  # Updates between two changes of the rates.


class Run:
    def __init__(
        self, train: TrainSpec, objective: str, problem: TrainingProblem, outcomes: Sequence[CandidateState]
    ) -> None:
        """The candidates share an algorithm, a `best_share` and, but for any that have diverged, a count of updates.

        One that has a policy and no state starts from that policy's actor.
        """
        self.train, self.objective, self.problem, self.outcomes = train, objective, problem, list(outcomes)
        first, self.updates = outcomes[0], max(o.candidate.updates for o in outcomes)
        algorithm, resumes = first.candidate.algorithm, any(outcome.state for outcome in outcomes)
        keys = set(Member.__annotations__)
        defaults = train.model_dump(include=keys)
        members = [Member(**{key: o.candidate.settings.get(key, defaults[key]) for key in keys}) for o in outcomes]
        transitions = problem.best_episodes(first.candidate.settings.get("best_share", 1))
        learner, device = learner_for(algorithm, problem.config.discrete, train.code_path), transitions.table.device
        start = warm = problem.start and problem.start.weights_for(algorithm, learner, problem.config)
        has_a_clone = problem.start.is_a_clone if problem.start else train.start_from_clone
        self.starts_from_a_clone = has_a_clone and not issubclass(learner, Cloning)
        if self.starts_from_a_clone and not (resumes or warm):
            clone = first.weights or cloned(problem.config, transitions, problem.cloning_updates, train.seed)
            start = as_a_start(clone, problem.config)
            for outcome in outcomes:
                outcome.policy = None
        config = replace(problem.config, start_from_clone=self.starts_from_a_clone)
        self.learner = learner(config, members, train.seed, device, start)
        self._update = self.learner.captured_update(transitions)
        self._rate = problem.rater(self.learner)
        self._training: Metrics = {}
        largest_reward = max(1.0, transitions.rewards.abs().max().item())
        self._largest_value = DIVERGED_VALUE_FACTOR * largest_reward / (1 - problem.config.discount)
        # The share of the run that is done, and the share of that for which new critics learn alone.
        self.share_done: Callable[[int], float] = lambda updates: updates / max(1, train.length)
        self.actor_waits = CRITICS_HEAD_START * self.starts_from_a_clone
        if resumes:
            # One that diverged keeps its seat, so that the others' arithmetic stays the same.
            filler = next(outcome.state for outcome in outcomes if outcome.state)
            self.learner.restore([outcome.state or filler for outcome in outcomes])
        elif warm:
            self.assess()  # So that a warm start never ends with a policy that it rates below its start.

    def train_iteration(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Makes at least one update, and at most `updates_per_iteration`."""
        total, done = torch.zeros((), device=self.learner.device), 0
        is_paced = self.actor_waits or self.train.schedule == "cosine"
        with seeded(self.train.seed + self.updates):
            while done == 0 or (done < self.train.updates_per_iteration and not should_stop()):
                if is_paced and done % PACED_EVERY == 0:
                    self.learner.pace(self.share_done(self.updates + done), self.actor_waits)
                names, metrics = self._update()
                total, done = total + metrics, done + 1
        self.updates += done
        self._training = dict(zip(names, total / done, strict=True))

    def assess(self) -> list[dict[str, float]]:
        """Judge every member and keep those at their best. Returns each one's learning metrics."""
        columns, all_metrics = self._training | self._rate(), []
        for member, numbers in enumerate(torch.stack(list(columns.values()), dim=1).cpu()):
            metrics = dict(zip(columns, numbers.tolist(), strict=True))
            bounded = max(-metrics.get("min_q", 0), metrics.get("max_q", 0)) < self._largest_value
            self._record(member, metrics, healthy=bounded and bool(numbers.isfinite().all()))
            all_metrics.append(self._for_the_log(metrics))
        return all_metrics

    def resumable(self) -> list[CandidateState]:
        """Returns the outcomes, with the states that they can go on from. Call it after `assess`."""
        for member, outcome in enumerate(self.outcomes):
            if outcome.candidate.status != "diverged":
                outcome.state = self.learner.state(member)
        return self.outcomes

    def _record(self, member: int, metrics: dict[str, float], healthy: bool) -> None:
        outcome = self.outcomes[member]
        candidate = outcome.candidate
        if candidate.status == "diverged":
            return
        candidate.updates = self.updates
        if not healthy:
            cleared = dict.fromkeys(
                ("kept_at_update", "estimated_return", "model_spread", "td_mse", "validation_actor_loss")
            )
            self.outcomes[member] = CandidateState(candidate.model_copy(update={"status": "diverged", **cleared}))
            return
        rating = metrics.get("rating")
        if rating is not None:
            candidate.curve.append((self.updates, rating))
        # SageMaker ranks a trial by its last loss, so where a loss is the objective, the last model is kept.
        keeps_the_last = self.objective != "estimated_return" or rating is None or candidate.estimated_return is None
        if keeps_the_last or metrics["rating"] > outcome.score("estimated_return"):
            candidate.estimated_return, candidate.model_spread = rating, metrics.get("model_spread")
            candidate.td_mse, candidate.kept_at_update = metrics.get("td_mse"), self.updates
            by_imitation = self.objective == "validation_actor_loss"
            candidate.validation_actor_loss = metrics[self.objective] if by_imitation else None
            outcome.policy = Network(self.learner.weights(member))

    def counters(self, best: CandidateState) -> dict[str, float]:
        """Returns what ends a line of metrics."""
        counts = {"timesteps_total": self.updates * self.train.batch_size, "num_grad_updates_lifetime": self.updates}
        return counts | ({"estimated_return": best.score("estimated_return")} if best.is_rated else {})

    def _for_the_log(self, metrics: dict[str, float]) -> dict[str, float]:
        scaling = self.problem.scaling
        values = {
            name: q * scaling.reward_scale + scaling.value_shift for name, q in metrics.items() if name.endswith("_q")
        }
        if "actor_loss" in metrics and "critic_loss" in metrics:
            values["sum_actor_critic_loss"] = metrics["actor_loss"] + metrics["critic_loss"]
        return metrics | values

    @property
    def stopped(self) -> str | None:
        """Says why it should end before its last iteration."""
        return None

    @property
    def all_diverged(self) -> bool:
        return all(outcome.candidate.status == "diverged" for outcome in self.outcomes)
