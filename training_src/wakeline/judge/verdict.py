"""From the evidence to `better`, `worse` or `cannot_tell`, with the cause and what to do next."""

import functools
from typing import NamedTuple

import numpy as np

from wakeline.judge.evidence import Evidence
from wakeline.judge.importance import importance_sampling
from wakeline.judge.interval import Assessment, assess
from wakeline.logs.dataset import Dataset
from wakeline.logs.episodes.splitting import ENOUGH_EPISODES, SEGMENT_STEPS
from wakeline.plant.scenarios import MOST_STEPS_WITH_ENDS
from wakeline_core.errors import listed
from wakeline_core.policy import Actor
from wakeline_core.result import Gain, Judgement

LEAST_VARIATION = {False: 0.04, True: 0.07}  # By whether the actions are discrete.
LEAST_EFFECT_Z = 4.0
LEAST_REWARD_SKILL = 0.02
MOST_HIDDEN_SHARE = 0.5  # Of the action's own effect.
LEAST_HIDDEN_VARIANCE, MOST_HIDDEN_VARIANCE = 0.02, 0.1
LONE_OPINION_HALF_WIDTHS = 2.2
LEAST_CONFOUNDING_DRIFT, LEAST_CONFOUNDING_REACTION = 0.004, 0.008
MOST_OUTSIDE_SHARE = 0.5
FEWEST_UNSEEN_EPISODES = 5
LEAST_TYPICAL_DEPARTURE = 0.02


class Cause(NamedTuple):
    name: str
    reason: str
    next_step: str


def judge(evidence: Evidence, actor: Actor) -> tuple[Judgement, Assessment]:
    assessment = assess(evidence, actor)
    second = _second_opinion(evidence, actor)
    cause = no_basis(evidence, assessment)
    gain = None if cause else assessment.gain
    if second and cause and cause.name in ("actions_change_nothing", "model_predicts_badly"):
        # Alone against the model's checks, it must be far beyond chance to decide anything.
        decisive = abs(second.estimate) > LONE_OPINION_HALF_WIDTHS * (second.high - second.estimate)
        cause, gain = None if decisive else cause, second
    elif second and gain and (second.high < gain.low or gain.high < second.low):
        gain = Gain(estimate=gain.estimate, low=min(gain.low, second.low), high=max(gain.high, second.high))
    strays = assessment.unknown_share > MOST_OUTSIDE_SHARE
    if strays and gain and gain.low > 0:
        gain = None  # What lies out there is unknown, so no lower end can be vouched for.

    judgement = functools.partial(
        Judgement,
        gain=gain,
        second_opinion=second,
        outside_share=assessment.outside_share,
        doubts=assessment.doubts if gain == assessment.gain else {},
    )
    if gain and not cause and gain.high < 0:
        reason = "Judged on held-out episodes, the policy earns less than the logged controller."
        next_step = "Keep the logged controller. Tune for longer, or on a log with more varied actions."
        return judgement(verdict="worse", reason=reason, next_step=next_step), assessment
    if gain and not cause and gain.low > 0:
        reason = "Judged on held-out episodes, the policy earns more than the logged controller."
        next_step = "Try it on the plant under supervision, with the usual interlocks on, and log the trial."
        return judgement(verdict="better", reason=reason, next_step=next_step), assessment
    name, reason, next_step = cause or _why_undecided(evidence.log.dataset, assessment, strays)
    return judgement(verdict="cannot_tell", cause=name, reason=reason, next_step=next_step), assessment


def can_rank(evidence: Evidence) -> bool:
    """False where a model cannot have learned what the actions do, so that its favourite is likely to be harmful."""
    diagnostics = evidence.diagnostics
    fixed = bool((diagnostics.variation < LEAST_VARIATION[evidence.behaviour.discrete]).all())
    delayed = diagnostics.delayed_effect > max(
        diagnostics.action_effect, diagnostics.hidden_drift, MOST_HIDDEN_VARIANCE
    )
    return not (delayed or (fixed and diagnostics.typical_departure < LEAST_TYPICAL_DEPARTURE))


def _second_opinion(evidence: Evidence, actor: Actor) -> Gain | None:
    log, dataset = evidence.log, evidence.log.dataset
    data = dataset.transitions.take(log.held_out)
    whole_episodes = not np.isin(data.episode, dataset.transitions.episode[~log.held_out]).any()
    if dataset.choices is None or not whole_episodes or not (data.propensity > 0).all():
        return None
    agrees = (log.scaling.actions(actor(data.state)) * log.scaling.actions(data.action)).sum(axis=1)
    weighted = importance_sampling(agrees / data.propensity, data.episode, dataset.returns)
    return weighted.gain if weighted else None


