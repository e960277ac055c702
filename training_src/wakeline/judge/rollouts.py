"""A policy's return, estimated by driving the plant model through the logged scenarios."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wakeline.judge.plant import NETWORKS, Plant
from wakeline.judge.scenarios import Scenarios
from wakeline.learners.cql import act
from wakeline.learners.networks import Layers


class Estimate(NamedTuple):
    """[members], in reward units. The spread ranks candidates; it is far too narrow for an interval."""

    mean: Tensor
    spread: Tensor


@dataclass(frozen=True)
class Judge:
    plant: Plant
    scenarios: Scenarios
    residuals: Tensor  # [networks, rows, states], on held-out episodes
    external: Tensor  # [states]

    @torch.no_grad()
    def estimate(self, actors: Layers) -> Estimate:
        """Every call draws the same noise, so that policies differ only by what they do."""
        members, (steps, count, states) = len(actors[0]), self.scenarios.logged.shape
        draws = torch.randint(self.residuals.shape[1], (steps, count), generator=torch.Generator().manual_seed(0))
        draws = draws.to(self.residuals.device)
        shape = (NETWORKS, members, count)
        state = self.scenarios.logged[0].expand(*shape, states)
        running = state.new_ones(shape)
        returns = state.new_zeros(shape, dtype=torch.float64)
        for step in range(steps):
            state = torch.where(self.external, self.scenarios.logged[step], state)
            action = act(actors, state.transpose(0, 1).reshape(members, -1, states))
            action = action.view(members, NETWORKS, count, -1).transpose(0, 1)
            noise = self.residuals[:, draws[step]].repeat(1, members, 1)
            state, reward, goes_on = self.plant.step(state.flatten(1, 2), action.flatten(1, 2), noise)
            state = state.view(*shape, states)
            returns += running * reward.view(shape) * self.scenarios.weight[step]
            if self.plant.can_end:
                running = running * goes_on.view(shape)
        by_network = returns.sum(2)
        return Estimate(by_network.mean(0), by_network.std(0))
