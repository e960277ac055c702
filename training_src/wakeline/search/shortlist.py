"""Holds the few candidates that `tune` may export, fixed before any held-out row is seen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from wakeline.compute.device import CPU, on_device
from wakeline.control.laws import Law, PidLaw
from wakeline.exporting.candidate import Network
from wakeline.judge.causes import no_basis
from wakeline.plant.backtest import LAW_TOLERANCES
from wakeline.policies.clones import CLONING_RATE, cloned
from wakeline.policies.laws.logged import is_faithful
from wakeline.search.retuning import gentler
from wakeline.training.candidates import EXTENDED_LAW, LOGGED_LAW, RETUNED_LAW, CandidateState
from wakeline.training.conclusion import Conclusion

BACKED_OFF = (0.05, 0.15, 0.4)  # Of the way from a set point near a limit back to the logged one.
FILTERED_SHARE = 0.25  # Of the transitions. The best quarter is usually one policy's.


@dataclass
class Entry:
    """Holds a candidate that is made only if `select` comes to it."""

    make: Callable[[], CandidateState]
    trained_in_a_model: bool = False
    is_a_tuning: bool = False  # Its settings can be typed into the logged controller.

    @classmethod
    def of(cls, outcome: CandidateState) -> "Entry":
        candidate = outcome.candidate
        return cls(lambda: outcome, candidate.refined_from is not None, candidate.algorithm == RETUNED_LAW)

    @cached_property
    def outcome(self) -> CandidateState:
        return self.make()


def shortlist(conclusion: Conclusion, with_tunings: bool) -> list[Entry]:
    """Returns the favourite; the best that no model trained; the retuned law, and milder forms of it; and the
    fallback.
    """
    problem, outcomes = conclusion.problem, conclusion.outcomes
    copy = _best_copy(conclusion)
    ranked = []
    if problem.rates or conclusion.inputs.job.tune.objective != "estimated_return":
        plain = [outcome for outcome in outcomes if outcome.candidate.refined_from is None and outcome.policy]
        ranked = [conclusion.pick(outcomes), *[conclusion.pick(plain) for _ in plain[:1]]]
    retuned = of_kind(outcomes, RETUNED_LAW)
    ranked += [retuned] if retuned else []
    distinct = {outcome.candidate.id: outcome for outcome in ranked}
    entries = [Entry.of(outcome) for outcome in distinct.values() if outcome is not copy or outcome is ranked[0]]
    if retuned and retuned.laws and with_tunings:
        milder = list(_milder(conclusion, retuned.laws))
        if resting := _resting_laws(conclusion):  # What these gain does not hang on a bold tuning.
            mixed = ([resting.get(law.action, law) for law in laws] for laws in (retuned.laws, *milder))
            place = max(1, len(entries) - 1)
            entries[place:place] = [Entry(partial(_entered, conclusion, EXTENDED_LAW, laws)) for laws in mixed]
        entries += [Entry(partial(_entered, conclusion, RETUNED_LAW, laws), is_a_tuning=True) for laws in milder]
    if ranked and len(entries) == 1 and ranked[0] is copy:
        return entries
    return [*entries, Entry.of(copy) if copy else Entry(partial(_new_copy, conclusion))]


def of_kind(outcomes: Sequence[CandidateState], algorithm: str) -> CandidateState | None:
    return next((o for o in outcomes if o.candidate.algorithm == algorithm and o.is_rated), None)


def _milder(conclusion: Conclusion, laws: Sequence[Law]) -> Iterator[Sequence[Law]]:
    """Yields the laws with a set point that was moved towards a limit taken part of the way back. Else with lower
    gains.
    """
    law_space = conclusion.problem.law_space
    assert law_space
    if conclusion.problem.simulation.constraints and any(law.set_point is None for law in laws):
        usual = law_space.set_points[1].tolist()
        for share in BACKED_OFF:
            yield [replace(law, target=law.target + share * (usual[law.action] - law.target)) for law in laws]
    else:
        yield from gentler(law_space.laws, laws, conclusion.evidence.log_sample.state)


def _resting_laws(conclusion: Conclusion) -> dict[int, Law]:
    """Returns the extended law's best values, for each category, of the actions that are in no loop."""
    extended = of_kind(conclusion.outcomes, EXTENDED_LAW)
    in_loops = {law.action for law in conclusion.inputs.log.dataset.control.laws}
    return {law.action: law for law in (extended and extended.laws) or () if law.action not in in_loops}


