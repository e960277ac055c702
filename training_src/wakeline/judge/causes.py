"""Says why a log gives no basis for a verdict, and what to do about it."""

from typing import NamedTuple

import numpy as np

from wakeline.control.advice import BUMP_TEST
from wakeline.control.description import no_set_point, not_sampled, too_slow
from wakeline.control.laws import Law, OnOffLaw, PidLaw
from wakeline.control.tag_names import are_swapped
from wakeline.judge.evidence import Evidence
from wakeline.judge.identifiability import ROUNDING
from wakeline.judge.interval import Assessment
from wakeline.logs.checks import FEW_TRANSITIONS
from wakeline.logs.splitting import ENOUGH_EPISODES
from wakeline.plant.log_sample import LONGEST_RUN
from wakeline.policies.laws.logged import copied_laws, is_faithful
from wakeline_core.errors import listed, quoted
from wakeline_core.result import PidSettings

FEWEST_PARTS = 5  # With fewer, their spread says too little of the next one.
MOST_MISREAD = 0.01  # Of a variance, so a tenth of the response.
MOST_MISREAD_UNDER_A_LAW = 0.25  # With no operator, that is only friction or a curve that the test cannot follow.
LEAST_SKILL = 0.02  # Of the reward's variance. A model that explains less has fitted only noise.
_TEST_SIGNAL = (
    "Run wakeline plan for a small test that settles it: a signal added to the controller's output, or steps of its "
    "set point."
)


class Cause(NamedTuple):
    name: str
    reason: str
    next_step: str


def no_basis(evidence: Evidence, *assessments: Assessment) -> Cause | None:
    """Says what, if anything, makes the model's figure meaningless: for any policy, or for those that were assessed."""
    departs = np.logical_or.reduce([assessment.departs for assessment in assessments])
    return (
        _of_the_export(evidence)
        or _of_the_amount(evidence)
        or _of_the_actions(evidence, departs)
        or _of_the_model(evidence)
        or _of_the_backtest(evidence)
    )


def unsure_of_a_loop(evidence: Evidence) -> Cause | None:
    """Says why a verdict that has a basis may stay undecided all the same."""
    dataset = evidence.log.dataset
    for law in dataset.control.laws:
        low, middle, high = np.quantile(_gains_by_member(evidence)[:, law.action, law.measurement], [0.05, 0.5, 0.95])
        if high - low > abs(middle):
            action, measured = quoted(dataset.action_names[law.action]), quoted(dataset.state_names[law.measurement])
            return Cause(
                "model_predicts_badly",
                f"The log says too little of how {action} moves {measured}: in models that fit it equally well, one "
                f"unit moves it by anything from {low:.2g} to {high:.2g}. So no other tuning can be shown to win.",
                _TEST_SIGNAL,
            )
    return None


def knows_the_plant(evidence: Evidence) -> bool:
    """Says whether the model knows the plant well enough for a figure that comes with no interval, such as a margin or
    the upset of a test.
    """
    return not (no_basis(evidence) or unsure_of_a_loop(evidence))


def _of_the_export(evidence: Evidence) -> Cause | None:
    dataset = evidence.log.dataset
    for recording in (own for own in dataset.control.recordings if own.hides_the_plant):
        return Cause(
            "held_measurement" if recording.kind == "held" else "compressed_log", *not_sampled(recording, dataset)
        )
    for loop in (
        own for own in evidence.log.audit.loops if own.set_point and are_swapped(own.measurement, own.set_point)
    ):
        return Cause(
            "roles_disagree",
            f"The log has {quoted(loop.measurement)} follow {quoted(loop.set_point)}, though by their names it is the "
            "other way round. Any settings would then have the wrong sign.",
            "Check which column is which. If the export has swapped their names, correct it.",
        )
    for health in (own for own in dataset.health if own.sticking):
        return Cause(
            "sticking_valve",
            f"{quoted(health.action)} sticks, and the model of the plant has no such part. It would be too kind to "
            "small moves, and take the valve's delay for the plant's.",
            "Have the valve and its positioner checked. Then log again, and tune on that.",
        )
    for measured, wanted in dataset.control.too_slow:
        return Cause("logged_too_slowly", *too_slow(dataset.state_names[measured], dataset.state_names[wanted]))
    for action, measured in dataset.control.without_set_point:
        return Cause("no_set_point", *no_set_point(dataset.action_names[action], dataset.state_names[measured]))
    return None