def no_basis(evidence: Evidence, assessment: Assessment) -> Cause | None:
    """What, if anything, makes the model's figure meaningless."""
    diagnostics, dataset, plant = evidence.diagnostics, evidence.log.dataset, evidence.simulation.plant
    if evidence.log.segment[-1] + 1 < ENOUGH_EPISODES:
        return Cause(
            "too_few_episodes",
            f"The log has too few episodes ({len(dataset.returns)}) to tell a real gain from luck.",
            f"Log at least {ENOUGH_EPISODES} episodes, or {ENOUGH_EPISODES * SEGMENT_STEPS:,} steps of one run.",
        )

    if evidence.log.unseen_segments < FEWEST_UNSEEN_EPISODES:
        return Cause(
            "too_few_episodes",
            f"Only {evidence.log.unseen_segments} episodes are left that no policy in question was trained on.",
            "Log more episodes, or start cold.",
        )

    if evidence.simulation.scenarios.misses_trips:
        return Cause(
            "episodes_too_long",
            "The process can end, and its episodes are too long or too few to count what an early end forfeits.",
            f"Log at least {ENOUGH_EPISODES} episodes, each of {MOST_STEPS_WITH_ENDS:,} steps or fewer.",
        )

    discrete = evidence.behaviour.discrete
    fixed = (diagnostics.variation < LEAST_VARIATION[discrete]).numpy()
    changed = (evidence.behaviour.excitation(assessment.states, assessment.actions) > 0.1).numpy()
    if fixed.all() or (fixed & changed).any():
        names = dataset.action_names if discrete else np.array(dataset.action_names)[fixed]
        return Cause(
            "actions_never_vary",
            f"The actions never vary given the state: the logged controller sets {listed(names)} nearly the same "
            "way in the same situation, so the log cannot show what another setting would do.",
            "Log a period with safe random changes to those actions: a tenth of their range, in one step out of five. "
            "If the limits in [actions] are far wider than the plant needs, narrow them.",
        )

    matters = max(MOST_HIDDEN_SHARE * diagnostics.action_effect, LEAST_HIDDEN_VARIANCE)
    # If the controller reacts to it, even a slight disturbance is mistaken for the actions' effect.
    confounded = (
        diagnostics.hidden_drift > LEAST_CONFOUNDING_DRIFT and diagnostics.reacts_to_hidden > LEAST_CONFOUNDING_REACTION
    )
    delayed = diagnostics.delayed_effect > max(min(matters, MOST_HIDDEN_VARIANCE), diagnostics.hidden_drift)
    if confounded or delayed or diagnostics.hidden_drift > matters:
        culprit = "actions take effect after a delay" if delayed else "something unlogged drives the plant"
        return Cause(
            "model_predicts_badly",
            f"The model of the plant predicts badly, because the states do not hold all that matters: {culprit}.",
            "Raise [logs] history until it covers the delay, in steps."
            if delayed
            else "Log what the operator watches when deciding, or raise [logs] history.",
        )
    if (
        plant.scale[-1] > 0
        and diagnostics.reward_skill < LEAST_REWARD_SKILL
        and diagnostics.ending_skill < LEAST_REWARD_SKILL
    ):
        return Cause(
            "model_predicts_badly",
            "The model of the plant predicts badly: given the states and actions, the reward looks like noise.",
            "Check the reward and reward_row, and log the quantities that the reward depends on.",
        )
    if diagnostics.action_effect_z < LEAST_EFFECT_Z:
        return Cause(
            "actions_change_nothing",
            "The actions change nothing that the log shows: the model predicts as well without knowing them.",
            "Log the states that the actions drive, at a period long enough for them to move, with larger changes.",
        )
    return None


def _why_undecided(dataset: Dataset, assessment: Assessment, strays: bool) -> Cause:
    room = dataset.transitions.reward.max() * dataset.steps.max() - dataset.returns.mean()
    room *= dataset.pieces_per_episode
    if not strays and room <= assessment.gain.high - assessment.estimate:
        return Cause(
            "little_room",
            f"There is little room: the best logged reward at every step would add only {room:.3g} to an episode.",
            "Keep the logged controller, or use a reward that tells its good episodes apart.",
        )
    largest = max(assessment.doubts, key=lambda name: assessment.doubts[name])
    if strays or largest == "outside_the_data":
        how = (
            f"{assessment.outside_share:.0%} of its steps are unlike anything logged"
            if assessment.outside_share >= assessment.beyond_share
            else f"in {assessment.beyond_share:.0%} of its episodes a state passes its logged range"
        )
        return Cause(
            "policy_leaves_the_data",
            f"The policy leaves the data: {how}, and the model can only guess there.",
            "Raise conservative_weight, or log cautious runs in the region that the report shows as thin.",
        )
    if largest == "sampling":
        return Cause(
            "too_few_episodes",
            "The policy is too close to the logged controller to tell them apart on so few episodes.",
            "Log more episodes: four times as many halve the interval.",
        )
    return Cause(
        "model_predicts_badly",
        "The model of the plant predicts too badly to resolve a difference this small.",
        "Log more episodes with varied actions, and add any state that the plant's response depends on.",
    )
