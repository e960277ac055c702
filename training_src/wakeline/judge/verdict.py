"""Goes from the evidence to `better`, `worse` or `cannot_tell`: over the logged controller, or over another policy."""

import functools
from collections.abc import Sequence

import numpy as np

from wakeline.control.laws import Law
from wakeline.judge.baseline import baseline
from wakeline.judge.causes import Cause, no_basis, unsure_of_a_loop
from wakeline.judge.evidence import Evidence
from wakeline.judge.figures import loop_figures
from wakeline.judge.gate import gate
from wakeline.judge.interval import USUAL_LEVEL, Assessment, assess, gain_over
from wakeline.judge.limits import limit_shares, mended_limit, passed_limit
from wakeline.judge.propensities import second_opinion
from wakeline.judge.risk import parts_of_the_gain
from wakeline.plant.replay import Driver, Replay
from wakeline.policies.law_driver import LawDriver
from wakeline_core.result import Interval, Judgement, Yardstick

LONE_OPINION_HALF_WIDTHS = 2.2  # That is 3.6 standard errors, a one-sided level of 0.00015.
MOST_OUTSIDE_SHARE = 0.5  # Of the steps. With more, most of the figure is extrapolation.
# An interval around zero that is wider than twice an episode's worth of the reward's deviation holds any policy.
WIDEST_IN_TOLERANCES = 4
CLOSE_IN_RESOLUTIONS = 3  # An interval within so many of zero says that two policies are alike.


def judge(
    evidence: Evidence,
    driver: Driver,
    level: float = USUAL_LEVEL,
    assessment: Assessment | None = None,
    laws: Sequence[Law] = (),
) -> tuple[Judgement, Assessment]:
    """Returns the verdict over the logged controller, by an interval at this `level`.

    `laws` are those that a policy file holds, if it holds nothing else.
    """
    assessment, log = assessment or assess(evidence, driver), evidence.log_sample
    modelled, doubts = gain_over(evidence, assessment.returns, baseline(evidence).returns, level)
    second, cause = second_opinion(evidence, driver), no_basis(evidence, assessment)
    gain = None if cause else modelled
    if second and cause and cause.name in ("actions_change_nothing", "model_predicts_badly", "failed_backtest"):
        # Alone against the model's checks, it must be far beyond chance to decide anything.
        decisive = abs(second.estimate) > LONE_OPINION_HALF_WIDTHS * (second.high - second.estimate)
        decisive &= not log.dataset.limits  # Only a model could vouch for those.
        cause, gain = None if decisive else cause, second
    elif second and gain and (second.high < gain.low or gain.high < second.low):
        gain = Interval(estimate=gain.estimate, low=min(gain.low, second.low), high=max(gain.high, second.high))
    strays = assessment.outside_share > MOST_OUTSIDE_SHARE
    if (strays and gain and gain.low > 0) or (gain == modelled and _means_nothing(evidence, assessment, modelled)):
        gain = None

    hours = log.dataset.steps_per_hour and log.steps_per_episode / log.dataset.steps_per_hour
    limits = limit_shares(evidence, None if cause else assessment)
    parts = parts_of_the_gain(evidence, assessment) if gain == modelled else []
    judgement = functools.partial(
        Judgement,
        limits=limits,
        parts=parts,
        figures=loop_figures(evidence, assessment if gain == modelled else None),
        gain=gain,
        gain_per_hour=Interval(**{end: value / hours for end, value in gain}) if gain and hours else None,
        baseline_return=_baseline(evidence),
        second_opinion=second,
        yardstick=Yardstick(level=level),
        backtest=evidence.backtest,
        outside_share=assessment.outside_share,
        doubts=doubts if gain == modelled else {},
    )
    where = "the held-out part of the log" if evidence.rival else "the log"
    is_replay = evidence.simulation.replay.family == Replay.family
    replayed = f"Replayed through {where}" if is_replay else f"In a model learned from {where}"
    if gain and not cause and not (strays and gain.high >= 0):
        cause = mended_limit(limits) if gain.low <= 0 else None
        cause = cause or (passed_limit(limits) if gain.high >= 0 else None)
        if (gain.estimate > log.resolution / 4 and not cause) or (cause and cause.name == "keeps_a_limit_at_a_cost"):
            laws = driver.laws if isinstance(driver, LawDriver) else laws
            cause = gate(evidence, driver, assessment, gain.estimate, laws) or cause
    if gain and not cause and gain.high < 0:
        reason = f"{replayed}, the policy earns less than the logged controller."
        return judgement(verdict="worse", reason=reason, next_step="Keep the logged controller."), assessment
    if gain and not cause and gain.low > 0:
        reason = f"{replayed}, the policy earns more than the logged controller."
        if worse := [part for part in parts if part.gain.high < 0]:
            part = min(worse, key=lambda part: (part.kind == "worst_tenth", part.gain.high))
            reason += f" But it is worse {part.name}, by {-part.gain.estimate:.3g} an episode."
        next_step = "Try it on the plant under supervision, with the usual interlocks on, and log the trial."
        return judgement(verdict="better", reason=reason, next_step=next_step), assessment
    name, reason, next_step = cause or _why_undecided(evidence, assessment, modelled, doubts)
    return judgement(verdict="cannot_tell", cause=name, reason=reason, next_step=next_step), assessment


