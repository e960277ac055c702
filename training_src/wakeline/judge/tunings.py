"""Gives settings to type in: each in the controller's own form, with its margins and a verdict of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wakeline.control.forms import faceplate_of, faceplate_text, settings_of
from wakeline.control.laws import Law, PidLaw
from wakeline.control.pid_recovery import static_terms
from wakeline.judge.causes import knows_the_plant
from wakeline.judge.evidence import Evidence
from wakeline.judge.margins import frequency_response, margins_of, robust_pi
from wakeline.judge.verdict import judge
from wakeline.plant.responses import step_responses
from wakeline.policies.law_driver import LawDriver
from wakeline_core.errors import rounded
from wakeline_core.result import Judgement, Loop, PidSettings, Tuning

PEAKS = {"slow": 1.2, "medium": 1.4, "fast": 1.8}
# Margins alone would allow any gain on a plain lag, and the sensor's noise would wear out the valve.
MOST_GAIN = {"slow": 0.6, "medium": 1.0, "fast": 1.6}  # Times the proposed one, which has weighed that.


def as_the_plant_runs(evidence: Evidence, laws: Sequence[Law]) -> LawDriver:
    """A replay acts in every row, so a lag stands in for a slower scan."""
    slowed = [
        replace(law, measurement_filter=law.measurement_filter + (law.scan - 1) / 2) if isinstance(law, PidLaw) else law
        for law in laws
    ]
    return LawDriver.of(evidence.log.dataset, slowed)


def _plant(responses: np.ndarray, law: Law) -> np.ndarray:
    return frequency_response(np.median(responses[:, :, law.action, law.measurement], axis=1))


def add_tuning(loops: Sequence[Loop], evidence: Evidence, name: Any, laws: Sequence[Law], on: Judgement | None) -> None:
    dataset, is_sound = evidence.log.dataset, knows_the_plant(evidence)
    for loop in loops:
        law = next(law for law in laws if dataset.action_names[law.action] == loop.action)
        if not (isinstance(law, PidLaw) and isinstance(settings := settings_of(law, dataset), PidSettings)):
            continue
        typed = faceplate_of(law, dataset)
        # With no integral, the verdict holds only for this bias.
        beside = "" if settings.bias is None else f", with no integral and a bias of {rounded(settings.bias)}"
        tuning = Tuning(
            name=name,
            settings=settings,
            typed=typed and typed.model_dump(include={"p", "i", "d", "filter", "acting", "form"}),
            text=faceplate_text(typed, dataset) + beside if typed else f"In the ideal form only: {settings.text}",
            margins=margins_of(law, _plant(evidence.responses, law), dataset.control_period or 1) if is_sound else None,
        )
        if on:
            tuning.verdict, tuning.gain = on.verdict, on.gain
            tuning.figures = next((own.after for own in on.figures if own.action == loop.action), None)
        loop.tunings.append(tuning)


def add_three_tunings(
    loops: Sequence[Loop], evidence: Evidence, logged: Sequence[Law], proposed: Sequence[Law]
) -> None:
    """Each keeps its margins in both models of the plant, which may well differ by a fifth in gain."""
    log = evidence.log_sample
    if not knows_the_plant(evidence) or not all(isinstance(law, PidLaw) for law in proposed):
        return
    models = [evidence.responses, *([step_responses(log, evidence.rival.replay)] if evidence.rival else [])]
    for name, peak in PEAKS.items():
        laws = []
        for old, law in zip(logged, proposed, strict=True):
            assert isinstance(old, PidLaw) and isinstance(law, PidLaw)
            if law.proportional:
                plants = np.array([_plant(responses, law) for responses in models])
                most = MOST_GAIN[name] * max(abs(law.proportional), abs(law.integral))
                if not (new := robust_pi(replace(law, scan=old.scan), plants, peak, most)):
                    break
                law = replace(
                    new, bias=law.bias + float(np.mean(static_terms(law, log.state) - static_terms(new, log.state)))
                )
            laws.append(law)
        else:
            add_tuning(loops, evidence, name, laws, judge(evidence, as_the_plant_runs(evidence, laws))[0])
