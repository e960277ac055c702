"""Works out where the budget goes: successive halving over learners and settings.

Every candidate gets a short training. The better ones go on to the full one, and the leaders beyond it.
Now and then the leader is also refined in the plant model.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from wakeline.policies.clones import CLONING_RATE
from wakeline.search.plan import Plan
from wakeline.search.space import Space
from wakeline.training.candidates import CandidateState
from wakeline_core.job import Job
from wakeline_core.result import Candidate

STAGES = (0.4, 1.0, 2.5)  # Times `training_iterations`.
PROMOTED_SHARE = 1 / 3  # Successive halving's usual one (Li et al. 2018).
OPENING_ROUNDS = 2  # So that one unlucky setting does not rule a learner out.
FEWEST_CANDIDATES_TO_REFINE = 8  # With fewer, the learners need every place.
# In turns of a large log: a clone's, and then each stage's. A clone has no critics, and needs a third of the time.
CLONE_TURNS, STAGE_TURNS, REFINING_TURNS = 0.4, (1.0, 1.5, 3.0), 1.5
LEAST_LEARNED_SHARE = 0.25  # Critics need more episodes than a clone does.


@dataclass(frozen=True)
class SearchTask:
    outcomes: list[CandidateState]  # Of one algorithm, at one stage.
    stage: int = 0
    iterations: int = 0  # To have trained in all, at its end.
    kind: Literal["train", "refine", "laws", "trim"] = "train"
    seconds: float = math.inf  # The most that it may take.
    runs_to_its_end: bool = False  # Past the deadline too: a clone that was cut short would have to be trained anew.
    parents_rating: float = -math.inf  # For work in the model, which has to beat that;
    pace: float = 1.0  # and the plan's `refining_pace`.

    @property
    def refines(self) -> bool:
        return self.kind == "refine"


class SuccessiveHalving:
    def __init__(self, job: Job, plan: Plan, trial_round: bool = False) -> None:
        """In a `trial_round`, each learner opens with one candidate and half a short training."""
        self._job, self._plan = job, plan
        self.outcomes: list[CandidateState] = []
        self._room = job.tune.candidates or math.inf
        # The stages whose leader is still to be refined. A count has room for one of them.
        self._to_refine = [0, 1, 2] if plan.refines and self._room >= FEWEST_CANDIDATES_TO_REFINE else []
        if job.tune.candidates and self._to_refine:
            self._to_refine, self._room = [0], self._room - 1
        # The job's own algorithm leads, and cloning comes second, so that even a count of two has both.
        order = [name for name in (job.train.algorithm, "bc") if name in job.algorithms]
        self._spaces = {name: Space(job, name) for name in dict.fromkeys([*order, *job.algorithms])}
        self._opening = list(self._spaces) * (1 if plan.is_large else OPENING_ROUNDS)
        self._clones = list(plan.cloned_shares[: max(1, int(min(self._room - len(self._spaces) + 1, 99)))])
        if self._clones:  # They stand for cloning's own candidates.
            self._opening.remove("bc")
            del self._spaces["bc"]
        self._trials = list(self._spaces) * trial_round
        self.iterations = sorted({math.ceil(share * job.train.training_iterations) for share in STAGES})
        self._scores: list[dict[int, float]] = [{} for _ in self.iterations]
        self._started: list[set[int]] = [set() for _ in self.iterations]
        self._later_rounds, self._clone_ids = 0, list[int]()

    @property
    def has_opened(self) -> bool:
        return not self._trials

    @property
    def has_refined(self) -> bool:
        """Says whether every refining is done, or there is none to do, and every learner has had its turns."""
        return not (self._to_refine or self._opening or self._clones)

    def next_task(self, closing: bool = False) -> SearchTask | None:
        """When the time is `closing`, a new candidate could not catch up, so only leaders go on."""
        if self._trials:
            task = self._new(self._trials.pop(0), most=1)
            return task and replace(task, iterations=math.ceil(task.iterations / 2))
        if self._clones and self._room and not (closing and self.outcomes):
            return self._clone(self._clones.pop(0))
        if any(number not in self._scores[0] for number in self._clone_ids[:2]):
            return None  # The others start from the clones.
        if task := self._refinement(closing):
            return task
        if closing:
            return self._promotion(share=PROMOTED_SHARE) or self._promotion(share=1.0)
        while self._opening:
            if task := self._new(algorithm := self._opening.pop(0)):
                # Where refining cannot wait for every learner, a rough clone gives it an early start.
                is_rough = algorithm == "bc" and self._to_refine and self._plan.opening_turns < len(self._spaces)
                return (
                    replace(task, iterations=min(task.iterations, int(self._plan.opening_turns))) if is_rough else task
                )
        return self._promotion(share=PROMOTED_SHARE) or self._exploration()

    def report(self, task: SearchTask, outcomes: list[CandidateState]) -> None:
        for outcome in outcomes:
            candidate, score = outcome.candidate, outcome.score(self._job.tune.objective)
            self.outcomes[candidate.id] = outcome
            if task.refines and self._plan.is_large and candidate.refined_from is not None:
                # On a large log refining is dear: it goes on from its own best while it gains, and else stops.
                gains = score > self.outcomes[candidate.refined_from].score("estimated_return")
                self._to_refine = [0] * (gains and self._room == math.inf)
            if task.kind != "train":
                continue
            self._scores[task.stage][candidate.id] = score
            if task.stage == 0 and candidate.algorithm in self._spaces:
                self._spaces[candidate.algorithm].tell(candidate.id, score)

    def _refinement(self, closing: bool) -> SearchTask | None:
        """Refines the best that is not yet refined: after the plan's opening turns, and then at each later stage."""
        if not self._to_refine or not self._scores[stage := min(self._to_refine[0], len(self._scores) - 1)]:
            return None
        reported = {self.outcomes[number].candidate.algorithm for number in self._scores[0]}
        is_early = (
            self._opening
            if self._plan.is_large
            else len(reported) + 1 <= min(len(self._spaces), self._plan.opening_turns)
        )
        if is_early and not closing:
            return None
        done = {outcome.candidate.refined_from for outcome in self.outcomes}
        fit = [self.outcomes[n] for n in self._scores[stage] if n not in done and self.outcomes[n].weights]
        if self._plan.is_large:
            fit = [o for o in self.outcomes if o.is_rated and o.weights and o.candidate.id not in done]
        if not fit:
            return None
        del self._to_refine[0]
        parent = max(fit, key=lambda outcome: outcome.score("estimated_return"))
        kept = parent.candidate.model_dump(include={"algorithm", "settings", "status"})
        candidate = Candidate(**kept, id=len(self.outcomes), refined_from=parent.candidate.id, updates=0)
        self.outcomes.append(CandidateState(candidate))
        seconds, rating = REFINING_TURNS * self._plan.turn_seconds, parent.score("estimated_return")
        state, pace = CandidateState(candidate, parent.policy), self._plan.refining_pace
        return SearchTask([state], stage, kind="refine", seconds=seconds, parents_rating=rating, pace=pace)

    def _clone(self, share: float) -> SearchTask:
        self._clone_ids.append(len(self.outcomes))
        searched = {"best_share": share, "actor_learning_rate": CLONING_RATE}
        self.outcomes.append(CandidateState.untrained(self._job, len(self.outcomes), "bc", searched))
        self._room -= 1
        task, fewest = self._task(self.outcomes[-1:], 0), self._plan.cloning_updates
        iterations = max(task.iterations, math.ceil(fewest / self._job.train.updates_per_iteration))
        return replace(task, iterations=iterations, runs_to_its_end=True)

    def _from_the_best_clone(self, made: list[CandidateState]) -> list[CandidateState]:
        """Each learns from that clone's episodes, and starts with its actor."""
        clones = [self.outcomes[n] for n in self._scores[0] if self.outcomes[n].candidate.algorithm == "bc"]
        best = max(clones, key=lambda clone: clone.score("estimated_return"), default=None)
        if not (best and best.policy and self._plan.cloned_shares and self._job.train.start_from_clone):
            return made
        share = max(best.candidate.settings.get("best_share", 1), LEAST_LEARNED_SHARE)
        for outcome in made:
            outcome.candidate.started_from = best.candidate.id
            outcome.candidate.settings |= {"best_share": share} if share < 1 else {}
        return [CandidateState(outcome.candidate, best.policy) for outcome in made]

    def _new(self, algorithm: str, most: float = math.inf) -> SearchTask | None:
        space = self._spaces[algorithm]
        made: list[CandidateState] = []
        # A small count is shared out, so that each learner gets some of it.
        waiting = [name for name in {algorithm, *self._opening} if not self._spaces[name].exhausted]
        size = (
            min(self._plan.population, self._room // max(1, len(waiting)) or 1)
            if self._room < math.inf
            else self._plan.population
        )
        while len(made) < min(size, most) and self._room and not space.exhausted:
            made.append(
                CandidateState.untrained(self._job, len(self.outcomes), algorithm, space.ask(len(self.outcomes)))
            )
            self.outcomes.append(made[-1])
            self._room -= 1
        return self._task(self._from_the_best_clone(made), 0) if made else None

    def _exploration(self) -> SearchTask | None:
        """Starts new candidates: every other time for the leading learner, else for the one least tried."""
        open_ = [name for name, space in self._spaces.items() if not space.exhausted]
        if not open_ or not self._room:
            return None
        self._later_rounds += 1
        tried = Counter(outcome.candidate.algorithm for outcome in self.outcomes)
        if self._later_rounds % 2:
            own = [o for o in self.outcomes if o.candidate.algorithm in open_ and o.candidate.refined_from is None]
            if own:
                return self._new(max(own, key=lambda o: o.score(self._job.tune.objective)).candidate.algorithm)
        return self._new(min(open_, key=lambda name: tried[name]))

    def _promotion(self, share: float) -> SearchTask | None:
        for stage in reversed(range(len(self.iterations) - 1)):
            scores = self._scores[stage]
            ranked = sorted((number for number in scores if scores[number] > -math.inf), key=lambda n: -scores[n])
            if share < 1 and len(scores) < len(self._started[stage]) / 2:
                continue
            worthy = set(ranked[: math.ceil(share * len(ranked))])
            if (
                stage == 0 and not self._plan.is_large
            ):  # Learners warm up at their own speeds, so each one's best goes on.
                worthy |= set({self.outcomes[n].candidate.algorithm: n for n in reversed(ranked)}.values())
            due = [self.outcomes[n] for n in ranked if n in worthy and n not in self._started[stage + 1]]
            # One that the clock cut short is out of step with the others. An opening clone may be past the next stage.
            updates, more = (own * self._job.train.updates_per_iteration for own in self.iterations[stage : stage + 2])
            due = [o for o in due if o.candidate.updates < more]
            due = [o for o in due if o.candidate.updates == updates or self._plan.turn_seconds < math.inf]
            if due:
                alike = [outcome for outcome in due if _in_step(outcome.candidate) == _in_step(due[0].candidate)]
                return self._task(alike[: self._plan.population], stage + 1)
        return None

    def _task(self, outcomes: list[CandidateState], stage: int) -> SearchTask:
        self._started[stage].update(outcome.candidate.id for outcome in outcomes)
        turns = STAGE_TURNS[stage] * (CLONE_TURNS if outcomes[0].candidate.algorithm == "bc" else 1)
        return SearchTask(outcomes, stage, self.iterations[stage], seconds=turns * self._plan.turn_seconds)


def _in_step(candidate: Candidate) -> tuple[object, ...]:
    """Returns what the members of a population must share."""
    return candidate.algorithm, candidate.updates, candidate.settings.get("best_share"), candidate.started_from