def _entered(conclusion: Conclusion, algorithm: str, laws: Sequence[Law]) -> CandidateState:
    conclusion.outcomes.append(outcome := conclusion.problem.with_laws(conclusion.new(algorithm), laws))
    return outcome


def _has_the_laws(conclusion: Conclusion) -> bool:
    """Says whether they are a copy of the logged controller: they are all known, and hold the plant in a
    trusted model.
    """
    law_space, simulation = conclusion.problem.law_space, conclusion.problem.simulation
    logged, backtest = of_kind(conclusion.outcomes, LOGGED_LAW), simulation.backtest
    shortfall = simulation.logged_return - logged.score("estimated_return") if logged else 0
    # A clone would do no better where the job denies the policy an integral's memory, or the limits are to blame.
    integrates = any(isinstance(law, PidLaw) and law.integral for law in conclusion.inputs.log.dataset.control.laws)
    if backtest and not (integrates or simulation.constraints) and shortfall > LAW_TOLERANCES * backtest.tolerance:
        return False
    return bool(
        law_space
        and is_faithful(conclusion.evidence.log_sample, law_space.laws)
        and not conclusion.inputs.job.has_masks
    )


def _best_copy(conclusion: Conclusion) -> CandidateState | None:
    """Returns the logged law, or else the best of the search's clones that were trained to their end."""
    if _has_the_laws(conclusion):
        return of_kind(conclusion.outcomes, LOGGED_LAW)
    if conclusion.problem.config.schedule != "cosine" or conclusion.problem.start:  # It may have kept its start.
        return None
    clones = [o for o in conclusion.outcomes if o.candidate.algorithm == "bc" and o.candidate.refined_from is None]
    clones = [
        clone for clone in clones if clone.weights and clone.candidate.settings["actor_learning_rate"] == CLONING_RATE
    ]
    clones = [clone for clone in clones if (clone.candidate.kept_at_update or 0) >= conclusion.problem.cloning_updates]
    if no_basis(conclusion.evidence):  # Their ratings then say nothing.
        share = _share_to_clone(conclusion)
        clones = [clone for clone in clones if clone.candidate.settings.get("best_share", 1) == share]
    return max(clones, key=lambda clone: clone.score("estimated_return"), default=None)


def _share_to_clone(conclusion: Conclusion) -> float:
    """A clone of several policies acts as none of them, so the best episodes are cloned where there were several."""
    backtest = conclusion.problem.simulation.backtest
    return FILTERED_SHARE if backtest and len(backtest.groups) > 1 else 1.0


def _new_copy(conclusion: Conclusion) -> CandidateState:
    """Returns the logged law if that was recovered, and else a clone whose training owes nothing to the search's
    settings.
    """
    log, problem = conclusion.inputs.log, conclusion.problem
    if _has_the_laws(conclusion) and problem.law_space:
        return _entered(conclusion, LOGGED_LAW, problem.law_space.laws)
    today, share = log.dataset.control.today, _share_to_clone(conclusion)
    rows = today & ~log.held_out if np.mean(log.held_out[today]) < 0.7 else today
    rows = rows & (log.rank < share) if (rows & (log.rank < share)).any() and today.all() else rows
    weights = cloned(on_device(problem.config, CPU), log.transitions.take(rows), problem.cloning_updates)
    candidate = conclusion.new("bc")
    candidate.settings, candidate.updates = {"actor_learning_rate": CLONING_RATE}, problem.cloning_updates
    if share < 1:
        candidate.settings["best_share"] = share
    clone = problem.rated(CandidateState(candidate, Network(weights)), problem.controller(weights.actor))
    conclusion.outcomes.append(clone)
    # A clone of a PI can be unstable. The law then does less harm, though it lets the other actions rest.
    rivals = filter(None, [clone, of_kind(conclusion.outcomes, LOGGED_LAW)])
    return max(rivals, key=lambda outcome: outcome.score("estimated_return"))
