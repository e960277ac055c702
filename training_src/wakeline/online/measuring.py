"""The verdict where there is a simulator: returns are measured, not modelled."""

import math

import numpy as np

from wakeline.logs import Dataset
from wakeline.online.simulator import Actor, Episode, Purpose, Simulator
from wakeline_core.result import Gain, Judgement, Measured

FEWEST_LOGGED_EPISODES = 5
LENGTH_SLACK, MOST_ODD_SHARE = 0.05, 0.1
_TRY_IT = "The simulator is not the plant: try the policy on the plant under supervision, with the usual interlocks on."


def measure(simulator: Simulator, actor: Actor, logs: Dataset | None) -> tuple[Judgement, Measured]:
    episodes = list(simulator.play(actor, Purpose.TEST, simulator.spec.test_episodes))
    returns = np.array([episode.total for episode in episodes])
    own = _interval(returns)
    measured = Measured(
        environment=simulator.spec.environment,
        episodes=len(returns),
        mean_return=own.estimate,
        low=own.low,
        high=own.high,
        min_return=returns.min(),
        max_return=returns.max(),
    )
    said = f"The return was measured in the simulator: {own.estimate:.5g}, over {len(returns)} fresh episodes."
    if not logs:
        reason = f"{said} There is no logged controller to compare it with."
        return Judgement(verdict="cannot_tell", cause="no_logs", reason=reason, next_step=_TRY_IT), measured
    if len(logs.returns) < FEWEST_LOGGED_EPISODES:
        reason = f"{said} The log has too few episodes ({len(logs.returns)}) to compare it with."
        next_step = f"Log at least {FEWEST_LOGGED_EPISODES} episodes."
        return Judgement(verdict="cannot_tell", cause="too_few_episodes", reason=reason, next_step=next_step), measured
    if lengths := _other_lengths(logs, episodes, simulator.step_limit):
        reason = f"{said} The logged returns are not comparable: {lengths}."
        next_step = "Set [simulator] max_episode_steps to the logged length, and run wakeline evaluate."
        return Judgement(verdict="cannot_tell", cause="episodes_differ", reason=reason, next_step=next_step), measured
    return _judged(_interval(returns, logs.returns), said, "the logged controller"), measured


def measure_against(simulator: Simulator, actor: Actor, rival: Actor) -> Judgement:
    """On the same episodes, which neither was picked on."""
    count = simulator.spec.test_episodes
    ours, theirs = (np.array([e.total for e in simulator.play(a, Purpose.COMPARISON, count)]) for a in (actor, rival))
    return _judged(_interval(ours - theirs), f"Both were measured on the same {count} episodes.", "the other policy")


def _judged(gain: Gain, said: str, rival: str) -> Judgement:
    if gain.low > 0:
        return Judgement(verdict="better", gain=gain, reason=f"{said} It beats {rival}.", next_step=_TRY_IT)
    if gain.high < 0:
        next_step = f"Keep {rival}. Train for more rounds, or with other settings."
        return Judgement(verdict="worse", gain=gain, reason=f"{said} It earns less than {rival}.", next_step=next_step)
    reason, next_step = f"{said} It is too close to {rival} to tell them apart.", "Raise test_episodes, or log more."
    return Judgement(verdict="cannot_tell", gain=gain, cause="too_few_episodes", reason=reason, next_step=next_step)


def _interval(sample: np.ndarray, less: np.ndarray | None = None) -> Gain:
    """90%, for a mean or a difference of means, by Student's t with the smaller sample's degrees of freedom."""
    samples = [sample] if less is None else [sample, -less]
    mean, error = sum(x.mean() for x in samples), math.sqrt(sum(x.var(ddof=1) / len(x) for x in samples))
    freedom = min(map(len, samples)) - 1
    # Fitted to the t table, and never below it.
    reach = error * (1.645 + 1.53 / freedom + 1.42 / freedom**2 + 1.75 / freedom**3)
    return Gain(estimate=mean, low=mean - reach, high=mean + reach)


def _other_lengths(logs: Dataset, episodes: list[Episode], step_limit: int) -> str | None:
    """A return is a sum over steps, so episodes that are cut at other lengths say nothing about each other."""
    data = logs.transitions
    cut = ~np.isin(np.arange(len(logs.steps)), data.episode[data.terminal])
    cut_here = [episode.steps for episode in episodes if not episode.terminated]
    limit = max(cut_here, default=step_limit)
    longest = max(episode.steps for episode in episodes)
    too_short = cut & (logs.steps + 1 < (1 - LENGTH_SLACK) * min(cut_here, default=longest))
    odd = too_short | (logs.steps - 1 > (1 + LENGTH_SLACK) * limit)
    if odd.mean() <= MOST_ODD_SHARE:
        return None
    usual = np.median(logs.steps[odd])
    return f"{odd.mean():.0%} of their episodes stop after about {usual:.0f} steps, where the simulator allows {limit}"
