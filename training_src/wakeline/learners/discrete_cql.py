"""Discrete CQL(H) (Kumar et al. 2020, eq. 4) on a Double DQN target, optionally dueling."""

import torch
from torch import Tensor

from wakeline.learners.networks import Layers, forward
from wakeline.learners.population import Config, Learner, Metrics, critic_metrics
from wakeline.learners.replay import Batch


def q_values(scores: Layers, value: Layers, state: Tensor) -> Tensor:
    """[members, batch, choices]. With a value network, the scores are advantages: Q = V + A - mean(A)."""
    q = forward(scores, state)
    return forward(value, state) + q - q.mean(-1, keepdim=True) if value else q


class DiscreteCQL(Learner):
    """The Q network is the actor, since the policy takes its largest output."""

    settings = ("critic_learning_rate", "conservative_weight")

    @staticmethod
    def _critic_shape(config: Config) -> tuple[int, int]:
        return config.states, int(config.dueling)

    def losses(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Metrics]:
        state, next_state = batch.state.expand(self.size, -1, -1), batch.next_state.expand(self.size, -1, -1)
        with torch.no_grad():
            best = forward(self.actor, next_state).argmax(-1, keepdim=True)
            next_q = q_values(self.target_actor, self.target_critics, next_state).gather(-1, best)[..., 0]
            target = batch.reward + self.config.discount * (1 - batch.terminal) * next_q
        q = q_values(self.actor, self.critics, state)
        q_logged = (q * batch.action).sum(-1)  # [members, batch]
        metrics = critic_metrics(q_logged, q_logged - target)
        cql_loss = self.weight * (q.logsumexp(-1) - q_logged).mean(1)
        loss = metrics["td_mse"] + cql_loss
        return loss, metrics | {"critic_loss": loss, "cql_loss": cql_loss}
