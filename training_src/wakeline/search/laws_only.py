"""Runs the quickest search: the logged laws are retuned and judged, and no network is trained."""

from functools import cache

from wakeline.compute.clock import NEVER
from wakeline.control.description import in_every_row, loops_of
from wakeline.judge.evidence import gather_evidence, modeller_for
from wakeline.judge.interval import Assessment
from wakeline.judge.selection import Standing, level_of, select, standing_of
from wakeline.judge.tunings import add_tuning
from wakeline.policies.law_driver import LawDriver
from wakeline.search.retuning import gentler, retune
from wakeline.training.inputs import Inputs
from wakeline.training.judging import Judged, judged_on
from wakeline.training.problem import modelled, training_problem
from wakeline.training.results import result_of
from wakeline_core.errors import Refusal
from wakeline_core.result import Finding, Judgement, Result

_PART_OF_THE_WAY = "The settings go only as far as this log can vouch for. Log under them, and tune again for more."


def retune_only(inputs: Inputs) -> tuple[Result, str]:
    """Returns the result, and its report. Where no law was recovered, there is a result with the loop's health, and no
    verdict.
    """
    job, log = inputs.job, inputs.log
    if not log.dataset.control.laws:
        warnings = [f.message for f in log.audit.findings if f.kind in ("logged_too_slowly", "no_set_point")]
        reason = warnings[0] if warnings else "No law was recovered. State the controller's settings in its job."
        return result_of(inputs, Judgement(verdict="cannot_tell", reason=reason), None, b""), ""
    modeller = modeller_for(log, job.judge.model_updates)
    problem = modelled(training_problem(inputs), modeller)
    if not (law_space := problem.law_space):
        raise Refusal("Its outputs are of different kinds. Run wakeline tune on its job.")
    search = problem.simulation, problem.interface, law_space, law_space.laws, False, problem.resolution, NEVER
    tuned = retune(*search) if problem.rates else None
    best = [in_every_row(law) for law in tuned or law_space.laws]
    # The last entry stands for leaving the loop as it is, which needs no verdict.
    tunings = [best, *(gentler(law_space.laws, best, log.log_sample.state) if tuned else ())]
    evidence = gather_evidence(modeller, problem.simulation, problem.identification)

    @cache
    def verdict_on(place: int) -> tuple[Judged, Assessment]:
        driver, level = LawDriver.of(log.dataset, tunings[place]), level_of(place, len(tunings))
        return judged_on(evidence, driver, repr(tunings[place]).encode(), level)

    def standing(place: int) -> Standing:
        if place == len(tunings):
            return Standing("cannot_tell", has_basis=True, risk_adjusted_gain=0.0)
        return standing_of(evidence, verdict_on(place)[0].judgement, verdict_on(place)[1])

    chosen = select([False] * (len(tunings) + 1), standing)
    place = chosen % len(tunings)
    laws, judged = tunings[place], verdict_on(place)[0]
    if place:
        log.audit.findings.append(Finding(severity="info", message=_PART_OF_THE_WAY, kind="gentler_tuning"))
    result, gain = result_of(inputs, judged.judgement, evidence, judged.policy), judged.judgement.gain
    if pays := bool(tuned and chosen < len(tunings) and gain and gain.low + gain.high > 0):
        result.loops = loops_of(log.dataset, {law.action: law for law in laws})
        for loop in result.loops:
            loop.proposed_verdict, loop.proposed_gain = result.verdict, gain
    add_tuning(result.loops, evidence, "logged", log.dataset.control.laws, None)
    add_tuning(result.loops if pays else [], evidence, "proposed", laws, judged.judgement)
    return result, judged.report(result)
