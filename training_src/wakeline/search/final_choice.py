"""Ends a search: the shortlist is judged, one entry is exported, and settings are proposed."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from wakeline.compute.clock import NEVER, Deadline
from wakeline.compute.processes import can_fork, in_the_background, prepared
from wakeline.control.description import loops_of
from wakeline.control.laws import PidLaw
from wakeline.judge import gate
from wakeline.judge.selection import Standing, level_of, select, standing_of
from wakeline.judge.tunings import PEAKS, add_three_tunings, add_tuning, add_tunings_for_a_switch, is_worth_typing
from wakeline.judge.verdict import judge
from wakeline.policies.law_driver import LawDriver
from wakeline.policies.laws.logged import is_faithful, runs_as_a_policy
from wakeline.search.shortlist import shortlist
from wakeline.training.candidates import LOGGED_LAW, RETUNED_LAW, CandidateState
from wakeline.training.conclusion import Conclusion, JudgedCandidate
from wakeline.training.judging import report_on
from wakeline_core.result import Judgement, Loop, Result

COPIED_SHARE = 0.95  # Of the held-out actions' variance, that a clone must explain to be called a copy.
COMPARED_ROWS = 20_000  # A sample gives the explained share to a percent.
_FITS_CAUSES = ("policy_leaves_the_data", "failed_backtest")  # Haste in a fit can give these.

Tuning = tuple[CandidateState, Judgement]


def export_by_verdict(conclusion: Conclusion, out: Path, out_of_time: str = "", until: Deadline = NEVER) -> Result:
    """`out_of_time` says how the search ran out of it, if it did. Further tunings are begun only `until` then."""

    def prepare() -> None:
        from wakeline.report.pages import prepare_report  # Matplotlib is slow to import.

        prepare_report(conclusion.evidence)

    with prepared(prepare, lambda given: report_on(conclusion.evidence, *given)) as draw:
        chosen, result, favourite = _chosen(conclusion, out_of_time, until)
        chosen.verdict = replace(chosen.verdict, report=lambda result: draw((chosen.assessment, result)))
        return conclusion.write(out, chosen, result, favourite if chosen.outcome is not favourite.outcome else None)


def _chosen(
    conclusion: Conclusion, out_of_time: str, until: Deadline
) -> tuple[JudgedCandidate, Result, JudgedCandidate]:
    """Returns what is exported, its result, and the search's own pick."""
    entries = shortlist(conclusion, with_tunings=not until.has_passed)

    # The three tunings, and the proposal as the plant's controller runs it, are further looks at the same rows.
    looks = len(entries) + (len(PEAKS) + 1) * any(entry.is_a_tuning for entry in entries)

    @cache
    def judged(place: int) -> JudgedCandidate:
        return conclusion.judge(entries[place].outcome, level_of(place, looks))

    def standing(place: int) -> Standing:
        return standing_of(conclusion.evidence, judged(place).judgement, judged(place).assessment)

    def proposed(exported: Tuning | None = None) -> list[Loop]:
        """The settings are the export's own, or else the boldest that the log vouches for, or else the best."""
        places, loops = [place for place, entry in enumerate(entries) if entry.is_a_tuning], conclusion.loops()

        @cache
        def tuning(place: int) -> Tuning:
            outcome = entries[place].outcome
            return outcome, conclusion.verdict_on_settings(outcome, level_of(place, looks))

        proven = exported or next(filter(_is_better, (tuning(place) for place in places if not until.has_passed)), None)
        if retuned := proven or (tuning(places[0]) if places else None):
            _propose(conclusion, retuned, level_of(1, looks), loops, until)
        add_tunings_for_a_switch(loops, conclusion.evidence)
        return loops

    with in_the_background(proposed) if looks > len(entries) and can_fork() else nullcontext(proposed) as loops:
        chosen, favourite = judged(select([entry.trained_in_a_model for entry in entries], cache(standing))), judged(0)
        if out_of_time:
            _note_out_of_time(chosen.judgement, out_of_time)
        chosen.judgement.reason += _as_a_copy(conclusion, chosen)
        is_exported = chosen.outcome.candidate.algorithm == RETUNED_LAW
        result = conclusion.result(chosen, proposed((chosen.outcome, chosen.judgement)) if is_exported else loops())
    return chosen, result, favourite


def _is_better(tuning: Tuning) -> bool:
    return tuning[1].verdict == "better"


def _note_out_of_time(judgement: Judgement, how: str) -> None:
    if judgement.verdict == "better":
        return
    undecided = judgement.verdict == "cannot_tell" and (judgement.gain or judgement.cause in _FITS_CAUSES)
    if undecided and "limit" not in str(judgement.cause) and judgement.cause not in gate.CAUSES:
        judgement.cause, judgement.reason = "out_of_time", "The search ran out of time before it could find a gain."
    judgement.next_step = f"{how} If that does not help: {judgement.next_step}"


def _as_a_copy(conclusion: Conclusion, chosen: JudgedCandidate) -> str:
    """Returns what to say of an export that only imitates. A clone is a copy where it gives the actions that it never
    saw.
    """
    candidate, weights, log = chosen.outcome.candidate, chosen.outcome.weights, conclusion.inputs.log
    if candidate.algorithm == LOGGED_LAW and not is_faithful(log.log_sample, chosen.outcome.laws or ()):
        return " The exported policy has the recovered laws, and its other actions rest at their usual values."
    if candidate.algorithm == LOGGED_LAW:
        near = "" if conclusion.inputs.job.has_memory else ", as near as this job's history allows"
        return f" The exported policy is a copy of the logged controller{near}."
    if not (weights and candidate.algorithm == "bc" and candidate.refined_from is None):
        return ""
    rows = log.held_out & log.dataset.control.today
    batch = log.transitions.take(rows if rows.any() else log.dataset.control.today).some(COMPARED_ROWS)
    with torch.no_grad():
        missed = (weights.architecture.act(weights.actor, batch.state)[0] - batch.action).square()
    explained = 1 - float(missed.mean() / (batch.action.var(0, correction=0).mean() + 1e-12))
    if explained >= COPIED_SHARE:
        return " The exported policy is a copy of the logged controller, as far as its held-out actions show."
    whose = "the log's best episodes" if "best_share" in candidate.settings else "the log"
    proof = "" if chosen.judgement.verdict == "better" else ", so it is not shown to earn what the log did"
    return (
        f" The exported policy is a clone of {whose}, and no copy: it explains {np.clip(explained, 0, 1):.0%} of how "
        f"the held-out actions vary{proof}."
    )


def _propose(conclusion: Conclusion, retuned: Tuning, level: float, loops: Sequence[Loop], until: Deadline) -> None:
    inputs, evidence, laws, verdict = conclusion.inputs, conclusion.evidence, retuned[0].laws, retuned[1]
    assert laws
    if not (runs_as_a_policy(laws) and inputs.job.has_memory) and isinstance(laws[0], PidLaw):
        verdict = judge(evidence, LawDriver.of(inputs.log.dataset, laws), level)[0]
    if is_worth_typing(verdict):
        proposals = loops_of(inputs.log.dataset, {law.action: law for law in laws})
        for loop, proposal in zip(loops, proposals, strict=True):
            loop.proposed = proposal.proposed
            loop.proposed_verdict, loop.proposed_gain = verdict.verdict, verdict.gain
        add_tuning(loops, evidence, "proposed", laws, verdict)
    if verdict.gain and inputs.job.has_memory and not until.has_passed:
        add_three_tunings(loops, evidence, laws, level)
