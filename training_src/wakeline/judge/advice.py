"""Checks the advice from a loop's health as any other tuning is checked: by taking its first step in the model."""

from collections.abc import Sequence
from dataclasses import replace

from wakeline.control.advice import BUMP_TEST
from wakeline.control.laws import Law, PidLaw
from wakeline.judge import gate
from wakeline.judge.causes import no_basis
from wakeline.judge.evidence import Evidence
from wakeline.judge.verdict import judge
from wakeline.policies.law_driver import LawDriver
from wakeline.policies.laws.logged import copied_laws
from wakeline_core.errors import rounded
from wakeline_core.result import Health

LONG_INTEGRAL = 200  # Rows: the integral time that is tried where the advice is to add one.


def checked_advice(evidence: Evidence, healths: Sequence[Health]) -> list[Health]:
    """Advice that loses in the model is withdrawn. With no model to ask, it is marked as a trial."""
    return [_checked(evidence, health) if health.step else health for health in healths]


def _checked(evidence: Evidence, health: Health) -> Health:
    log = evidence.log_sample
    laws = copied_laws(replace(log, dataset=replace(log.dataset, memory="auto")))
    if not laws or no_basis(evidence):
        if health.fault == "sluggish" and "gain" in health.step:  # A valve with play looks just the same.
            return health.model_copy(
                update={"advice": f"Errors linger, and no model shows why. {BUMP_TEST}", "step": {}}
            )
        trial = "No model could check this, so try it under supervision, and go back if the error grows."
        return health.model_copy(update={"advice": f"{health.advice} {trial}"})
    action = log.dataset.action_names.index(health.action)
    stepped = [_stepped(law, **health.step) if law.action == action else law for law in laws]
    verdict = judge(evidence, LawDriver.of(log.dataset, stepped))[0]
    figures = next((own for own in verdict.figures if own.action == health.action), None)
    # A ringing loop may still have little margin after one step towards more.
    is_barred = verdict.cause in gate.CAUSES and (health.fault != "oscillation" or verdict.cause == "upsets_its_master")
    if is_barred or not (figures and figures.after and figures.after.mean_error < figures.before.mean_error):
        advice = f"The log's model does not bear out the usual cure, so the direction is not known. {BUMP_TEST}"
        return health.model_copy(update={"advice": advice, "step": {}})
    errors = f"from {rounded(figures.before.mean_error)} to {rounded(figures.after.mean_error)}"
    return health.model_copy(
        update={"advice": f"{health.advice} In the model, one such step takes the error {errors}."}
    )


def _stepped(law: Law, gain: float = 1, integral_time: float = 1, derivative_time: float = 1) -> Law:
    assert isinstance(law, PidLaw)
    return replace(
        law,
        proportional=gain * law.proportional,
        integral=gain * law.integral / integral_time or (integral_time < 1) * law.proportional / LONG_INTEGRAL,
        derivative=gain * law.derivative * derivative_time,
    )
