"""One policy against another, in the verdict's model, on the same scenarios and the same noise."""

from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import (
    SHARED_ERROR_SHARE,
    SPREAD_FACTOR,
    Actor,
    Assessment,
    assess,
    gain_within,
)
from wakeline.judge.statistics import t_quantile
from wakeline.judge.verdict import MOST_OUTSIDE_SHARE, no_basis
from wakeline_core.result import Judgement


def compare_policies(evidence: Evidence, challenger: Assessment, incumbent: Actor) -> Judgement:
    """The gain is the challenger's over the incumbent. What the model gets wrong for both alike drops out."""
    held = assess(evidence, incumbent)
    if cause := no_basis(evidence, challenger) or no_basis(evidence, held):
        return Judgement(verdict="cannot_tell", cause=cause.name, reason=cause.reason, next_step=cause.next_step)
    difference = challenger.returns - held.returns
    estimate, count = float(difference.mean()), difference.shape[1]
    at_stake = abs(estimate) + evidence.simulation.scenarios.every_logged_return.std()
    doubts = {
        "sampling": t_quantile(max(1, count - 2)) * difference.mean(0).std() / max(1, count - 1) ** 0.5,
        "model_spread": SPREAD_FACTOR * difference.mean(1).std(ddof=1),
        "models_disagree": abs(challenger.in_rival_model - held.in_rival_model - estimate),
        "multi_step_error": abs(challenger.forecast_error - held.forecast_error),
        "outside_the_data": max(challenger.unknown_share, held.unknown_share) * at_stake,
        "shared_error": SHARED_ERROR_SHARE * abs(estimate),
    }
    gain = gain_within(estimate, doubts)
    told = {"gain": gain, "doubts": {name: float(value) for name, value in doubts.items()}}
    judged = "On episodes that neither trained on, the new policy"
    if gain.low > 0 and challenger.unknown_share <= MOST_OUTSIDE_SHARE:
        return Judgement(verdict="better", reason=f"{judged} earns more.", **told)
    if gain.high < 0:
        return Judgement(verdict="worse", reason=f"{judged} earns less.", **told)
    return Judgement(
        verdict="cannot_tell", cause="too_close", reason=f"{judged} cannot be told from the other.", **told
    )
