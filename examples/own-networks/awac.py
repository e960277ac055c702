"""A learner: advantage-weighted actor-critic (Nair et al. 2020), with a deterministic actor."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wakeline import Batch, Learner, setting


class AWAC(Learner):
    """AWAC clones the logged actions, each weighted by how much better it is than the actor's own."""

    @dataclass(frozen=True)
    class Settings:
        largest_weight: float = setting(100.0, "No row counts for more than this many.")

    def losses(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.no_grad():
            next_q = self.q(self.target_critics, batch.next_state, self.act(self.actor, batch.next_state)).amin(1)
            target = batch.reward + self.config.discount * (1 - batch.terminal) * next_q  # [members, batch]
            value = self.q(self.critics, batch.state, self.act(self.actor, batch.state)).amin(1)

        q = self.q(self.critics, batch.state, batch.action)  # [members, 2, batch]
        critic_loss = (q - target[:, None]).square().mean((1, 2))

        temperature = 0.3 * self.weight[:, None]  # Each member has its own conservative_weight.
        weight = ((q.detach().amin(1) - value) / temperature).exp().clamp(max=self.settings.largest_weight)
        actor_loss = (weight * self.cloning_error(batch)).mean(1)
        return critic_loss + actor_loss, {"td_mse": critic_loss, "actor_loss": actor_loss}
