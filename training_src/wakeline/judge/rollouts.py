"""Driving the plant model through the logged scenarios."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wakeline.judge.fence import Fence
from wakeline.judge.plant import NETWORKS, Plant
from wakeline.judge.scenarios import Scenarios

# Standardised states [members, batch, states] to scaled actions [members, batch, actions].
Driver = Callable[[Tensor], Tensor]


class Drive(NamedTuple):
    returns: Tensor  # [networks, members, scenarios]
    tolls: Tensor  # The same shape: what the fence would take off them.
    # If asked for, each step's states, actions and chance of still running, shaped like `returns`.
    visited: list[tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Simulation:
    plant: Plant
    scenarios: Scenarios
    residuals: Tensor  # [networks, rows, states], on episodes that the plant was not fitted to
    external: Tensor  # [states]
    fence: Fence

    def rate(self, driver: Driver, members: int) -> tuple[Tensor, Tensor]:
        """What each member is ranked by: its mean return, less tolls and the networks' spread. Then that spread."""
        drive = self.drive(driver, members)
        by_network = (drive.returns - drive.tolls).mean(2)
        return by_network.mean(0) - by_network.std(0), by_network.std(0)

    @torch.no_grad()
    def drive(self, driver: Driver, members: int = 1, trace: bool = False) -> Drive:
        """Every call draws the same noise, so that policies differ only by what they do."""
        steps, count, states = self.scenarios.logged.shape
        draws = torch.randint(
            self.residuals.shape[1], (steps, NETWORKS, 1, count), generator=torch.Generator().manual_seed(0)
        )
        draws, network = (
            draws.to(self.residuals.device),
            torch.arange(NETWORKS, device=self.residuals.device)[:, None, None],
        )
        shape = (NETWORKS, members, count)
        state = self.scenarios.logged[0].expand(*shape, states)
        running, returns = state.new_ones(shape), state.new_zeros(shape, dtype=torch.float64)
        tolls, visited = torch.zeros_like(returns), []
        for step in range(steps):
            state = torch.where(self.external, self.scenarios.logged[step], state)
            action = driver(state.transpose(0, 1).reshape(members, -1, states))
            action = action.view(members, NETWORKS, count, -1).transpose(0, 1)
            if trace:
                visited.append((state, action, running * (self.scenarios.weight[step] > 0)))
            noise = self.residuals[network, draws[step]].expand(*shape, states)
            state, reward, goes_on = self.plant.step(state.flatten(1, 2), action.flatten(1, 2), noise.flatten(1, 2))
            state = state.view(*shape, states)
            weight = running * self.scenarios.weight[step]
            returns.addcmul_(weight, reward.view(shape))
            tolls.addcmul_(weight, self.fence.toll(state))
            running = running * goes_on.view(shape)
        return Drive(returns, tolls, visited)
