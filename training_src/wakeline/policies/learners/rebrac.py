"""Implements ReBRAC (Tarasov et al. 2023): TD3+BC with a delayed actor, and a cloning penalty of its own for the
critics.

Both penalties are in the paper's terms, which are the log's own reward units.
"""

from dataclasses import dataclass

from torch import Tensor

from wakeline.compute.transition_table import Batch
from wakeline.policies.learner import setting
from wakeline.policies.learners.td3bc import TD3BC

PENALTY_PER_WEIGHT = 0.01  # The paper's penalties for locomotion run from 0.001 to 0.1.


class ReBRAC(TD3BC):
    """ReBRAC is TD3+BC with a delayed actor, and separate cloning penalties for the actor and the critics."""

    @dataclass(frozen=True)
    class Settings:
        critic_penalty: float = setting(0.01, "The cloning penalty in the critics' target, in the log's reward units.")

    def _penalties(self) -> tuple[Tensor, Tensor | float, float]:
        config, critic_penalty = self.config, self.settings.critic_penalty
        actor_penalty = PENALTY_PER_WEIGHT * self.weight[:, None]
        return actor_penalty, critic_penalty / config.reward_scale, config.value_shift / config.reward_scale

    def _anchor(self, batch: Batch) -> Tensor:
        return batch.action

    @property
    def delayed_pace(self) -> float | None:
        return 2**0.5  # Adam takes the updates in between for a gradient of zero, which shortens its steps by this.
