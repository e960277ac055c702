"""Runs the quickest search: the logged laws are retuned and judged, and no network is trained."""

from functools import cache
from typing import NamedTuple

from wakeline.compute.clock import NEVER
from wakeline.control.description import loops_of
from wakeline.judge.advice import checked_advice
from wakeline.judge.causes import knows_the_plant, no_basis
from wakeline.judge.evidence import gather_evidence, modeller_for
from wakeline.judge.interval import Assessment
from wakeline.judge.margins import LoopResponses, loop_responses
from wakeline.judge.selection import Standing, level_of, select, standing_of
from wakeline.judge.tunings import add_tuning, add_tunings_for_a_switch
from wakeline.policies.law_driver import LawDriver
from wakeline.report.pages import report_parts
from wakeline.search.retuning import gentler, retune
from wakeline.training.inputs import Inputs
from wakeline.training.judging import Judged, judged_on
from wakeline.training.problem import modelled, training_problem
from wakeline.training.results import result_of
from wakeline_core.errors import Refusal
from wakeline_core.result import Finding, Judgement, Result

_PART_OF_THE_WAY = "The settings go only as far as this log can vouch for. Log under them, and tune again for more."


class Retuned(NamedTuple):
    result: Result
    report_parts: dict[str, object] | None = None  # The rest of the site may yet change the result.
    responses: LoopResponses | None = None  # Of its first loop, where the model knows the plant.


def retune_only(inputs: Inputs) -> Retuned:
    """Where no law was recovered, there is a result with the loop's health, and no verdict."""
    job, log = inputs.job, inputs.log
    if not log.dataset.control.laws:
        warnings = [
            f.message
            for f in log.audit.findings
            if f.kind in ("logged_too_slowly", "no_set_point", "interpolated", "deadband")
        ]
        reason = warnings[0] if warnings else "No law was recovered. State the controller's settings in its job."
        return Retuned(result_of(inputs, Judgement(verdict="cannot_tell", reason=reason), None, b""))
    modeller = modeller_for(log, job.judge.model_updates)
    problem = modelled(training_problem(inputs), modeller)
    if not (law_space := problem.law_space):
        raise Refusal("Its outputs are of different kinds. Run wakeline tune on its job.")
    evidence = gather_evidence(modeller, problem.simulation, problem.identification)
    search = problem.simulation, problem.interface, law_space, law_space.laws, False, problem.resolution, NEVER
    tuned = retune(*search) if problem.rates and not no_basis(evidence) else None
    best = list(tuned or law_space.laws)
    # The last entry stands for leaving the loop as it is, which needs no verdict.
    tunings = [best, *(gentler(law_space.laws, best, log.log_sample.state) if tuned else ())]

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
    result.health = checked_advice(evidence, result.health)
    if pays := bool(tuned and result.verdict == "better"):
        result.loops = loops_of(log.dataset, {law.action: law for law in laws})
        for loop in result.loops:
            loop.proposed_verdict, loop.proposed_gain = result.verdict, gain
    add_tuning(result.loops, evidence, "logged", log.dataset.control.laws, None)
    add_tuning(result.loops if pays else [], evidence, "proposed", laws, judged.judgement)
    add_tunings_for_a_switch(result.loops, evidence)
    first = log.dataset.control.laws[0].action
    responses = loop_responses(
        evidence.plants[first], law_space.laws[first], laws[first], log.dataset.control_period or 1
    )
    return Retuned(
        result,
        report_parts(result, evidence, verdict_on(place)[1]),
        responses if result.verdict == "better" or knows_the_plant(evidence) else None,
    )