def _of_the_amount(evidence: Evidence) -> Cause | None:
    log, log_sample, dataset = evidence.log, evidence.log_sample, evidence.log.dataset
    small = len(log_sample) < FEW_TRANSITIONS and log.segment[-1] + 1 < ENOUGH_EPISODES
    if small or len(evidence.sampling.logged) < FEWEST_PARTS or not (evidence.judged & log_sample.today).any():
        return Cause(
            "too_few_episodes",
            f"The log has too few episodes ({len(dataset.returns)}) and steps ({log_sample.today.sum():,}) under "
            "today's controller to tell a real gain from luck.",
            f"Log at least {ENOUGH_EPISODES} episodes, or some thousands of steps of one run.",
        )
    if (
        log_sample.test is not None
        and log_sample.test[log_sample.today].any()
        and not is_faithful(log_sample, copied_laws(log_sample))
    ):
        return Cause(
            "no_baseline",
            "The whole log is under a test, and the controller's law was not recovered, so nothing shows what it earns "
            "without the test.",
            "Add a log from before or after the test, at least a quarter as long.",
        )
    if evidence.rival and log.unseen_segments < min(FEWEST_PARTS, len(np.unique(log.segment[log.held_out]))):
        return Cause(
            "too_few_episodes",
            f"Only {log.unseen_segments} episodes are left that no policy in question was trained on.",
            "Log more episodes, or start cold.",
        )
    cut = (
        log_sample.follows & (log_sample.held_out != log_sample.held_out[log_sample.before])
    ).any() and evidence.rival
    if log_sample.can_end and (cut or dataset.steps.max() > LONGEST_RUN):
        return Cause(
            "episodes_too_long",
            "The process can end, and its episodes are too long or too few to count what an early end forfeits.",
            f"Log at least {ENOUGH_EPISODES} episodes, each of {LONGEST_RUN:,} steps or fewer.",
        )
    return None


def _of_the_actions(evidence: Evidence, departs: np.ndarray) -> Cause | None:
    found, dataset = evidence.identification, evidence.log.dataset
    if not found.known.any() or (~found.known & departs).any():
        names = listed(np.array(dataset.action_names)[~found.known])
        if (found.unpriced & (found.free > ROUNDING))[~found.known].all():
            return Cause(
                "actions_never_vary",
                f"The actions never vary by themselves: {names} follows wholly from the states, so the log cannot show "
                "whether the logged reward pays for the one or the other.",
                "Write the reward as an expression of the states and actions, or log with a small test signal.",
            )
        how = "follows wholly" if (found.free[~found.known] <= ROUNDING).all() else "follows nearly wholly"
        return Cause(
            "actions_never_vary",
            f"The actions never vary enough by themselves: {names} {how} from the earlier measurements and loads, so "
            "the log shows the controller, and not what another action would do.",
            _TEST_SIGNAL,
        )
    if not found.effective.any() and not (_reward_is_noise(evidence) or _reward_needs_no_plant(evidence)):
        for loop in (own for own in evidence.log.audit.loops if isinstance(own.logged, PidSettings) and own.set_point):
            return Cause(
                "model_predicts_badly",
                f"The log says too little of how {quoted(loop.action)} moves {quoted(loop.measurement)}: the answer to "
                "its quick moves is lost in the noise. They may be too small, or the valve may stick or have play.",
                BUMP_TEST,
            )
        return Cause(
            "actions_change_nothing",
            "The actions change nothing that the log shows: no state and no reward is seen to follow their moves.",
            "Log the states that the actions drive, with larger changes that are held for longer.",
        )
    return None