def _means_nothing(evidence: Evidence, assessment: Assessment, gain: Interval) -> bool:
    """Says whether a figure would mislead: it decides on what the model cannot know, or is lost in its own interval."""
    if assessment.lost_share > MOST_OUTSIDE_SHARE:
        return True
    return gain.low < 0 < gain.high and gain.high - gain.low > WIDEST_IN_TOLERANCES * evidence.backtest.tolerance > 0


def compare_policies(evidence: Evidence, challenger: Assessment, incumbent: Driver) -> Judgement:
    """The gain is the challenger's over the incumbent. What the model gets wrong for both alike drops out."""
    held = assess(evidence, incumbent)
    if cause := no_basis(evidence, challenger, held):
        return Judgement(verdict="cannot_tell", cause=cause.name, reason=cause.reason, next_step=cause.next_step)
    gain, doubts = gain_over(evidence, challenger.returns, held.returns)
    judgement = functools.partial(Judgement, gain=gain, doubts=doubts)
    judged = "On episodes that neither trained on, the new policy"
    ours, theirs = (passed_limit(limit_shares(evidence, one)) for one in (challenger, held))
    if ours and gain.high >= 0:
        return judgement(verdict="cannot_tell", cause=ours.name, reason=ours.reason)
    if theirs and not ours and gain.low <= 0:
        reason = f"{judged} earns no more, but keeps a limit that the other may break."
        return judgement(verdict="cannot_tell", cause="keeps_a_limit_at_a_cost", reason=reason)
    if gain.low > 0 and challenger.outside_share <= MOST_OUTSIDE_SHARE:
        return judgement(verdict="better", reason=f"{judged} earns more.")
    if gain.high < 0 and held.outside_share <= MOST_OUTSIDE_SHARE:
        return judgement(verdict="worse", reason=f"{judged} earns less.")
    if max(-gain.low, gain.high) <= CLOSE_IN_RESOLUTIONS * evidence.log_sample.resolution:
        return judgement(verdict="cannot_tell", cause="too_close", reason=f"{judged} does as well as the other.")
    largest = max(doubts, key=lambda name: doubts[name])
    name = {"sampling": "too_few_episodes", "outside_the_data": "policy_leaves_the_data"}.get(largest)
    reason = f"{judged} cannot be told from the other: the doubt is larger than the difference."
    return judgement(verdict="cannot_tell", cause=name or "model_predicts_badly", reason=reason)


def _baseline(evidence: Evidence) -> float:
    return _logged_return(evidence) + baseline(evidence).test_cost


def _logged_return(evidence: Evidence) -> float:
    dataset, log = evidence.log.dataset, evidence.log_sample
    if dataset.control.today.all() and np.all(np.bincount(dataset.transitions.episode, minlength=len(dataset.steps))):
        return evidence.log.audit.mean_return
    return float(log.data.reward[log.today].mean() * log.steps_per_episode)


def _why_undecided(evidence: Evidence, assessment: Assessment, gain: Interval, doubts: dict[str, float]) -> Cause:
    dataset, resolution = evidence.log.dataset, evidence.log_sample.resolution
    largest = max(doubts, key=lambda name: doubts[name])
    if max(assessment.outside_share, assessment.lost_share) > MOST_OUTSIDE_SHARE or (
        largest == "outside_the_data" and doubts[largest]
    ):
        return Cause(
            "policy_leaves_the_data",
            f"The policy leaves the data: in {max(assessment.outside_share, assessment.lost_share):.0%} of its steps "
            "it is, or has been, beyond the logged states and actions, and the model can only guess there.",
            "Narrow the limits in [actions], or log cautious runs where the report shows thin data. See wakeline plan.",
        )
    if cause := unsure_of_a_loop(evidence):
        return cause
    steps = evidence.log_sample.steps_per_episode
    steps = dataset.steps.max() * dataset.pieces_per_episode if evidence.log_sample.can_end else steps
    room = dataset.transitions.reward.max() * steps - _baseline(evidence)
    if room <= max(doubts["sampling"], CLOSE_IN_RESOLUTIONS * resolution):
        return Cause(
            "little_room",
            f"There is little room: the best logged reward at every step would add only {room:.3g} to an episode.",
            "Keep the logged controller, or use a reward that tells its good episodes apart.",
        )
    if max(-gain.low, gain.high) <= CLOSE_IN_RESOLUTIONS * resolution:
        return Cause(
            "too_close",
            "The policy does as well as the logged controller, and no better.",
            "Keep the logged controller.",
        )
    if largest == "sampling":
        return Cause(
            "too_few_episodes",
            "The log is too short, for how much its episodes vary, to tell the policy from the logged controller.",
            "Log more: four times as much halves the interval. wakeline plan makes each step tell more.",
        )
    return Cause(
        "model_predicts_badly",
        f"The model of the plant is not sure enough: the gain may be from {gain.low:+.3g} to {gain.high:+.3g}.",
        "Run wakeline plan for a test that makes it surer, and add any state that the plant's response depends on.",
    )
