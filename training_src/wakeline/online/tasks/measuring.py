"""Gives the verdict where there is a simulator: returns are measured, not modelled."""

import numpy as np

from wakeline.judge.statistics import group_means, mean_interval
from wakeline.logs import Dataset
from wakeline.online.tasks.simulator import Simulator, scores_of
from wakeline.online.tasks.task import Purpose, TestResult
from wakeline_core.policy import Actor
from wakeline_core.result import Interval, Judgement, Measured

FEWEST_EPISODES = 5  # Of the log, for an interval.
LENGTH_SLACK, MOST_ODD_SHARE = 0.05, 0.1  # Shares of a length, and of the episodes, by which logs may differ.
_TRY_IT = "The simulator is not the plant: try the policy on the plant under supervision, with the usual interlocks on."


def summary(simulator: Simulator, test: TestResult) -> Measured:
    returns = test.returns
    means = _group_means(simulator, Purpose.TEST, returns)
    spread = mean_interval(means) if len(means) > 1 else None
    reach = spread.high - spread.estimate if spread else float(np.ptp(returns))
    return Measured(
        environment=simulator.spec.environment,
        episodes=len(returns),
        mean_return=returns.mean(),
        low=returns.mean() - reach,
        high=returns.mean() + reach,
        min_return=returns.min(),
        max_return=returns.max(),
        figures=test.figures,
    )


def against_the_logs(simulator: Simulator, actor: Actor, logs: Dataset | None) -> TestResult:
    runners = list(simulator.play(actor, Purpose.TEST, simulator.spec.test_episodes))
    returns, steps, terminated = (
        np.concatenate([getattr(runner, part) for runner in runners]) for part in ("returns", "steps", "terminated")
    )
    said = f"The return was measured in the simulator: {returns.mean():.5g}, over {len(returns)} fresh episodes."

    def cannot_tell(cause: str, why: str, next_step: str) -> TestResult:
        return TestResult(
            Judgement(verdict="cannot_tell", cause=cause, reason=f"{said} {why}", next_step=next_step), returns
        )

    if not logs:
        return cannot_tell("no_logs", "There is no logged controller to compare it with.", _TRY_IT)
    if len(logs.returns) < FEWEST_EPISODES:
        why = f"The log has too few episodes ({len(logs.returns)}) to compare it with."
        return cannot_tell("too_few_episodes", why, f"Log at least {FEWEST_EPISODES} episodes.")
    if lengths := _other_lengths(logs, steps, terminated, simulator.task.step_limit):
        next_step = "Set [simulator] max_episode_steps to the logged length, and run wakeline evaluate."
        return cannot_tell("episodes_differ", f"The logged returns are not comparable: {lengths}.", next_step)
    return TestResult(_judged(mean_interval(returns, logs.returns), said, "the logged controller"), returns)


def measure_against(simulator: Simulator, actor: Actor, rival: Actor) -> Judgement:
    """Compares two policies on the same episodes, which neither was picked on."""
    count = simulator.spec.test_episodes
    ours, theirs = (scores_of(simulator.play(one, Purpose.COMPARISON, count)).returns for one in (actor, rival))
    said = f"Both were measured on the same {len(ours)} episodes."
    if len(gains := _group_means(simulator, Purpose.COMPARISON, ours - theirs)) < 2:
        return Judgement(verdict="cannot_tell", cause="too_few_episodes", reason=f"{said} They all share their luck.")
    return _judged(mean_interval(gains), said, "the other policy")


def _group_means(simulator: Simulator, purpose: Purpose, values: np.ndarray) -> np.ndarray:
    return group_means(values, simulator.task.groups(purpose, len(values)))


def _judged(gain: Interval, said: str, rival: str) -> Judgement:
    if gain.low > 0:
        return Judgement(verdict="better", gain=gain, reason=f"{said} It beats {rival}.", next_step=_TRY_IT)
    if gain.high < 0:
        next_step = f"Keep {rival}. Train for more rounds, or with other settings."
        return Judgement(verdict="worse", gain=gain, reason=f"{said} It earns less than {rival}.", next_step=next_step)
    reason, next_step = f"{said} So few episodes cannot tell it from {rival}.", "Raise test_episodes, or log more."
    return Judgement(verdict="cannot_tell", gain=gain, cause="too_few_episodes", reason=reason, next_step=next_step)


def _other_lengths(logs: Dataset, steps: np.ndarray, terminated: np.ndarray, step_limit: int) -> str | None:
    """A return is a sum over steps, so episodes that are cut at other lengths say nothing about each other."""
    data = logs.transitions
    cut = ~np.isin(np.arange(len(logs.steps)), data.episode[data.terminal])
    cut_here = steps[~terminated].tolist()
    limit = max(cut_here, default=step_limit)
    too_short = cut & (logs.steps + 1 < (1 - LENGTH_SLACK) * min(cut_here, default=steps.max()))
    odd = too_short | (logs.steps - 1 > (1 + LENGTH_SLACK) * limit)
    if odd.mean() <= MOST_ODD_SHARE:
        return None
    usual = np.median(logs.steps[odd])
    return f"{odd.mean():.0%} of their episodes stop after about {usual:.0f} steps, where the simulator allows {limit}"
