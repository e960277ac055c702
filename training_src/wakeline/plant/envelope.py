"""The range of each state that the log vouches for.

Plants trip when one variable passes a limit, and a limit that the log never reached leaves no trace in it.
A model then says that further is better for ever, so a policy must pay for going there.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.transition_table import Batch

RARE_SHARE = 0.001
# In standard deviations. Where the outer hundredth of the rows is thinner than WALL, or the last value is commoner
# than the one before, they pile up against a natural bound, such as an empty tank. That needs no envelope.
WALL, NARROWEST_TAIL = 0.05, 0.25
MODEL_ERROR = 0.1  # How far a rollout may pass a value by error alone.


@dataclass(frozen=True)
class OperatingEnvelope:
    """Each tensor is [2, states]: for minus the standardised state, then for the state."""

    start: Tensor
    farthest: Tensor  # Of any logged row.
    slope: Tensor  # 0 where there is no envelope.
    price: float  # The span of the logged rewards.

    @classmethod
    def around(cls, logged: Batch, external: Tensor) -> Self:
        sides = torch.stack([-logged.state, logged.state], dim=1).numpy()
        thin, start, farthest = torch.from_numpy(np.quantile(sides, [0.99, 1 - RARE_SHARE, 1], axis=0)).float()
        extreme = sides == sides.max(axis=0)
        runner_up = sides == np.where(extreme, -np.inf, sides).max(axis=0)
        piled_up = torch.from_numpy(extreme.sum(axis=0) >= np.maximum(3, runner_up.sum(axis=0)))
        slope = ((farthest - thin > WALL) & ~piled_up & ~external) / (farthest - start).clamp(min=NARROWEST_TAIL)
        low, high = np.quantile(logged.reward.numpy(), [0.01, 0.99]).tolist()
        return cls(start, farthest, slope, high - low or abs(high))

    def penalty(self, state: Tensor) -> Tensor:
        """[..., states] to a cost in reward units: nothing inside, and `price` about where the log ends."""
        below, above = (-state - self.start[0]).relu(), (state - self.start[1]).relu()
        return self.price * torch.addcmul(below * self.slope[0], above, self.slope[1]).amax(-1)

    def passed(self, state: Tensor) -> Tensor:
        """[..., states] to whether any is beyond every logged row."""
        return (
            ((torch.stack([-state, state], dim=-2) > self.farthest + MODEL_ERROR) & (self.slope > 0))
            .flatten(-2)
            .any(-1)
        )
