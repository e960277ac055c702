"""Holds what every learner shares: a population of candidates, trained as one batched computation.

Every tensor has the members on its first axis. They share batches and noise, and no gradient crosses
between them, so each learns exactly what it would learn alone from the same seed.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.compute.encoder import Encoder
from wakeline.compute.networks import Layers, flatten, initial_layers, views
from wakeline.compute.optimiser import FlatAdam
from wakeline.compute.precision import chosen_precision, computing_in
from wakeline.compute.transition_table import Batch, TransitionTable
from wakeline.policies.architecture import Architecture, Weights, decided, masked

INITIAL_TEMPERATURE = 0.2  # Soft actor-critic's usual one.
CHOICE_TEMPERATURE = 0.2  # In deviations of the reward.
MULTIPLIER_LEARNING_RATE = 1e-3  # So that a temperature can settle within a short run.
ACTOR_HALF_RATE_UPDATES = 2000  # Under the inverse schedule.
ACTOR_WARM_UP = 0.05  # Of its run, after a wait: the share over which its rate rises.
CLONING_SMOOTHING = 0.02  # Of half an action's range. Within this, the absolute error is rounded off into a square.

# For the log. Each is [members], in standardised reward units, and averaged over twin critics.
Metrics = dict[str, Tensor]
State = dict[str, Tensor]


@dataclass(frozen=True)
class Config:
    """Holds what the members share. Discrete actions are one-hot, and `actions` counts the choices."""

    states: int
    actions: int
    discrete: bool = False
    number_of_layers: int = 2
    hidden_units: int = 64
    batch_size: int = 128
    discount: float = 0.97
    target_update_rate: float = 0.02
    target_every: int | None = None  # Updates between hard copies, in place of `target_update_rate`.
    precision: str = "float32"  # Or "bfloat16"; or "auto", for the fastest that the device has.
    encoder: Encoder = field(default_factory=Encoder)
    settings: Mapping[str, Any] = field(default_factory=dict)  # Each learner takes those that its `Settings` names.
    mixed: int = 0  # How many of a continuous learner's last actions stand for one discrete choice.
    # How the rates fall. "inverse" slows the actor by the count of updates, so a run that is cut short or extended is
    # the same run. "cosine" takes every rate to zero over the run's length.
    schedule: str = "inverse"
    start_from_clone: bool = False
    reward_scale: float = 1.0  # A value in the log's reward units is `Q * reward_scale + value_shift`.
    value_shift: float = 0.0
    mask: Tensor | None = None  # [states + 1, choices]: from a state and a 1 to a number above 0.5 where forbidden.

    @property
    def features(self) -> int:
        return self.encoder.features(self.states)


@dataclass(frozen=True)
class Member:
    """Holds what may differ between them."""

    actor_learning_rate: float
    critic_learning_rate: float
    conservative_weight: float


def setting(default: Any, description: str) -> Any:
    """Declares a field of a learner's `Settings`. `wakeline learners` prints its description."""
    return field(default=default, metadata={"description": description})


def critic_metrics(q_logged: Tensor, error: Tensor) -> Metrics:
    """Returns the metrics, from [members, ...] Q values of the logged actions and their TD errors. Only `td_mse` has a
    gradient.
    """
    q, error = q_logged.detach().flatten(1), error.flatten(1)
    spread = {"min_q": q.amin(1), "mean_q": q.mean(1), "max_q": q.amax(1)}
    return {"td_mse": error.square().mean(1), "td_error": error.detach().abs().mean(1), **spread}


def _is_training(layers: Layers) -> bool:
    """Says whether an encoder's dropout and batch normalisation are on, which is only where its gradient is wanted."""
    return torch.is_grad_enabled() and layers[0].requires_grad


