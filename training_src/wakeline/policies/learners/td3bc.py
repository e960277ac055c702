"""Implements TD3+BC (Fujimoto and Gu 2021) with two of ReBRAC's changes (Tarasov et al. 2023).

The critics have layer normalisation, which curbs their extrapolation, and the cloning penalty is in the
critics' target as well as in the actor's loss. A small actor steps at every update. A large one
steps at every second, as in TD3, since there its step costs most of an update.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from wakeline.compute.transition_table import Batch, TransitionTable
from wakeline.policies.architecture import decided
from wakeline.policies.learner import Learner, Metrics, critic_metrics

PENALTY_PER_WEIGHT = 0.1  # So that one range of conservative_weight suits every learner.
SMOOTHING_NOISE, SMOOTHING_CLIP = 0.2, 0.5  # TD3's own, for the target's action.
NARROWEST_TO_DELAY = 128  # Hidden units.


class TD3BC(Learner):
    """TD3+BC climbs its critics, and pays for the squared distance from the logged action."""

    normalised_critics = True
    _actor_rests = False  # Set while an update that needs no gradient of the actor is made.

    @property
    def delayed_pace(self) -> float | None:
        """Gives the factor on the actor's rate if that steps only at every second update, and else None."""
        return 2.0 if self.config.hidden_units >= NARROWEST_TO_DELAY else None

    def _actor_pace(self, updates: Tensor | int) -> Tensor | float:
        return 1.0 if self.delayed_pace is None else updates % 2 * self.delayed_pace

    def captured_update(self, transitions: TransitionTable) -> Callable[[], tuple[list[str], Tensor]]:
        """A GPU is not asked whose turn it is, since that would make the host wait for it."""
        if self.delayed_pace is None or self.device.type != "cpu":
            return super().captured_update(transitions)
        both, critics_alone = super().captured_update(transitions), super().captured_update(transitions)

        def update() -> tuple[list[str], Tensor]:
            self._actor_rests = not self.optimiser.steps.item() % 2
            try:
                return critics_alone() if self._actor_rests else both()
            finally:
                self._actor_rests = False

        return update

    def _penalties(self) -> tuple[Tensor, Tensor | float, float]:
        """Returns the actor's penalty and the critics', and what is added to a value before the actor's loss is divided
        by its size.
        """
        penalty = PENALTY_PER_WEIGHT * self.weight[:, None]
        return penalty, penalty, 0.0

    def _anchor(self, batch: Batch) -> Tensor:
        """Returns what the actor is held near. A clone's action has none of the log's noise, whose mean a limit may
        bias.
        """
        return batch.action if self.clone is None else self.act(self.clone, batch.state)

    def losses(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Metrics]:
        actor_penalty, critic_penalty, offset = self._penalties()
        with torch.no_grad():
            noise = SMOOTHING_NOISE * torch.randn(batch.action.shape, generator=generator, device=self.device)
            next_action = self.act(self.target_actor, batch.next_state)
            next_action = (next_action + noise.clamp(-SMOOTHING_CLIP, SMOOTHING_CLIP)).clamp(-1, 1)
            next_q = self.q(self.target_critics, batch.next_state, next_action).amin(1)
            # After an episode's last transition there is no logged action to stray from.
            strayed = (decided(next_action, self.config.mixed) - batch.next_action).square().sum(-1).nan_to_num(0)
            target = batch.reward + self.config.discount * (1 - batch.terminal) * (next_q - critic_penalty * strayed)

        q = self.q(self.critics, batch.state, batch.action)
        metrics = critic_metrics(q, q - target[:, None])

        metrics["critic_loss"] = metrics["td_mse"]
        if self._actor_rests:
            return metrics["td_mse"], metrics | {"actor_loss": torch.zeros_like(self.weight)}

        action = self.act(self.actor, batch.state)
        q_own = self.q(self.frozen_critics, batch.state, action).amin(1)
        q_size = (q_own.detach() + offset).abs().mean(1, keepdim=True) + 1e-6
        actor_loss = (actor_penalty * (action - self._anchor(batch)).square().sum(-1) - q_own / q_size).mean(1)
        actor_loss = actor_loss + self.choice_loss(batch) if self.config.mixed else actor_loss
        if (
            self.delayed_pace is not None and torch.is_grad_enabled()
        ):  # Doubled, so that its mean over updates is right.
            actor_loss = actor_loss * (self.optimiser.steps % 2 * 2).float()
        return metrics["td_mse"] + actor_loss, metrics | {"actor_loss": actor_loss}
