"""Tests whether a model gives the log's own controllers about what they really earned.

No simulator is needed for that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from wakeline.plant.behaviour import HEADS, Behaviour, NoisyClone
from wakeline.plant.ensemble import Ensemble
from wakeline.plant.log_sample import LogSample
from wakeline.plant.replay import Driver
from wakeline.plant.rollouts import Simulation
from wakeline_core.result import Backtest, BacktestGroup

# Of the return's scale, below. A model that is this far out on what it has seen cannot rank what it has not.
TOLERANCE = 0.5
LAW_TOLERANCES = 2  # A law meets the load of other rows as a step that the log never had.
FEWEST_EPISODES = 3  # Of a policy, for a mean and its spread.


@dataclass(frozen=True)
class LoggedLaws:
    """Holds the recovered laws as a driver. They may stand for only some of the actions."""

    driver: Driver
    covered: Tensor  # [actions]


@dataclass(frozen=True)
class _LawsBesideAClone:
    """A clone of a PI drifts, so it gives only the actions that have no law."""

    laws: LoggedLaws
    clone: NoisyClone

    @property
    def memory_width(self) -> int:
        return self.laws.driver.memory_width + self.clone.memory_width

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        first, second = memory.split([self.laws.driver.memory_width, self.clone.memory_width], dim=-1)
        lawful, first = self.laws.driver.step(state, last_action, first)
        cloned, second = self.clone.step(state, last_action, second)
        return torch.where(self.laws.covered, lawful, cloned), torch.cat([first, second], dim=-1)


def backtest_with_clones(
    log: LogSample, simulation: Simulation, behaviour: Behaviour, among: np.ndarray, laws: LoggedLaws | None = None
) -> Simulation:
    """Returns the simulation with its backtest.

    Each scenario is driven by a noisy clone of the policy that wrote it, and each policy is compared on its own.
    """
    heads, policies = behaviour.groups(log, among)
    head = heads[log.run[simulation.scenarios.rows[0].numpy()]]
    generator = torch.Generator().manual_seed(0)
    clone = NoisyClone(behaviour, torch.eye(HEADS)[head][..., None], generator)
    if laws:
        return backtest_with_laws(log, simulation, _LawsBesideAClone(laws, clone), among, [generator])
    backtest = _compared(log, simulation, clone, among, policies[heads[log.run]], [generator], abs)[0]
    # With its own residuals a replay gives back the log, so its level has no error.
    over = sum(own.share * (own.modelled - own.logged) for own in backtest.groups)
    return replace(simulation, backtest=backtest, overestimate=max(0, over) * isinstance(simulation.replay, Ensemble))


def backtest_with_laws(
    log: LogSample, simulation: Simulation, laws: Driver, among: np.ndarray, generators: Sequence[torch.Generator] = ()
) -> Simulation:
    """The logged laws must be stable in the model, and hold the loop as well as they did.

    They may do better, since the log may also hold a test signal or an operator's moves. A member in which they run
    away is refuted by the log, so the median member stands in for it.
    """
    policy = np.zeros(len(log), int)
    backtest, returns = _compared(log, simulation, laws, among, policy, generators, lambda over: -over / LAW_TOLERANCES)
    middle = int(np.argsort(np.nan_to_num(returns, nan=-np.inf))[len(returns) // 2])
    holds = returns >= returns[middle] - LAW_TOLERANCES * backtest.tolerance
    stand_ins = None if holds.all() else torch.from_numpy(np.where(holds, np.arange(len(returns)), middle))
    return replace(simulation, backtest=backtest, stand_ins=stand_ins)


def _compared(
    log: LogSample,
    simulation: Simulation,
    driver: Driver,
    among: np.ndarray,
    policy: np.ndarray,
    generators: Sequence[torch.Generator],
    fault: Callable[[float], float],
) -> tuple[Backtest, np.ndarray]:
    """Also returns each member's return. `policy` numbers the logging policy of each row, and `fault` says how much of
    an overestimate counts.

    With its own residuals a replay would only give back the log, so it gets those of other rows.
    """
    replay, scenarios = simulation.replay, simulation.scenarios
    shuffled = replace(replay.shuffle_residuals(torch.from_numpy(np.flatnonzero(among))), gain_factor=None)
    shuffled_ends = replace(scenarios, own=0 * scenarios.own)
    earned = (
        replace(simulation, replay=shuffled, scenarios=shuffled_ends).earnings(driver, generators).numpy()
    )  # [members, scenarios]
    rewards = log.data.reward[scenarios.rows.numpy()] * scenarios.own.numpy()
    logged, lanes = rewards.sum(axis=0), policy[scenarios.rows[0].numpy()]
    to_episode = scenarios.per_episode * len(logged)
    # An episode's worth of the reward's deviation, where the steps after an end earn nothing.
    counted = scenarios.counts.numpy() > 0
    scale = float(rewards[counted].std() * counted.sum() * scenarios.per_episode)
    common = [own for own in np.unique(lanes) if (lanes == own).sum() >= FEWEST_EPISODES]
    groups, beyond_chance, returns = [], [], to_episode * earned.mean(axis=1)
    for own in [lanes == number for number in common] or [np.ones(len(lanes), bool)]:
        apart = to_episode * (np.median(earned, axis=0)[own] - logged[own])
        # No more than two draws of the logged returns would differ by, or a few runaways would excuse themselves.
        spread = min(apart.std(), 2**0.5 * to_episode * logged[own].std())
        chance = stdtrit(len(apart) - 1, 0.95) * spread / (len(apart) - 1) ** 0.5 if len(apart) > 1 else 0
        # The median member, as in a verdict. One that runs away shows in the members' spread.
        really, modelled = to_episode * logged[own].mean(), to_episode * np.median(earned[:, own].mean(axis=1))
        groups.append(BacktestGroup(share=own.mean(), logged=really, modelled=modelled))
        beyond_chance.append(max(0, fault(modelled - really) - chance))
    if not np.isfinite([group.modelled for group in groups]).all():
        return Backtest(family=replay.family, passed=False, groups=[], tolerance=TOLERANCE * scale), returns
    error = np.average(np.square(beyond_chance), weights=[group.share for group in groups]) ** 0.5
    passed = error <= TOLERANCE * scale + 1e-4 * abs(to_episode * logged.mean()) + 1e-9
    ranked = sorted(groups, key=lambda group: group.logged)
    return Backtest(family=replay.family, passed=bool(passed), groups=ranked, tolerance=TOLERANCE * scale), returns