def _of_the_model(evidence: Evidence) -> Cause | None:
    dataset, laws = evidence.log.dataset, evidence.log.dataset.control.laws
    is_lawful = len(laws) == len(dataset.action_names) and all(law.explains_its_action for law in laws)
    unlogged = f"If an operator steps in, log what they watch. Otherwise: {_TEST_SIGNAL[0].lower()}{_TEST_SIGNAL[1:]}"
    for law in laws:
        if _is_contradicted(evidence, law):
            action, measured = quoted(dataset.action_names[law.action]), quoted(dataset.state_names[law.measurement])
            return Cause(
                "model_predicts_badly",
                f"The model of the plant cannot be right: in it, {action} moves {measured} the way that would make the "
                "logged controller run away. The loop is moved too little by its set point to tell cause from effect"
                + ("." if is_lawful else ", or someone acts on something unlogged before it shows."),
                _TEST_SIGNAL if is_lawful else unlogged,
            )
    feedback = evidence.identification.feedback
    if feedback and not is_lawful and (feedback.drifts or _runs_away(evidence, feedback.pull)):
        return Cause(
            "model_predicts_badly",
            "The model of the plant cannot be trusted: the set point stands still, and the actions move as if someone "
            "answered an unlogged load. Its effect would be credited to them.",
            unlogged,
        )
    if is_lawful and evidence.identification.misread > MOST_MISREAD_UNDER_A_LAW:
        return Cause(
            "model_predicts_badly",
            "The model of the plant cannot be right: it misses much of how the loop answers its set point. The plant "
            "is far from linear, or an earlier controller answered something unlogged.",
            "Keep to one operating region and to today's controller, with [logs] where.",
        )
    if not is_lawful and evidence.identification.misread > MOST_MISREAD:
        return Cause(
            "model_predicts_badly",
            "The model of the plant cannot be right: the moves that a set point or test causes act unlike the "
            "rest. So the rest answer something that the rows do not show, and that drives the plant too.",
            "If an operator or a higher controller steps in, log what they watch, and add it to the states. If the "
            "controller does its work between the rows, log faster.",
        )
    if _reward_is_noise(evidence):
        return Cause(
            "model_predicts_badly",
            "The model of the plant predicts badly: given the states and actions, the reward looks like noise.",
            "Check the reward and reward_row, and log the quantities that the reward depends on.",
        )
    return None


def _of_the_backtest(evidence: Evidence) -> Cause | None:
    if evidence.backtest.passed:
        return None
    return Cause(
        "failed_backtest",
        f"No model of the plant passed its backtest, so none may give a figure: {evidence.backtest.text}.",
        "Give the models more: a higher [judge] model_updates and [tune] minutes, more episodes, or any state that the "
        "plant's response depends on.",
    )


def _is_contradicted(evidence: Evidence, law: Law) -> bool:
    """A loop that held its measurement has negative feedback. One that also goes by other moving states need not."""
    external = evidence.simulation.replay.model.external.numpy()
    if isinstance(law, PidLaw) and not (
        external[list(law.feed_forward)].all() and (law.integral or law.set_point is not None)
    ):
        return False
    if isinstance(law, OnOffLaw):
        direction = law.raising - law.lowering
    else:
        assert isinstance(law, PidLaw)
        direction = law.integral or law.proportional
    return bool(_gains(evidence)[law.action, law.measurement] * direction < 0)


def _runs_away(evidence: Evidence, pull: np.ndarray) -> bool:
    around = np.linalg.eigvals(pull @ _gains(evidence).T).real
    return bool(around.min() < -0.1 * np.abs(around).max())


def _gains(evidence: Evidence) -> np.ndarray:
    return np.median(_gains_by_member(evidence), axis=0)


def _gains_by_member(evidence: Evidence) -> np.ndarray:
    """Returns the plant's gains [members, actions, states], once any inverse response is over."""
    return evidence.responses[len(evidence.responses) // 3 :].mean(axis=0)


def _reward_needs_no_plant(evidence: Evidence) -> bool:
    """Says whether the reward is an expression that takes no state, and so shows by itself what an action earns."""
    reward, (states, actions) = (
        evidence.log_sample.reward,
        (evidence.log.dataset.present_states, len(evidence.identification.free)),
    )
    return not reward.is_column and not any(reward.reads(column, states, actions) for column in range(states))


def _reward_is_noise(evidence: Evidence) -> bool:
    replay, log = evidence.simulation.replay, evidence.log_sample
    if log.reward.text is not None or np.ptp(log.data.reward) == 0 or (log.can_end and not log.data.terminal.all()):
        return False
    return bool(replay.logged.residual[..., -1].mean(0).square().mean() > 1 - LEAST_SKILL)