class Learner(ABC):
    """A subclass writes `losses`, and may change the class attributes below."""

    action_kinds: ClassVar[tuple[str, ...]] = ("continuous",)  # Or "discrete", or both.
    # The keys of `Member` that it uses. The first is its actor's rate.
    searched: ClassVar[tuple[str, ...]] = ("actor_learning_rate", "critic_learning_rate", "conservative_weight")
    normalised_critics: ClassVar[bool] = False  # They have layer normalisation.
    is_stochastic: ClassVar[bool] = False  # It learns its actions' deviations, and the policy gives `action_std`.
    scores_are_values: ClassVar[bool] = False  # Its discrete actor is a Q network.
    gives_q_values: ClassVar[bool] = False  # The policy gives each choice's value.

    @dataclass(frozen=True)
    class Settings:
        """A learner's own settings are the fields of such a class, each made by `setting`."""

    def __init__(
        self, config: Config, members: Sequence[Member], seed: int, device: torch.device, start: Weights | None = None
    ) -> None:
        """A `start` with no critics gets new ones."""
        self.config, self.size, self.device = config, len(members), device
        self.settings: Any = self.settings_in(config)
        self.precision = chosen_precision(config.precision, config.hidden_units, device)
        self.generator = torch.Generator(device).manual_seed(seed)
        fresh = self.initial_weights(config, seed)
        self.architecture = fresh.architecture
        start = start._replace(critics=start.critics or fresh.critics) if start else fresh
        self.weight = torch.tensor([float(member.conservative_weight) for member in members], device=device)
        # Columns: the log temperature, and the log of the factor by which a Lagrange form scales the weight.
        multipliers = F.pad(start.log_temperature.cpu(), (0, 1)).repeat(self.size, 1)
        networks = [
            layer.cpu().repeat(self.size, 1, 1) for layer in (*start.actor, *self._trained_critics(start.critics))
        ]
        self.optimiser = FlatAdam([*networks, multipliers], device)

        depth, parameters = len(start.actor), self.optimiser.parameters
        self.actor, self.critics, self.multipliers = parameters[:depth], parameters[depth:-1], parameters[-1]
        self.frozen_critics = [layer.detach() for layer in self.critics]
        self._targets = self.optimiser.values.clone()
        targets = views(self._targets, parameters)
        self.target_actor, self.target_critics = targets[:depth], targets[depth:-1]

        # For each element of the flat vector, the member that it belongs to.
        self._owner = flatten(
            [torch.arange(self.size).repeat_interleave(p.numel() // self.size) for p in parameters]
        ).to(device)
        actor_end = flatten(self.actor).numel()
        actor_rates, critic_rates = (
            torch.tensor([getattr(member, key) for member in members], device=device)[self._owner]
            for key in (self.searched[0], "critic_learning_rate")
        )
        self.optimiser.rates.copy_(critic_rates)[-multipliers.numel() :] = MULTIPLIER_LEARNING_RATE
        self._first_actor_rates, self._actor_rates = actor_rates[:actor_end], self.optimiser.rates[:actor_end]
        self._critic_rates = self.optimiser.rates[actor_end : -multipliers.numel()]
        self._first_critic_rates, self._rates_are_held = self._critic_rates.clone(), False
        # The clone that the actor started as, if it did.
        self._clone = flatten([layer.to(device) for layer in start.actor]).clone() if config.start_from_clone else None
        self.clone = None if self._clone is None else views(self._clone, start.actor)
        self._paces = torch.ones(2, device=device)  # Of the actor and the critics, as shares of their first rates.

    @classmethod
    def settings_in(cls, config: Config) -> Any:
        names = {own.name for own in fields(cls.Settings)}
        return cls.Settings(**{name: value for name, value in config.settings.items() if name in names})

    @classmethod
    def architecture_with(cls, encoder: Encoder, discrete: bool) -> Architecture:
        traits = cls.normalised_critics, cls.is_stochastic, cls.scores_are_values, cls.gives_q_values
        return Architecture(encoder, discrete, *traits)

    @classmethod
    def initial_weights(cls, config: Config, seed: int) -> Weights:
        generator, hidden = torch.Generator().manual_seed(seed), [config.hidden_units] * config.number_of_layers
        actor = initial_layers([config.features, *hidden, config.actions * (1 if config.discrete else 2)], 1, generator)
        actor, architecture = (
            config.encoder.initial(1, generator) + actor,
            cls.architecture_with(config.encoder, config.discrete),
        )
        critics, encoder = [], architecture.critic_encoder
        if count := cls.critic_count(config):
            inputs = config.features if cls.scores_are_values else encoder.features(config.states) + config.actions
            critics = encoder.initial(count, generator) + initial_layers([inputs, *hidden, 1], count, generator)
        return Weights(actor, critics, torch.tensor([math.log(INITIAL_TEMPERATURE)]), architecture)

    @classmethod
    def critic_count(cls, config: Config) -> int:
        return 2

    def _trained_critics(self, critics: Layers) -> Layers:
        """Returns the saved critics, and behind them any that only training needs."""
        return critics

    @abstractmethod
    def losses(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Metrics]:
        """Returns each member's loss, whose gradient trains all of its networks at once, and its parts."""

    def head(self, actor: Layers, state: Tensor) -> Tensor:
        """Gives the actor's raw outputs for states [batch, states], as `Architecture.head` does."""
        return self.architecture.head(actor, state, _is_training(actor))

    def act(self, actor: Layers, state: Tensor) -> Tensor:
        """Gives each member's action for states [batch, states]: [members, batch, actions]."""
        return self.architecture.act(actor, state, _is_training(actor))

    def q(self, critics: Layers, state: Tensor, action: Tensor) -> Tensor:
        """Values an action, [batch, actions] or [members, batch, actions], by both critics: [members, 2, batch]."""
        return self.q_of_samples(critics, state, action.expand(self.size, -1, -1)[:, None])[:, :, 0]

    def q_of_samples(self, critics: Layers, state: Tensor, actions: Tensor) -> Tensor:
        """Values actions [members, samples, batch, actions] by both critics: [members, 2, samples, batch]."""
        return self.architecture.twin_q(critics, state, decided(actions, self.config.mixed), _is_training(critics))

    def choice_loss(self, batch: Batch) -> Tensor:
        """No gradient passes through a choice. So its scores follow the logged ones, each weighed by what it adds."""
        count = self.config.mixed
        means, logged = self.head(self.actor, batch.state).chunk(2, dim=-1)[0], batch.action[:, -count:]
        with torch.no_grad():
            own = means.tanh()
            other = torch.cat([own[..., :-count], logged.expand(self.size, -1, -1)], dim=-1)
            q = self.q_of_samples(self.frozen_critics, batch.state, torch.stack([other, own], dim=1)).amin(1)
            weight = ((q[:, 0] - q[:, 1]) / CHOICE_TEMPERATURE).clamp(max=3).exp()
        return -(weight * (means[..., -count:].log_softmax(-1) * (logged > 0)).sum(-1)).mean(1)

    def cloning_error(self, batch: Batch) -> Tensor:
        """Returns [members, batch]: the cross-entropy to the logged choice, or the distance from the logged action.

        The distance is absolute, so the clone takes the median. Where noise was clipped or squashed at the limits, or
        some actions were random, that is the controller's own action, and the mean is not.
        """
        if self.config.discrete:
            scores = masked(self.head(self.actor, batch.state), batch.state, self.config.mask)
            return -(scores.log_softmax(-1) * batch.action).sum(-1)
        squares = (self.act(self.actor, batch.state) - batch.action).square()
        own, choice = squares.split([self.config.actions - self.config.mixed, self.config.mixed], dim=-1)
        # The median of a choice's scores would be "no" for every value that has under half of the rows.
        return (own + CLONING_SMOOTHING**2).sqrt().sum(-1) + choice.sum(-1)

    def update(self, transitions: TransitionTable) -> Metrics:
        """Makes one gradient step for every member, with no host sync."""
        if not self._rates_are_held:
            self._set_rates(self.optimiser.steps)
        with computing_in(self.precision):
            loss, metrics = self.losses(transitions.sample(self.config.batch_size, self.generator), self.generator)
            self.optimiser.minimise(loss.sum())
        if self.config.target_every:  # A share of 0 or 1 is exact, and needs no branch.
            self._targets.lerp_(self.optimiser.values, (self.optimiser.steps % self.config.target_every == 0).float())
        else:
            self._targets.lerp_(self.optimiser.values, self.config.target_update_rate)
        return metrics

    def pace(self, progress: float, actor_waits: float = 0.0) -> None:
        """Says what share of the run is done. The actor stands still for the first `actor_waits` of it."""

        def share(done: float) -> float:
            return (1 + math.cos(math.pi * min(done, 1))) / 2 if self.config.schedule == "cosine" else 1.0

        later = (progress - actor_waits) / (1 - actor_waits)
        warmed = min(1, max(0, later) / ACTOR_WARM_UP) if actor_waits else 1
        self._paces[0], self._paces[1] = warmed * share(later), share(progress)

    def _set_rates(self, updates: Tensor | int) -> None:
        slowing = 1 + updates / ACTOR_HALF_RATE_UPDATES if self.config.schedule == "inverse" else 1
        torch.mul(self._first_actor_rates, self._paces[0] * self._actor_pace(updates) / slowing, out=self._actor_rates)
        if self.config.schedule == "cosine":
            torch.mul(self._first_critic_rates, self._paces[1], out=self._critic_rates)

    def _actor_pace(self, updates: Tensor | int) -> Tensor | float:
        """Returns the factor on the actor's rate at this update."""
        return 1

    def hold_rates(self, updates: int) -> Tensor:
        """End the actor's schedule where it stood after `updates`. Returns a copy of every rate then."""
        self._actor_rates.copy_(self._first_actor_rates / (1 + updates / ACTOR_HALF_RATE_UPDATES))
        self._rates_are_held = True
        return self.optimiser.rates.clone()

    def captured_update(self, transitions: TransitionTable) -> Callable[[], tuple[list[str], Tensor]]:
        """Returns `update` as a captured step. It gives the metrics' names, and their values as [metrics, members]."""

        def step() -> tuple[list[str], Tensor]:
            metrics = self.update(transitions)
            return list(metrics), torch.stack([value.detach() for value in metrics.values()])

        return Captured(step, self.device, [self.generator])

    @torch.no_grad()
    def validate(self, batch: Batch) -> Metrics:
        """Returns the metrics, with fixed noise of its own, so that validating does not change what is learned."""
        return self.losses(batch, torch.Generator(self.device).manual_seed(0))[1]

    def weights(self, member: int) -> Weights:
        """Returns a copy, on the CPU, of one member."""

        def copy(stacked: Tensor) -> Tensor:
            return stacked.detach().chunk(self.size)[member].to("cpu", copy=True)

        critics = [copy(layer)[: self.critic_count(self.config)] for layer in self.critics]
        start = flatten(self.actor).numel()
        gradients = self.optimiser.square[start : start + flatten(self.critics).numel()] if critics else None
        if gradients is not None and self.optimiser.steps > 0 and not (gradients.any() or self.scores_are_values):
            critics = []  # Its losses never reach them, so their values would be noise.
        return Weights([*map(copy, self.actor)], critics, copy(self.multipliers[:, 0]), self.architecture)

    def _vectors(self) -> State:
        optimiser = self.optimiser
        return {
            "values": optimiser.values,
            "mean": optimiser.mean,
            "square": optimiser.square,
            "targets": self._targets,
        }

    def state(self, member: int) -> State:
        """Returns a copy, on the CPU, of all that one member needs to go on, here or in another population."""
        own = {name: vector[self._owner == member].cpu() for name, vector in self._vectors().items()}
        own |= {} if self._clone is None else {"clone": self._clone.to("cpu", copy=True)}
        return own | {"steps": self.optimiser.steps.to("cpu", copy=True), "random": self.generator.get_state()}

    def restore(self, states: Sequence[State]) -> None:
        """Takes one state for each member, all taken after the same number of updates."""
        for member, state in enumerate(states):
            for name, vector in self._vectors().items():
                vector[self._owner == member] = state[name].to(self.device)
        if self._clone is not None:
            self._clone.copy_(states[0]["clone"])
        self.optimiser.steps.copy_(states[0]["steps"])
        self.generator.set_state(states[0]["random"])
