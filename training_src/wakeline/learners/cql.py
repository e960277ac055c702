"""Continuous CQL(H) (Kumar et al. 2020, eq. 4 and appendix F) on soft actor-critic, for a population.

Every tensor has the population's members on its first axis. They share batches and noise, and no
gradient crosses between them, so each learns exactly what it would learn alone from the same seed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.learners.networks import Layers, flatten, forward, initial_layers, views
from wakeline.learners.optimiser import FlatAdam
from wakeline.learners.replay import Batch, Replay

LOG_STD_MIN, LOG_STD_MAX = -5.0, 2.0
INITIAL_TEMPERATURE = 0.2
MULTIPLIER_LEARNING_RATE = 1e-3
LARGEST_LAGRANGE_WEIGHT = 1e3
# The actor's rate is halved at this update and keeps falling. The schedule does not depend on the
# run's length, so a run that is cut short or extended is the same run.
ACTOR_HALF_RATE_UPDATES = 2000


@dataclass(frozen=True)
class CQLConfig:
    """What the members of a population share."""

    states: int
    actions: int
    number_of_layers: int = 2
    hidden_units: int = 64
    batch_size: int = 128
    sampled_actions: int = 2
    discount: float = 0.97
    target_update_rate: float = 0.02
    lagrange_gap: float | None = None


@dataclass(frozen=True)
class Member:
    """What may differ between them."""

    actor_learning_rate: float
    critic_learning_rate: float
    conservative_weight: float


class Weights(NamedTuple):
    """One member: an actor stacked one high and its twin critics stacked two high."""

    actor: Layers
    critics: Layers
    log_temperature: Tensor  # [1]


class Noise(NamedTuple):
    now: Tensor  # [1 + samples, batch, actions], normal: the actor's own action, then proposals
    next: Tensor  # [1 + samples, batch, actions], normal: the backup's action, then proposals
    uniform: Tensor  # [samples, batch, actions], in -1..1


class Losses(NamedTuple):
    """Each is [members], in standardised reward units, and averaged over the twin critics."""

    actor_loss: Tensor
    critic_loss: Tensor
    cql_loss: Tensor
    td_error: Tensor
    td_mse: Tensor
    min_q: Tensor
    mean_q: Tensor
    max_q: Tensor


def initial_weights(config: CQLConfig, seed: int) -> Weights:
    generator = torch.Generator().manual_seed(seed)
    hidden = [config.hidden_units] * config.number_of_layers
    return Weights(
        actor=initial_layers([config.states, *hidden, 2 * config.actions], 1, generator),
        critics=initial_layers([config.states + config.actions, *hidden, 1], 2, generator),
        log_temperature=torch.tensor([math.log(INITIAL_TEMPERATURE)]),
    )


def act(actor: Layers, state: Tensor) -> Tensor:
    """The deployed action, without exploration: [members, batch, states] to -1..1."""
    return forward(actor, state).chunk(2, dim=-1)[0].tanh()


def _squashed_gaussian(head: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions [members, samples, batch, actions] and their log densities [members, samples, batch]."""
    mean, log_std = head[:, None].chunk(2, dim=-1)
    log_std = log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    gaussian = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
    log_tanh_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))
    return raw.tanh(), (gaussian - log_tanh_slope).sum(-1)


def _twin_q(critics: Layers, state: Tensor, actions: Tensor) -> Tensor:
    """[batch, states] and [members, samples, batch, actions] to [members, 2, samples, batch]."""
    members, samples, batch, _ = actions.shape
    twice = actions[:, None].expand(-1, 2, -1, -1, -1)
    inputs = torch.cat([state.expand(members, 2, samples, -1, -1), twice], dim=-1)
    return forward(critics, inputs.view(2 * members, samples * batch, -1)).view(members, 2, samples, batch)


