"""Decides what to work on next, and when to stop: the laws first, and beside them the learners' successive halving."""

import math
from collections.abc import Sequence

from wakeline.control.laws import Law, OnOffLaw, PidLaw
from wakeline.search.halving import SearchTask, SuccessiveHalving
from wakeline.search.plan import Plan
from wakeline.training.candidates import LAW_TIERS, TRIMMED_LAW, CandidateState
from wakeline.training.problem import Problem, TrainingProblem
from wakeline_core.job import Job
from wakeline_core.result import Candidate

PATIENCE = 6  # Tasks in a row that bring nothing, once every refining is done. A large log has too few.
IN_REACH = 0.8  # Of the best law's gain. A learner that has less after its first turn will not catch up.


def is_seldom_beaten(laws: Sequence[Law]) -> bool:
    """A learner seldom beats a controller with a memory of its own, so each gets one turn to show otherwise."""
    return any(isinstance(law, OnOffLaw) or (isinstance(law, PidLaw) and law.integral) for law in laws)


def best_learned(outcomes: Sequence[CandidateState]) -> float:
    return max((outcome.score("estimated_return") for outcome in outcomes if outcome.weights), default=-math.inf)


def is_out_of_reach(law: CandidateState, outcomes: Sequence[CandidateState], problem: Problem) -> bool:
    logged = problem.simulation.logged_return
    gain = max(law.score("estimated_return") - logged, 0)
    return best_learned(outcomes) - logged < IN_REACH * gain + problem.resolution


class Scheduler:
    def __init__(self, job: Job, problem: TrainingProblem, plan: Plan) -> None:
        self._job, self._problem, self._is_large = job, problem, plan.is_large
        laws = (
            problem.law_space.laws if plan.searches_laws and isinstance(problem, Problem) and problem.law_space else ()
        )
        self._on_trial = not job.tune.candidates and is_seldom_beaten(laws)
        self.halving = SuccessiveHalving(job, plan, trial_round=self._on_trial)
        self._laws_due, self._trim_due = bool(laws), bool(laws) and plan.refines and isinstance(laws[0], PidLaw)
        self._best, self._idle_tasks = -math.inf, 0

    @property
    def outcomes(self) -> list[CandidateState]:
        return self.halving.outcomes

    def next_task(self, closing: bool = False) -> SearchTask | None:
        return self._law_task() or self._learner_task(closing)

    def report(self, task: SearchTask, outcomes: list[CandidateState]) -> None:
        self.halving.report(task, outcomes)
        best = max(outcome.score("estimated_return") for outcome in outcomes)
        self._idle_tasks = 0 if best > self._best + self._problem.worthwhile(best) else self._idle_tasks + 1
        self._best = max(self._best, best)

    def _entered(self, algorithm: str, parent: int | None = None) -> Candidate:
        candidate = Candidate(
            id=len(self.outcomes), algorithm=algorithm, settings={}, status="trained", updates=0, refined_from=parent
        )
        self.outcomes.append(CandidateState(candidate))
        return candidate

    def _law_task(self) -> SearchTask | None:
        if self._laws_due:
            self._laws_due = False
            return SearchTask([CandidateState(self._entered(tier)) for tier in LAW_TIERS], kind="laws")
        if self._trim_due and (leader := self._best_law()):
            self._trim_due = False
            state = CandidateState(self._entered(TRIMMED_LAW, leader.candidate.id), leader.policy)
            return SearchTask([state], kind="trim", parents_rating=leader.score("estimated_return"))
        return None

    def _best_law(self) -> CandidateState | None:
        laws = [outcome for outcome in self.outcomes if outcome.laws]
        return max(laws, key=lambda outcome: outcome.score("estimated_return"), default=None)

    def _learner_task(self, closing: bool) -> SearchTask | None:
        if not self._problem.rates and self._job.tune.objective == "estimated_return":
            return None  # Nothing could tell one learner from another.
        if self._on_trial and self.halving.has_opened:
            assert isinstance(self._problem, Problem)
            if not (law := self._best_law()) or is_out_of_reach(law, self.outcomes, self._problem):
                return None
        timed = not self._job.tune.candidates and self._job.tune.objective == "estimated_return"
        if timed and not self._is_large and self.halving.has_refined and self._idle_tasks >= PATIENCE:
            return None
        return self.halving.next_task(closing)
