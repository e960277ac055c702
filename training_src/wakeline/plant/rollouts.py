"""Driving the plant model through the logged scenarios."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.plant.envelope import OperatingEnvelope
from wakeline.plant.model import NETWORKS, PlantModel
from wakeline.plant.scenarios import Scenarios

# Standardised states [members, batch, states] to scaled actions [members, batch, actions].
Driver = Callable[[Tensor], Tensor]


class Rollouts(NamedTuple):
    returns: Tensor  # [networks, members, scenarios]
    penalties: Tensor  # The same shape: what the envelope would take off them.
    # If asked for, each step's states, actions and chance of still running, shaped like `returns`.
    visited: list[tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Simulation:
    plant: PlantModel
    scenarios: Scenarios
    residuals: Tensor  # [networks, rows, states], on episodes that the plant was not fitted to
    external: Tensor  # [states]
    envelope: OperatingEnvelope

    def rater(self, driver: Driver, members: int) -> Callable[[], tuple[Tensor, Tensor]]:
        """Gives each member's rating: its mean return, less penalties and the networks' spread. Then that spread.

        The step is captured, so `driver` must be torch alone, and its weights must change in place.
        """
        rollout = _Rollout(self, driver, members)
        step = Captured(rollout.step, self.residuals.device)

        def rate() -> tuple[Tensor, Tensor]:
            for _ in rollout.restart():
                step()
            by_network = (rollout.returns - rollout.penalties).mean(2)
            return by_network.mean(0) - by_network.std(0), by_network.std(0)

        return rate

    def roll_out(self, driver: Driver, members: int = 1, trace: bool = False) -> Rollouts:
        rollout, visited = _Rollout(self, driver, members), []
        for _ in rollout.restart():
            step = rollout.step()
            if trace:
                visited.append(step)
        return Rollouts(rollout.returns, rollout.penalties, visited)


class _Rollout:
    """Every one draws the same noise, so that policies differ only by what they do."""

    def __init__(self, simulation: Simulation, driver: Driver, members: int) -> None:
        self._simulation, self._driver = simulation, driver
        steps, count, states = simulation.scenarios.logged.shape
        rows, device = simulation.residuals.shape[1], simulation.residuals.device
        draws = torch.randint(rows, (steps, NETWORKS, count), generator=torch.Generator().manual_seed(0))
        self._draws = (draws + rows * torch.arange(NETWORKS)[:, None]).flatten(1).to(device)
        self._residuals = simulation.residuals.reshape(-1, states)
        self._now = torch.zeros(1, dtype=torch.long, device=device)
        self._state = torch.empty(NETWORKS, members, count, states, device=device)
        self._running = torch.empty(NETWORKS, members, count, device=device)
        self.returns, self.penalties = torch.empty(2, NETWORKS, members, count, dtype=torch.float64, device=device)

    def restart(self) -> range:
        """Returns the steps to take."""
        self._state.copy_(self._simulation.scenarios.logged[0])
        self._running.fill_(1)
        for counter in (self._now, self.returns, self.penalties):
            counter.zero_()
        return range(len(self._draws))

    @torch.no_grad()
    def step(self) -> tuple[Tensor, Tensor, Tensor]:
        simulation, (_, members, count, states) = self._simulation, self._state.shape
        tables = (simulation.scenarios.logged, simulation.scenarios.weight, self._draws)
        logged, share, draws = (table.index_select(0, self._now)[0] for table in tables)
        state = torch.where(simulation.external, logged, self._state)
        action = self._driver(state.transpose(0, 1).reshape(members, -1, states))
        action = action.view(members, NETWORKS, count, -1).transpose(0, 1)
        noise = self._residuals.index_select(0, draws).view(NETWORKS, 1, count, states).expand_as(state)
        after, reward, goes_on = simulation.plant.step(state.flatten(1, 2), action.flatten(1, 2), noise.flatten(1, 2))
        self._state.copy_(after.view_as(state))
        weight, running = self._running * share, self._running * (share > 0)
        self.returns.addcmul_(weight, reward.view_as(weight))
        self.penalties.addcmul_(weight, simulation.envelope.penalty(self._state))
        self._running.mul_(goes_on.view_as(weight))
        self._now.add_(1)
        return state, action, running
