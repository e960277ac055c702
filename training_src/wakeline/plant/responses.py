"""Runs the model in open loop: what it forecasts for given actions, and how it answers a step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.delay_line import along_log, in_differences, tap_rates
from wakeline.compute.scan import scan
from wakeline.logs.external import follows_the_actions
from wakeline.plant.linear import Ridge
from wakeline.plant.log_sample import LogSample
from wakeline.plant.replay import Driver, Replay, RolloutState

LONGEST_RESPONSE = 800  # Steps: twice the longest memory.
_STARTS = 32  # The logged moments that a response is averaged over.
_MOST_TESTED = 32  # States, each of which takes a fit.


@dataclass(frozen=True)
class OpenLoopPolicy:
    """Plays given actions [steps, policies, scenarios, actions]. Its memory counts the steps."""

    actions: Tensor
    memory_width = 1

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        now = memory.flatten()[:1].clamp(max=len(self.actions) - 1).long()
        return self.actions.index_select(0, now)[0].expand_as(last_action), memory + 1


def windows(log: LogSample, among: np.ndarray, steps: int, count: int) -> Tensor:
    """Returns [steps, count]: runs of consecutive rows that start in `among`; shorter, if the log has none so long."""
    left = np.bincount(log.run)[log.run] - log.position
    steps = min(steps, left[among].max())
    possible = among & (left >= steps)
    settled = possible & (log.position >= np.median(log.position[possible]) / 2)
    return torch.from_numpy(np.random.default_rng(0).choice(np.flatnonzero(settled), count) + np.arange(steps)[:, None])


@torch.no_grad()
def open_loop(replay: Replay, rows: Tensor, actions: Tensor, with_residuals: bool) -> Tensor:
    """Returns the standardised states after each step: [steps, members, policies, scenarios, states]."""
    script = OpenLoopPolicy(actions)

    def step(lanes: Sequence[Tensor], now: Sequence[Tensor]) -> tuple[RolloutState, list[Tensor]]:
        after = replay.advance(script, RolloutState(*lanes), now[0], with_residuals=with_residuals)[0]
        return after, [after.state]

    return scan(step, replay.start(script, rows[0], torch.zeros(1, *actions.shape[1:3], 1)), [rows])[1][0]


def logged_actions(replay: Replay, rows: Tensor) -> Tensor:
    return replay.row(rows.flatten()).action.unflatten(0, rows.shape)


def step_responses(log: LogSample, replay: Replay) -> np.ndarray:
    """Returns [steps, members, actions, states]: how far a state moves, in its units, when an action is one unit
    higher.

    It is the mean over logged moments, of the change from what really followed. Each step is small, and is towards the
    middle of the logged actions, where the model is best known.
    """
    steps = int(np.clip(3 * replay.model.dynamics.reach, 60, LONGEST_RESPONSE))
    rows = windows(log, np.ones(len(log), bool), steps, _STARTS)
    logged, (middle, spread) = logged_actions(replay, rows), replay.units[:, replay.states :]
    size = torch.where(logged[0] > middle, -0.2, 0.2) * spread  # [scenarios, actions]
    offsets = torch.cat([0 * size[None], torch.eye(size.shape[1])[:, None] * size])
    unbounded = replace(replay, model=replace(replay.model, bounds=torch.tensor([[-1e6], [1e6]])))
    states = open_loop(unbounded, rows, logged[:, None] + offsets, with_residuals=True)
    rise = (states[:, :, 1:] - states[:, :, :1]) / size.T[..., None] * replay.units[1, : replay.states]
    return rise.mean(3).numpy()


@dataclass(frozen=True)
class _Kicked:
    """Adds `kick` [policies, 1, actions] to a driver's first action, unknown to that driver."""

    driver: Driver
    kick: Tensor

    @property
    def memory_width(self) -> int:
        return self.driver.memory_width + 1

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        own, count = memory[..., :-1], memory[..., -1:]
        action, own = self.driver.step(state, last_action - self.kick * (count == 1), own)
        return action + self.kick * (count == 0), torch.cat([own, count + 1], dim=-1)


@torch.no_grad()
def closed_loop_pulses(log: LogSample, replay: Replay, driver: Driver, action: int) -> np.ndarray:
    """Returns [steps, members, states + 1]: how the states and then the action answer a pulse on it, under a driver."""
    rows = windows(log, np.ones(len(log), bool), LONGEST_RESPONSE, _STARTS)
    kick = torch.zeros(2, 1, replay.units.shape[1] - replay.states)
    kick[1, 0, action] = 0.2 * replay.units[1, replay.states + action]
    kicked = _Kicked(driver, kick)

    def step(carried: Sequence[Tensor], now: Sequence[Tensor]) -> tuple[RolloutState, list[Tensor]]:
        lanes = RolloutState(*carried)
        both = torch.cat([replay.in_units(lanes.state), lanes.action[..., action : action + 1]], dim=-1)
        return replay.advance(kicked, lanes, now[0])[0], [(both[:, 1] - both[:, 0]).mean(1)]

    first = replay.start(kicked, rows[0], torch.zeros(1, 2, rows.shape[1], kicked.memory_width))
    return scan(step, first, [rows])[1][0].numpy()


def unmoved_states(log: LogSample, replay: Replay, among: np.ndarray) -> np.ndarray:
    """Marks the states that the actions do not move, such as the weather. Two different actions, held for many steps,
    move them far less than they move anyway; or their own past foretells them as well as the whole model does.
    """
    dataset, rows = log.dataset, windows(log, among, int(np.clip(replay.model.dynamics.reach, 20, 100)), 256)
    drawn = torch.from_numpy(np.random.default_rng(1).choice(np.flatnonzero(among), (2, rows.shape[1])))
    ends = open_loop(replay, rows, logged_actions(replay, drawn)[None], with_residuals=True)[-1].mean(0)
    by_actions = (ends[0] - ends[1]).square().mean(0).sqrt().numpy()
    anyway = (replay.logged.next_state[rows[-1]].numpy() - log.signals[rows[0].numpy(), : replay.states]).std(axis=0)
    unmoved, known = by_actions < anyway / 3, np.flatnonzero(among & log.warm & ~log.data.terminal)[-20_000:]
    follows = follows_the_actions(
        replace(log.data, state=log.state, next_state=log.next_state).take(np.flatnonzero(among))
    )
    for state in np.flatnonzero(~unmoved & ~follows)[:_MOST_TESTED] if len(known) > 100 else ():
        past = in_differences(along_log(log.signals[:, [state]], log.follows, tap_rates(2, 10, 2)), 1)
        alone = Ridge(past[known], log.changes[known, state, None]).error[0]
        unmoved[state] = alone < 1.02 * replay.logged.residual[:, known, state].mean(0).square().mean()
    # However slowly a state answers, to take it from the log would make any action free of its consequences.
    shape = replay.states, len(dataset.action_names)
    judged = [column for column in range(replay.states) if dataset.reward.reads(column, *shape)]
    judged += [law.measurement for law in dataset.control.laws] + [pair[0] for pair in dataset.control.compared]
    unmoved[[*judged, *dataset.control.moved]] = False
    return unmoved if dataset.reward.text else unmoved & ~follows