class CQL:
    def __init__(
        self,
        config: CQLConfig,
        members: Sequence[Member],
        seed: int,
        device: torch.device,
        start: Weights | None = None,
    ) -> None:
        self.config, self.size, self.device = config, len(members), device
        self.generator = torch.Generator(device).manual_seed(seed)
        start = start or initial_weights(config, seed)
        self.weight = torch.tensor([member.conservative_weight for member in members], device=device)
        # Rows: log temperature, and the log of the factor by which the Lagrange form scales the weight.
        multipliers = F.pad(start.log_temperature, (0, 1))[:, None].repeat(1, self.size)
        networks = [layer.repeat(self.size, 1, 1) for layer in (*start.actor, *start.critics)]
        self.optimiser = FlatAdam([*networks, multipliers], device)

        depth = len(start.actor)
        *layers, self.multipliers = self.optimiser.parameters
        self.actor, self.critics = layers[:depth], layers[depth:]
        self._frozen_critics = [layer.detach() for layer in self.critics]
        sizes = [flatten(self.actor).numel(), flatten(self.critics).numel(), multipliers.numel()]
        self._critic_values = self.optimiser.values.split(sizes)[1]
        self._target_values = self._critic_values.clone()
        self.targets = views(self._target_values, self.critics)

        self._actor_rates, critic_rates, multiplier_rates = self.optimiser.rates.split(sizes)
        self._first_actor_rates = self._per_element([m.actor_learning_rate for m in members], self.actor)
        critic_rates.copy_(self._per_element([m.critic_learning_rate for m in members], self.critics))
        multiplier_rates.fill_(MULTIPLIER_LEARNING_RATE)

    def _per_element(self, rates: list[float], layers: Layers) -> Tensor:
        column = torch.tensor(rates, device=self.device)
        return flatten([column.repeat_interleave(layer.numel() // self.size) for layer in layers])

    def draw_noise(self, batch_size: int, generator: torch.Generator) -> Noise:
        samples, shape = self.config.sampled_actions, (batch_size, self.config.actions)
        now, later = torch.randn(2, 1 + samples, *shape, generator=generator, device=self.device)
        uniform = torch.empty(samples, *shape, device=self.device).uniform_(-1, 1, generator=generator)
        return Noise(now, later, uniform)

    def losses(self, batch: Batch, noise: Noise) -> tuple[Tensor, Losses]:
        """The one number whose gradient trains everything, and its parts for the log."""
        config, members = self.config, self.size
        log_temperature, log_factor = self.multipliers

        head = forward(self.actor, batch.state.expand(members, -1, -1))
        action, log_density = _squashed_gaussian(head, noise.now)
        with torch.no_grad():
            next_head = forward(self.actor, batch.next_state.expand(members, -1, -1))
            next_action, next_log_density = _squashed_gaussian(next_head, noise.next)
            # No entropy in the backup, as in the paper's code: Q stays an estimate of reward.
            next_q = _twin_q(self.targets, batch.next_state, next_action[:, :1]).amin(1)
            target = batch.reward + config.discount * (1 - batch.terminal) * next_q  # [members, 1, batch]

            logged_and_uniform = torch.cat([batch.action[None], noise.uniform]).expand(members, -1, -1, -1)
            actions = torch.cat([logged_and_uniform, action[:, 1:], next_action[:, 1:]], dim=1)
            uniform = torch.full_like(log_density[:, 1:], -config.actions * math.log(2))
            proposal = torch.cat([uniform, log_density[:, 1:], next_log_density[:, 1:]], dim=1)

        # Critics: TD error, plus the gap between a soft maximum of Q over all actions and the logged Q.
        q = _twin_q(self.critics, batch.state, actions)
        q_logged, q_proposed = q[:, :, 0], q[:, :, 1:]
        soft_maximum = (q_proposed - proposal[:, None]).logsumexp(2) - math.log(3 * config.sampled_actions)
        gap = (soft_maximum - q_logged).mean((1, 2))
        error = q_logged - target
        td_mse = error.square().mean((1, 2))
        weight = self.weight * log_factor.detach().exp()
        cql_loss = weight * gap
        critic_loss = td_mse + cql_loss

        # Actor: the lower of the two Q values, plus entropy, held near -1 per action by the temperature.
        q_own = _twin_q(self._frozen_critics, batch.state, action[:, :1]).amin(1).mean((1, 2))
        entropy = -log_density[:, 0].mean(1)
        actor_loss = -q_own - log_temperature.detach().exp() * entropy
        total = critic_loss + actor_loss + log_temperature * (entropy.detach() + config.actions)
        if config.lagrange_gap is not None:
            total = total - log_factor * (gap.detach() - config.lagrange_gap)

        with torch.no_grad():
            td_error = error.abs().mean((1, 2))
            spread = q_logged.amin((1, 2)), q_logged.mean((1, 2)), q_logged.amax((1, 2))
        return total.sum(), Losses(actor_loss, critic_loss, cql_loss, td_error, td_mse, *spread)

    def update(self, replay: Replay) -> Tensor:
        """One gradient step for every member, with no host sync. Returns Losses as [losses, members]."""
        batch = replay.sample(self.config.batch_size, self.generator)
        total, losses = self.losses(batch, self.draw_noise(self.config.batch_size, self.generator))
        slowdown = 1 + self.optimiser.steps / ACTOR_HALF_RATE_UPDATES
        torch.div(self._first_actor_rates, slowdown, out=self._actor_rates)
        self.optimiser.minimise(total)
        with torch.no_grad():
            self._target_values.lerp_(self._critic_values, self.config.target_update_rate)
            if self.config.lagrange_gap is not None:
                self.multipliers[1].clamp_(max=(LARGEST_LAGRANGE_WEIGHT / self.weight).log())
            return torch.stack(losses)

    @torch.no_grad()
    def validate(self, batch: Batch) -> Losses:
        """With fixed noise of its own, so that validating does not change what is learned."""
        noise = self.draw_noise(len(batch.state), torch.Generator(self.device).manual_seed(0))
        return self.losses(batch, noise)[1]

    def weights(self, member: int) -> Weights:
        """A copy, on the CPU, of one member."""

        def copy(stacked: Tensor) -> Tensor:
            return stacked.detach().chunk(self.size)[member].to("cpu", copy=True)

        return Weights([*map(copy, self.actor)], [*map(copy, self.critics)], copy(self.multipliers[0]))

    def state(self) -> dict[str, Tensor]:
        """All that a resumed run needs."""
        return self.optimiser.state() | {"targets": self._target_values, "random": self.generator.get_state()}

    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(saved[name])
        self.generator.set_state(saved["random"])
