"""Implements implicit Q-learning (Kostrikov et al. 2021), which values only logged actions.

A continuous actor is deterministic. A discrete one gives the log odds of each choice, and the critics see it one-hot.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from wakeline.compute.networks import Layers
from wakeline.compute.transition_table import Batch
from wakeline.policies.learner import Learner, Metrics, critic_metrics, setting

TEMPERATURE_PER_WEIGHT = 0.3  # So that one range of conservative_weight suits every learner.
LARGEST_LOG_WEIGHT = 4.6  # The paper clips the advantage's weight at 100.


class IQL(Learner):
    """IQL clones the logged actions, each weighted by its advantage over an upper expectile of the state's value."""

    action_kinds = ("continuous", "discrete")

    @dataclass(frozen=True)
    class Settings:
        expectile: float = setting(0.8, "Nearer to 1, a state is valued more by its best logged actions.")

    def _trained_critics(self, critics: Layers) -> Layers:
        """The state value is a third critic that is shown no action, so all three are one batched product."""
        return [torch.cat([layer, layer[:1]]) for layer in critics]

    def _part(self, critics: Layers, own: slice) -> Layers:
        return [layer.unflatten(0, (self.size, 3))[:, own].flatten(0, 1) for layer in critics]

    def losses(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Metrics]:
        no_action = torch.zeros_like(batch.action)
        with torch.no_grad():
            target_q = self.q(self._part(self.target_critics, slice(2)), batch.state, batch.action)
            value = self._part(self.frozen_critics, slice(2, 3))
            next_v = self.architecture.q(value, batch.next_state, no_action.expand(self.size, -1, -1))
            target = batch.reward + self.config.discount * (1 - batch.terminal) * next_v

        actions = torch.stack([batch.action, batch.action, no_action] * self.size)
        values = self.architecture.q(self.critics, batch.state, actions, torch.is_grad_enabled()).view(self.size, 3, -1)
        q, v = values[:, :2], values[:, 2]
        metrics = critic_metrics(q, q - target[:, None])
        advantage = target_q.amin(1) - v
        expectile = torch.where(advantage > 0, self.settings.expectile, 1 - self.settings.expectile)
        critic_loss = metrics["td_mse"] + (expectile * advantage.square()).mean(1)

        temperature = TEMPERATURE_PER_WEIGHT * self.weight[:, None] + 1e-6
        weight = (advantage.detach() / temperature).clamp(max=LARGEST_LOG_WEIGHT).exp()
        actor_loss = (weight * self.cloning_error(batch)).mean(1)
        return critic_loss + actor_loss, metrics | {"actor_loss": actor_loss, "critic_loss": critic_loss}
