"""Behaviour cloning: the logged controller without its noise."""

import torch
from torch import Tensor

from wakeline.compute.networks import forward
from wakeline.compute.transition_table import Batch
from wakeline.policies.learners.population import Config, Learner, Metrics, act


class Cloning(Learner):
    settings = ("actor_learning_rate",)

    @staticmethod
    def _critic_shape(config: Config) -> tuple[int, int]:
        return 0, 0

    def losses(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Metrics]:
        state = batch.state.expand(self.size, -1, -1)
        if self.config.discrete:
            loss = -(forward(self.actor, state).log_softmax(-1) * batch.action).sum(-1).mean(1)
        else:
            loss = (act(self.actor, state) - batch.action).square().sum(-1).mean(1)
        return loss, {"actor_loss": loss}
