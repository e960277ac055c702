"""Implements counterfactual replay: the log's own set points, loads and residuals, with another controller in charge.

A residual is what the model missed of a logged step. It is added back at that step, so the logged actions give back the
log exactly, and a policy differs from the log only by what the model makes of its other actions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.delay_line import advanced
from wakeline.compute.scan import scan
from wakeline.logs.episodes.reward import RewardFormula
from wakeline.plant.log_sample import LogSample
from wakeline.plant.model import Logged, PlantModel

_TORCH_NAMES = {"power": "pow", "absolute": "abs", "equal": "eq"}


class Driver(Protocol):
    """This steps one or more policies. Tensors are [members, policies, scenarios, columns], in the log's units."""

    @property
    def memory_width(self) -> int: ...

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the action, and the next memory."""


class RolloutState(NamedTuple):
    """Holds each rollout at one step, with its action chosen and not yet applied. Tensors are as a driver's."""

    state: Tensor  # Standardised.
    seen: Tensor  # What the policy is given: the state in the log's units, and any history.
    action: Tensor
    last_action: Tensor  # Standardised.
    others: Tensor  # Likewise.
    line: Tensor
    outcome_line: Tensor
    memory: Tensor
    support: Tensor  # What an ensemble keeps of how far the policy has strayed. A replay keeps nothing.


class Outcome(NamedTuple):
    """Holds what a model makes of one step. The parts are as those of `RolloutState`."""

    state: Tensor
    others: Tensor
    line: Tensor
    outcome_line: Tensor
    goes_on: Tensor | None  # The chance of that, if the process can end.
    support: Tensor


class LoggedRow(NamedTuple):
    seen: Tensor
    action: Tensor
    next_state: Tensor  # Standardised.
    unexplained: Tensor  # Of the reward: what the formula does not give, such as what happened between two steps.
    ended: Tensor


