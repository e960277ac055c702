"""Holds the job's limits and its bad days, as the search weighs them."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from wakeline.logs.episodes.limits import Limit
from wakeline.plant.replay import with_torch

# Of the share that may pass. The rest is room for the model's error, and for the verdict's interval.
AIMED_SHARE = 0.5
LEAST_SHARE = 0.001  # A replay is too short to tell smaller shares apart.
WORST_SHARE = 0.1  # The bad days are the worst tenth, as the docs promise.


@dataclass(frozen=True)
class Constraints:
    limits: list[Limit]
    aims: Tensor  # For each, the share of the steps that may pass it in the model.
    price: float  # The span of the logged rewards.

    @classmethod
    def of(cls, limits: list[Limit], price: float) -> Self | None:
        aims = torch.tensor([AIMED_SHARE * limit.spec.share for limit in limits])
        return cls(limits, aims, price or 1.0) if limits else None

    def excess(self, state: Tensor, action: Tensor) -> Tensor:
        """Returns the excess [..., limits], from the present states and the actions in the log's units."""
        rows = torch.cat([state, action], dim=-1)
        each = [limit.excess(rows.flatten(0, -2), with_torch) for limit in self.limits]
        return torch.stack(each, dim=-1).nan_to_num(1.0, 1e3, -1e3).view(*rows.shape[:-1], -1)

    def cost(self, share: Tensor, depth: Tensor) -> Tensor:
        """Returns the cost for a step: nothing within the aims, and more than any reward at twice an aim. `depth` is
        the mean excess.
        """
        over = (share - self.aims).relu() / self.aims.clamp(min=LEAST_SHARE)
        return self.price * (2 * over.square().log1p() + 10 * depth * (over > 0)).sum(-1)


def with_bad_days(returns: Tensor, lengths: Tensor, weight: float) -> Tensor:
    """Returns a weight for each of `returns` [..., runs]: 1 on average, and more for the worst tenth by their reward a
    step.
    """
    count = math.ceil(WORST_SHARE * returns.shape[-1])
    worst = (returns / lengths).topk(count, largest=False).indices
    return torch.full_like(returns, 1 - weight).scatter_(-1, worst, 1 - weight + weight * returns.shape[-1] / count)
