"""Clones behaviour, which gives the logged controller without its noise."""

import torch
from torch import Tensor

from wakeline.compute.transition_table import Batch
from wakeline.policies.learner import Config, Learner, Metrics


class Cloning(Learner):
    """Cloning takes the median logged action, or the likeliest discrete one."""

    action_kinds = ("continuous", "discrete")
    searched = ("actor_learning_rate",)

    @classmethod
    def critic_count(cls, config: Config) -> int:
        return 0

    def losses(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Metrics]:
        loss = self.cloning_error(batch).mean(1)
        return loss, {"actor_loss": loss}