@dataclass(frozen=True)
class Replay:
    family: ClassVar[str] = "replay"

    model: PlantModel
    logged: Logged
    table: Tensor  # For each row, the parts of a `LoggedRow`.
    fitted: Tensor  # Whether the model learned from each row.
    before: Tensor  # Each row's last one, or itself.
    others: Tensor  # [rows, others], standardised
    units: Tensor  # [2, states + actions]
    formula: RewardFormula  # Without its rows.
    worst_reward: float
    best_reward: float  # A reward that networks have learned is no guide beyond the logged ones.
    gain_factor: Tensor | None = None  # [members, 1, 1, 1]: each member's plant has its gain multiplied by this.
    move_costs: Tensor | None = None  # For a move of one deviation in each action.

    @classmethod
    def of(cls, log: LogSample, fitted: np.ndarray, model: PlantModel, logged: Logged) -> Self:
        data, formula = log.data, log.reward
        seen, action, reward, ended, others, units = (
            torch.from_numpy(np.array(part, np.float32))
            for part in (data.state, data.action, data.reward, data.terminal, formula.others, log.units)
        )
        scaled = (others - model.other_units[0]) / model.other_units[1]
        parts = torch.from_numpy(log.before), scaled, units, formula.take(np.arange(0)), float(data.reward.min())
        best = float(data.reward.max()) if model.outcomes and model.outcomes.networks else np.inf
        replay, states = cls(model, logged, seen, torch.from_numpy(fitted), *parts, best), log.state.shape[1]
        next_action = action if formula.next_action is None else torch.from_numpy(formula.next_action).float()
        earned = replay._earned(seen[:, :states], action, replay.in_units(logged.next_state), next_action, others)
        if formula.move_costs is not None:
            replay = replace(replay, move_costs=torch.from_numpy(formula.move_costs).float() * units[1, states:])
            earned = earned - replay._wear(replay.scaled(action), replay.scaled(action[replay.before]))
        row = LoggedRow(seen, action, logged.next_state, (reward - earned)[:, None], ended[:, None])
        return replace(replay, table=torch.cat(row, dim=1))

    @property
    def members(self) -> int:
        return len(self.logged.residual)

    @property
    def states(self) -> int:
        return len(self.model.external)

    def first(self, count: int) -> Self:
        logged = self.logged._replace(residual=self.logged.residual[:count], ending=self.logged.ending[:count])
        return replace(
            self,
            model=self.model.first(count),
            logged=logged,
            gain_factor=None if self.gain_factor is None else self.gain_factor[:count],
        )

    def shuffle_residuals(self, rows: Tensor) -> Self:
        """Each member meets the residuals of others among these rows. Set points and logged loads stay in place."""
        residual, moved = self.logged.residual.clone(), torch.cat([~self.model.external, self.model.other_units[2] > 0])
        for member in range(self.members):
            others = residual[member, rows.roll((2 * member + 1) * len(rows) // (2 * self.members))]
            residual[member, rows] = torch.where(moved, others, residual[member, rows])
        return replace(self, logged=self.logged._replace(residual=residual))

    def distrust(self, lanes: RolloutState) -> Tensor | None:
        """Returns for each lane how far it has strayed from the logging policies, from 0 to 1.

        A replay does not say.
        """
        return None

    def in_units(self, state: Tensor) -> Tensor:
        return torch.addcmul(self.units[0, : self.states], state, self.units[1, : self.states])

    def scaled(self, action: Tensor) -> Tensor:
        return (action - self.units[0, self.states :]) / self.units[1, self.states :]

    def row(self, rows: Tensor) -> LoggedRow:
        widths = [self.units.shape[1] - self.states, self.states, 1, 1]
        return LoggedRow(*self.table.index_select(0, rows).split([self.table.shape[1] - sum(widths), *widths], dim=1))

    def watch(self, driver: Driver, rows: Tensor, policies: int) -> Tensor:
        """Returns the memory that a driver has after seeing these rows [steps, scenarios] go by, other than those below
        0.
        """
        memory = self.table.new_zeros(1, policies, rows.shape[1], driver.memory_width)

        def step(carried: Sequence[Tensor], now: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            return [torch.where(now[1][:, None], self.ask(driver, now[0], carried[0])[1], carried[0])], []

        return scan(step, [memory], [rows.clamp(min=0), rows >= 0])[0][0] if driver.memory_width else memory

    def ask(self, driver: Driver, rows: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Returns what a driver would do in logged rows.

        Before a run's first row, the action is taken to be the same.
        """
        given = self.row(rows).seen, self.row(self.before.index_select(0, rows)).action
        seen, last_action = (part.expand(*memory.shape[:-1], -1) for part in given)
        return driver.step(seen, last_action, memory)

    def start(self, driver: Driver, rows: Tensor, memory: Tensor) -> RolloutState:
        row, before = self.row(rows), self.before.index_select(0, rows)
        action, memory = self.ask(driver, rows, memory)
        state = (row.seen[:, : self.states] - self.units[0, : self.states]) / self.units[1, : self.states]
        last_action, others = self.scaled(self.row(before).action), self.others.index_select(0, before)
        lines = (line.index_select(0, before) for line in (self.logged.line, self.logged.outcome_line))
        parts = state, row.seen, action, last_action, others * (before != rows)[:, None], *lines, memory
        parts += (self._first_support(rows),)
        return RolloutState(*(part.expand(self.members, *memory.shape[1:-1], -1) for part in parts))

    def advance(
        self, driver: Driver, lanes: RolloutState, rows: Tensor, own: Tensor | float = 1.0, with_residuals: bool = True
    ) -> tuple[RolloutState, Tensor, Tensor | None]:
        """Moves every lane on by one step. Also gives each lane's reward, and its chance of going on if the process can
        end.
        """
        model, row, states, applied = self.model, self.row(rows), self.states, self.scaled(lanes.action)
        state, others, line, outcome_line, goes_on, support = self._outcome(
            lanes, rows, row, applied, own, with_residuals
        )
        now, after, width = lanes.seen[..., :states], self.in_units(state), lanes.seen.shape[-1]
        history = [now, lanes.action, lanes.seen[..., states:]]
        seen = after if width == states else torch.cat([after, *history], dim=-1)[..., :width]
        next_action, memory = driver.step(seen, lanes.action, lanes.memory)
        outcomes = torch.addcmul(model.other_units[0], others, model.other_units[1])
        reward = self._earned(now, lanes.action, after, next_action, outcomes) + row.unexplained[:, 0]
        if self.move_costs is not None:
            reward = reward - self._wear(applied, lanes.last_action)
        return (
            RolloutState(state, seen, next_action, applied, others, line, outcome_line, memory, support),
            reward,
            goes_on,
        )

    def _first_support(self, rows: Tensor) -> Tensor:
        return self.table.new_zeros(len(rows), 0)

    def _outcome(
        self,
        lanes: RolloutState,
        rows: Tensor,
        row: LoggedRow,
        applied: Tensor,
        own: Tensor | float,
        with_residuals: bool,
    ) -> Outcome:
        """`applied` is the standardised action that is paid for. A strained plant feels another."""
        model, states = self.model, self.states
        action = (
            applied if self.gain_factor is None else self.scaled(torch.lerp(row.action, lanes.action, self.gain_factor))
        )
        signals = torch.cat([lanes.state, action], dim=-1)
        residual = self.logged.residual.index_select(1, rows)[:, None]
        line = advanced(lanes.line, model.dynamics_inputs(signals), model.dynamics.rates)
        output = _predicted(
            model.dynamics, line, *(model.indicators(lanes.state, action) if model.takes_indicators else ())
        )
        state = lanes.state + output[..., :-1] @ model.placed
        state = (state + residual[..., :states] if with_residuals else state).clamp(model.bounds[0], model.bounds[1])
        state = torch.where(model.external, row.next_state, state)

        others, outcome_line = residual[..., states:].expand_as(lanes.others), lanes.outcome_line
        if model.outcomes:
            outcome_line = advanced(
                outcome_line,
                signals if self.gain_factor is None else torch.cat([lanes.state, applied], dim=-1),
                model.outcomes.rates,
            )
            extras = model.outcome_extras(lanes.state, state, applied, lanes.last_action, lanes.others)
            others = torch.addcmul(
                others, _predicted(model.outcomes, outcome_line, extras)[..., :-1], model.other_units[2]
            )
        goes_on = self._goes_on(output[..., -1], rows, row.ended[:, 0], own) if model.can_end else None
        return Outcome(state, others, line, outcome_line, goes_on, lanes.support)

    def _wear(self, action: Tensor, before: Tensor) -> Tensor:
        assert self.move_costs is not None
        return ((action - before).abs() * self.move_costs).sum(-1)

    def _goes_on(self, odds: Tensor, rows: Tensor, ended: Tensor, own: Tensor | float) -> Tensor:
        """The log's luck is kept here too: the same chance of an end gives the same end."""
        chance, logged = odds.sigmoid(), self.logged.ending.index_select(1, rows)[:, None] * own
        survived = (1 - chance) / (1 - logged).clamp(min=1e-6)
        return torch.where(ended * own > 0, 1 - chance / logged.clamp(min=1e-30), survived).clamp(0, 1)

    def _earned(self, state: Tensor, action: Tensor, after: Tensor, next_action: Tensor, others: Tensor) -> Tensor:
        """Where a step stands for several rows, the state is taken to move evenly through them, and the action not."""
        earned, count = self.formula.function(with_torch), self.formula.rows_per_step

        def in_one_row(*parts: Tensor) -> Tensor:
            table = torch.cat([*parts, others], dim=-1)
            return earned(table.flatten(0, -2)).view(table.shape[:-1])

        if self.formula.text is None:
            return others[..., 0].clamp(max=self.best_reward)
        if count == 1:
            reward = in_one_row(state, action, after, next_action)
        else:
            early, later, last = (torch.lerp(state, after, share) for share in (0.5 - 1 / count, 0.5, 1 - 1 / count))
            reward = (count - 1) * in_one_row(early, action, later, action) + in_one_row(
                last, action, after, next_action
            )
        return reward.nan_to_num(self.worst_reward, self.worst_reward, self.worst_reward)


def _predicted(predictor: Callable[[Tensor], Tensor], line: Tensor, *extras: Tensor) -> Tensor:
    inputs = torch.cat([line, *extras], dim=-1) if extras else line
    return predictor(inputs.flatten(1, 2)).unflatten(1, inputs.shape[1:3])


def with_torch(function: Callable[..., Any], *values: Any) -> Any:
    """Does a reward's arithmetic, with a gradient, and on any device."""
    like = next((value for value in values if isinstance(value, Tensor)), None)
    if like is None:
        return float(function(*values))
    tensors = [value if isinstance(value, Tensor) else like.new_full((), float(value)) for value in values]
    if function is np.where:
        tensors[0] = tensors[0] != 0
    return getattr(torch, _TORCH_NAMES.get(function.__name__, function.__name__))(*tensors).float()
