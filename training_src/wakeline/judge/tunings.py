"""Gives settings to type in: each in the controller's own form, with its margins and a verdict of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wakeline.control.forms import faceplate_of, faceplate_text, settings_of
from wakeline.control.laws import Law, OnOffLaw, PidLaw
from wakeline.control.pid_recovery import static_terms
from wakeline.judge import gate
from wakeline.judge.causes import knows_the_plant
from wakeline.judge.evidence import Evidence
from wakeline.judge.margins import margins_of, plants_of, robust_pi
from wakeline.judge.selection import excess_share
from wakeline.judge.verdict import judge
from wakeline.plant.responses import step_responses
from wakeline.policies.law_driver import LawDriver
from wakeline_core.errors import quoted, rounded
from wakeline_core.result import Judgement, Loop, PidSettings, Tuning

PEAKS = {"slow": 1.2, "medium": 1.4, "fast": 1.8}
# Margins alone would allow any gain on a plain lag, and the sensor's noise would wear out the valve.
MOST_GAIN = {"slow": 0.6, "medium": 1.0, "fast": 1.6}  # Times the proposed one, which has weighed that.


def is_worth_typing(verdict: Judgement) -> bool:
    """Settings that are printed will be typed in, so they must have passed the gate and stand to win."""
    gains = verdict.gain and verdict.gain.estimate > 0 and verdict.gain.low + verdict.gain.high > 0
    passes = verdict.cause not in (
        *gate.CAUSES,
        "too_close",
        "model_predicts_badly",
        "policy_leaves_the_data",
    ) and not excess_share(verdict)
    return bool(gains or verdict.cause == "keeps_a_limit_at_a_cost") and passes


def add_tuning(loops: Sequence[Loop], evidence: Evidence, name: Any, laws: Sequence[Law], on: Judgement | None) -> None:
    dataset, is_sound = evidence.log.dataset, knows_the_plant(evidence) or bool(on and on.verdict == "better")
    for loop in loops:
        law = next(law for law in laws if dataset.action_names[law.action] == loop.action)
        if not (isinstance(law, PidLaw) and isinstance(settings := settings_of(law, dataset), PidSettings)):
            continue
        typed = faceplate_of(law, dataset)
        tuning = Tuning(
            name=name,
            settings=settings,
            typed=typed and typed.model_dump(include={"p", "i", "d", "filter", "acting", "form"}),
            text=faceplate_text(typed, dataset) + _beside(settings)
            if typed
            else f"In the ideal form only: {settings.text}",
            margins=margins_of(law, evidence.plants[law.action], dataset.control_period or 1) if is_sound else None,
        )
        if on:
            tuning.verdict, tuning.gain = on.verdict, on.gain
            tuning.figures = next((own.after for own in on.figures if own.action == loop.action), None)
        loop.tunings.append(tuning)


def _beside(settings: PidSettings) -> str:
    """Returns all else that the verdict holds for, and that must therefore be typed in too."""
    terms = [f"no integral and a bias of {rounded(settings.bias)}"] if settings.bias is not None else []
    terms += [f"feed-forward of {rounded(gain)} from {quoted(name)}" for name, gain in settings.feed_forward.items()]
    others = {
        "a set-point weight of": settings.set_point_weight if abs(settings.set_point_weight - 1) > 0.02 else None,
        "a measurement filter of": settings.measurement_filter,
        "the set point at least": settings.lowest_set_point,
        "the set point at most": settings.highest_set_point,
    }
    terms += [f"{name} {rounded(value, 4)}" for name, value in others.items() if value is not None]
    terms += ["the derivative on the measurement"] * bool(settings.derivative_time and settings.derivative_weight < 0.5)
    return f", with {', '.join(terms)}" if terms else ""


def add_three_tunings(loops: Sequence[Loop], evidence: Evidence, proposed: Sequence[Law], level: float) -> None:
    """Each keeps its margins in both models of the plant, which may well differ by a fifth in gain."""
    log = evidence.log_sample
    if not knows_the_plant(evidence) or not all(isinstance(law, PidLaw) for law in proposed):
        return
    rival = evidence.rival and evidence.rival.replay
    models = [evidence.plants, *([plants_of(log, rival, step_responses(log, rival))] if rival else [])]
    for name, peak in PEAKS.items():
        laws = []
        for law in proposed:
            assert isinstance(law, PidLaw)
            if law.proportional:
                plants = np.array([model[law.action] for model in models])
                most = MOST_GAIN[name] * max(abs(law.proportional), abs(law.integral))
                if not (new := robust_pi(law, plants, peak, most)):
                    break
                law = replace(
                    new, bias=law.bias + float(np.mean(static_terms(law, log.state) - static_terms(new, log.state)))
                )
            laws.append(law)
        else:
            verdict = judge(evidence, LawDriver.of(log.dataset, laws), level)[0]
            if verdict.cause not in gate.CAUSES:
                add_tuning(loops, evidence, name, laws, verdict)


def add_tunings_for_a_switch(loops: Sequence[Loop], evidence: Evidence) -> None:
    """Gives each on/off loop three PI tunings, for an output that is the share of the time spent on.

    The switching has shown the plant, so they have margins. They have no verdict, since the ripple and the wear depend
    on a cycle time that is yet to be chosen.
    """
    log = evidence.log_sample
    for switch in log.dataset.control.laws if knows_the_plant(evidence) else ():
        if not isinstance(switch, OnOffLaw):
            continue
        own = [loop for loop in loops if loop.action == log.dataset.action_names[switch.action]]
        # A narrower proportional band than the error that the switch leaves would only switch again.
        gain = (switch.raising - switch.lowering) / max(switch.error(log.state).std(), 1e-9)
        wiring = {name: getattr(switch, name) for name in ("action", "measurement", "set_point", "target")}
        law, plant = PidLaw(**wiring, proportional=gain), evidence.plants[switch.action]
        for name, peak in PEAKS.items():
            if (new := robust_pi(law, plant[None], peak, MOST_GAIN[name] * abs(gain))) and not gate.law_without_room(
                evidence, law, new
            ):
                add_tuning(own, evidence, name, [new], None)
                own[0].tunings[-1].text += ", for a modulating or time-proportioning output"
