"""Holds a learner's networks: their weights, and how those are evaluated."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wakeline.compute.encoder import Encoder
from wakeline.compute.kernels import normalised_relu
from wakeline.compute.networks import Layers, forward

LOG_STD_MIN, LOG_STD_MAX = -5.0, 2.0  # Of a stochastic actor, as in soft actor-critic's usual code.
FORBIDDEN_SCORE = -1e9  # Finite, so that a product with a one-hot action stays a number.


@dataclass(frozen=True)
class Architecture:
    """States are standardised, and are [batch, states] for all networks alike or [networks, batch, states]."""

    encoder: Encoder
    discrete: bool
    normalised_critics: bool
    is_stochastic: bool
    scores_are_values: bool
    gives_q_values: bool

    @property
    def critic_encoder(self) -> Encoder:
        """A dueling value network shares the actor's features, so it has no encoder of its own."""
        return self.encoder if self.encoder.in_critics and not self.scores_are_values else Encoder()

    def head(self, actor: Layers, state: Tensor, training: bool = False) -> Tensor:
        """Gives [members, batch, outputs]: each action's mean and then its log deviation, or each choice's score."""
        return forward(*_encoded(self.encoder, actor, state, training))

    def act(self, actor: Layers, state: Tensor, training: bool = False) -> Tensor:
        """Gives the action that would be deployed: [members, batch, actions], from -1 to 1 or one-hot."""
        head = self.head(actor, state, training)
        if self.discrete:
            return torch.zeros_like(head).scatter_(-1, head.argmax(-1, keepdim=True), 1.0)
        return head.chunk(2, dim=-1)[0].tanh()

    def twin_q(self, critics: Layers, state: Tensor, actions: Tensor, training: bool = False) -> Tensor:
        """Values actions [members, samples, batch, actions] by both critics: [members, 2, samples, batch]."""
        (members, samples, batch, _), (layers, seen) = actions.shape, self._critic_inputs(critics, state, training)
        seen = seen.view(members, 2, 1, batch, seen.shape[-1]).expand(-1, -1, samples, -1, -1)
        inputs = torch.cat([seen, actions[:, None].expand(-1, 2, -1, -1, -1)], dim=-1)
        return self._values(layers, inputs.view(2 * members, samples * batch, -1)).view(members, 2, samples, batch)

    def q(self, critics: Layers, state: Tensor, action: Tensor, training: bool = False) -> Tensor:
        """Values one action [critics, batch, actions] for each critic: [critics, batch]."""
        layers, seen = self._critic_inputs(critics, state, training)
        return self._values(layers, torch.cat([seen, action], dim=-1))[..., 0]

    def q_values(self, actor: Layers, value: Layers, state: Tensor, training: bool = False) -> Tensor:
        """Gives [members, batch, choices]. With a `value` network, the scores are advantages: Q = V + A - mean(A)."""
        layers, features = _encoded(self.encoder, actor, state, training)
        q = forward(layers, features)
        return forward(value, features) + q - q.mean(-1, keepdim=True) if value else q

    def _critic_inputs(self, critics: Layers, state: Tensor, training: bool) -> tuple[Layers, Tensor]:
        return _encoded(self.critic_encoder, critics, state, training)

    def _values(self, layers: Layers, inputs: Tensor) -> Tensor:
        return forward(layers, inputs, normalised_relu if self.normalised_critics else torch.relu_)


def _encoded(encoder: Encoder, layers: Layers, state: Tensor, training: bool) -> tuple[Layers, Tensor]:
    """Returns the dense layers, and the features that they take."""
    state = state.expand(len(layers[0]), -1, -1) if state.dim() == 2 else state
    return layers[encoder.tensors :], encoder(layers[: encoder.tensors], state, training)


class Weights(NamedTuple):
    """These are one member's networks."""

    actor: Layers
    critics: Layers  # Empty, or stacked as high as the learner has critics.
    log_temperature: Tensor  # [1]
    architecture: Architecture


def masked(scores: Tensor, state: Tensor, mask: Tensor | None) -> Tensor:
    """Gives the lowest score to each choice that a state forbids. `mask` is as `Scaling.mask`."""
    return scores if mask is None else torch.where(state @ mask[:-1] + mask[-1] > 0.5, FORBIDDEN_SCORE, scores)


def decided(actions: Tensor, choices: int) -> Tensor:
    """Turns the last `choices` elements of mixed actions into 1 for the highest and -1 for the rest."""
    if not choices:
        return actions
    scores = actions[..., -choices:].detach()
    chosen = torch.full_like(scores, -1.0).scatter(-1, scores.argmax(-1, keepdim=True), 1.0)
    return torch.cat([actions[..., :-choices], chosen], dim=-1)
