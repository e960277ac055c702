"""Implements conservative Q-learning, CQL(H) (Kumar et al. 2020, eq. 4 and appendix F)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.transition_table import Batch
from wakeline.policies.architecture import LOG_STD_MAX, LOG_STD_MIN, masked
from wakeline.policies.learner import Config, Learner, Metrics, critic_metrics, setting

LARGEST_LAGRANGE_WEIGHT = 1e3  # A gap that cannot be reached would raise it without end.
# The paper's code only clones for its first 40,000 updates. Here a pull to the clone fades out over as many.
CLONING_UPDATES, CLONING_PENALTY = 40_000, 1.0


class Noise(NamedTuple):
    now: Tensor  # [1 + samples, batch, actions], normal: the actor's own action, then proposals
    next: Tensor  # [1 + samples, batch, actions], normal: the backup's action, then proposals
    uniform: Tensor  # [samples, batch, actions], in -1..1


def _squashed_gaussian(head: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Returns actions [members, samples, batch, actions] and their log densities [members, samples, batch]."""
    mean, log_std = head[:, None].chunk(2, dim=-1)
    log_std = log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    gaussian = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
    log_tanh_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))
    return raw.tanh(), (gaussian - log_tanh_slope).sum(-1)


class CQL(Learner):
    """CQL on soft actor-critic pushes down the value of the actions that the log does not hold."""

    is_stochastic = True

    @dataclass(frozen=True)
    class Settings:
        sampled_actions: int = setting(2, "The actions that each of the penalty's three proposals draws.")
        lagrange_gap: float | None = setting(None, "The gap at which the penalty's weight is tuned to hold it.")

    def losses(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Metrics]:
        samples, shape = self.settings.sampled_actions, batch.action.shape
        now, later = torch.randn(2, 1 + samples, *shape, generator=generator, device=self.device)
        uniform = torch.empty(samples, *shape, device=self.device).uniform_(-1, 1, generator=generator)
        return self.losses_given(batch, Noise(now, later, uniform))

    def losses_given(self, batch: Batch, noise: Noise) -> tuple[Tensor, Metrics]:
        config, settings, members = self.config, self.settings, self.size
        log_temperature, log_factor = self.multipliers.unbind(1)

        head = self.head(self.actor, batch.state)
        action, log_density = _squashed_gaussian(head, noise.now)
        with torch.no_grad():
            next_head = self.head(self.actor, batch.next_state)
            next_action, next_log_density = _squashed_gaussian(next_head, noise.next)
            # No entropy in the backup, as in the paper's code: Q stays an estimate of reward.
            next_q = self.q_of_samples(self.target_critics, batch.next_state, next_action[:, :1]).amin(1)
            target = batch.reward + config.discount * (1 - batch.terminal) * next_q  # [members, 1, batch]

            logged_and_uniform = torch.cat([batch.action[None], noise.uniform]).expand(members, -1, -1, -1)
            actions = torch.cat([logged_and_uniform, action[:, 1:], next_action[:, 1:]], dim=1)
            uniform = torch.full_like(log_density[:, 1:], -config.actions * math.log(2))
            proposal = torch.cat([uniform, log_density[:, 1:], next_log_density[:, 1:]], dim=1)
            weight = self.weight if settings.lagrange_gap is None else self.weight * log_factor.exp()

        # Critics: TD error, plus the gap between a soft maximum of Q over all actions and the logged Q.
        q = self.q_of_samples(self.critics, batch.state, actions)
        q_logged, q_proposed = q[:, :, 0], q[:, :, 1:]
        soft_maximum = (q_proposed - proposal[:, None]).logsumexp(2) - math.log(3 * settings.sampled_actions)
        gap = (soft_maximum - q_logged).mean((1, 2))
        metrics = critic_metrics(q_logged, q_logged - target)
        cql_loss = weight * gap
        critic_loss = metrics["td_mse"] + cql_loss

        # Actor: the lower of the two Q values, plus entropy, held near -1 per action by the temperature.
        q_own = self.q_of_samples(self.frozen_critics, batch.state, action[:, :1]).amin(1).mean((1, 2))
        entropy = -log_density[:, 0].mean(1)
        actor_loss = -q_own - log_temperature.detach().exp() * entropy
        if self.clone is not None:
            strayed = (head.chunk(2, dim=-1)[0].tanh() - self.act(self.clone, batch.state)).square().sum(-1).mean(1)
            left = (1 - self.optimiser.steps / CLONING_UPDATES).clamp(min=0)
            actor_loss = actor_loss + CLONING_PENALTY * left * q_logged.detach().abs().mean((1, 2)) * strayed
        actor_loss = actor_loss + self.choice_loss(batch) if config.mixed else actor_loss
        loss = critic_loss + actor_loss + log_temperature * (entropy.detach() + config.actions)
        if settings.lagrange_gap is not None:
            excess = gap.detach() - settings.lagrange_gap
            loss = loss - log_factor * torch.where(weight < LARGEST_LAGRANGE_WEIGHT, excess, excess.clamp(max=0))
        return loss, metrics | {"actor_loss": actor_loss, "critic_loss": critic_loss, "cql_loss": cql_loss}


class DiscreteCQL(Learner):
    """For discrete actions, CQL has the exact soft maximum, and its Q network is the actor."""

    action_kinds = ("discrete",)
    searched = ("critic_learning_rate", "conservative_weight")
    scores_are_values = True

    @dataclass(frozen=True)
    class Settings:
        double_q: bool = setting(True, "The online network chooses the next action, and the target values it.")
        dueling: bool = setting(False, "A second network learns the state's value, and the first the advantages.")
        teacher_weight: float = setting(0.0, "The weight of the cross-entropy to a simulator's teacher.")

    @classmethod
    def critic_count(cls, config: Config) -> int:
        return int(cls.settings_in(config).dueling)

    def q_and_target(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns the Q values [members, batch, choices], and the logged choice's target [members, batch]."""
        with torch.no_grad():
            next_q = self.architecture.q_values(self.target_actor, self.target_critics, batch.next_state)
            chooser = self.head(self.actor, batch.next_state) if self.settings.double_q else next_q
            chooser = masked(chooser, batch.next_state, self.config.mask)
            next_q = next_q.gather(-1, chooser.argmax(-1, keepdim=True))[..., 0]
            target = batch.reward + self.config.discount * (1 - batch.terminal) * next_q
        return self.architecture.q_values(self.actor, self.critics, batch.state, torch.is_grad_enabled()), target

    def losses(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Metrics]:
        q, target = self.q_and_target(batch)
        q_logged = (q * batch.action).sum(-1)  # [members, batch]
        metrics = critic_metrics(q_logged, q_logged - target)
        cql_loss = self.weight * (masked(q, batch.state, self.config.mask).logsumexp(-1) - q_logged).mean(1)
        loss = metrics["td_mse"] + cql_loss
        if batch.advice is not None:
            metrics["teacher_loss"] = -(q.log_softmax(-1) * batch.advice).sum(-1).mean(1)
            loss = loss + self.settings.teacher_weight * metrics["teacher_loss"]
        return loss, metrics | {"critic_loss": loss, "cql_loss": cql_loss}
