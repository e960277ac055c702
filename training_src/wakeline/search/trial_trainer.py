"""Gives a tuner's trial what wins a search: its best network refined in the plant model, and the logged law retuned."""

import logging
from pathlib import Path

from wakeline.compute.clock import NEVER
from wakeline.search.halving import SearchTask
from wakeline.search.model_based import refine, tune_laws
from wakeline.search.scheduler import best_learned, is_out_of_reach, is_seldom_beaten
from wakeline.training.candidates import LAW_TIERS, CandidateState, exported
from wakeline.training.conclusion import Conclusion
from wakeline.training.loop import OfflineTrainer
from wakeline.training.problem import Problem
from wakeline_core.files import write_atomically
from wakeline_core.result import LAW_FAR_AHEAD, Finding, Result, candidate_file

logger = logging.getLogger(__name__)


class TrialTrainer(OfflineTrainer):
    def _write(self, conclusion: Conclusion, out: Path) -> Result:
        """The plain network and the refined one both go to the closing job, whose verdict may trust only the first."""
        job, problem, networks = self.inputs.job, self.run.problem, [o for o in conclusion.outcomes if o.weights]
        if not (isinstance(problem, Problem) and problem.rates and job.objective == "estimated_return" and networks):
            return conclusion.write_the_pick(out)
        kept = [max(networks, key=lambda outcome: outcome.score("estimated_return"))]
        if job.tune.refine:
            kept.append(self._refined(conclusion, problem, kept[0]))
        if job.searches_laws and problem.law_space:
            _add_laws(conclusion, problem)
        picked = conclusion.pick(conclusion.outcomes)
        for outcome in kept:
            if outcome.policy and outcome is not picked:
                policy = exported(outcome, self.inputs.log, job.logs)
                write_atomically(out / candidate_file(outcome.candidate.id), policy)
        return conclusion.write_the_pick(out)

    def _refined(self, conclusion: Conclusion, problem: Problem, parent: CandidateState) -> CandidateState:
        logger.info("Refining the best network in the plant model.")
        candidate, rating = conclusion.new(parent.candidate.algorithm), parent.score("estimated_return")
        candidate.settings, candidate.refined_from = parent.candidate.settings, parent.candidate.id
        task = SearchTask([CandidateState(candidate, parent.policy)], kind="refine", parents_rating=rating)
        conclusion.outcomes.append(refine(self.inputs.job.train, problem, task, NEVER))
        return conclusion.outcomes[-1]


def _add_laws(conclusion: Conclusion, problem: Problem) -> None:
    assert problem.law_space
    logger.info("Retuning the logged controller in the plant model.")
    first = conclusion.new("").id
    blank = (conclusion.new(tier).model_copy(update={"id": first + place}) for place, tier in enumerate(LAW_TIERS))
    laws = [law for law in tune_laws(problem, [*map(CandidateState, blank)], NEVER) if law.is_rated]
    conclusion.outcomes += laws
    if not (laws and is_seldom_beaten(problem.law_space.laws)):
        return
    best, learned = max(laws, key=lambda law: law.score("estimated_return")), best_learned(conclusion.outcomes)
    if best.score("estimated_return") > learned and is_out_of_reach(best, conclusion.outcomes, problem):
        message = (
            f"The logged controller, retuned, rates {best.score('estimated_return'):.5g}, and a trial's best network "
            f"{learned:.5g}. No learning rate closes such a gap, so more trials would add nothing."
        )
        conclusion.inputs.log.audit.findings.append(Finding(severity="info", message=message, kind=LAW_FAR_AHEAD))
