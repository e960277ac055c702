"""Holds the policies that wrote the log, with their noise: one network, with a head for each group of episodes.

Episodes start in groups by their return, and move to the head that explains their actions best. Continuous actions
follow a logistic distribution that is censored at their limits, and discrete ones a softmax.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.clock import NEVER
from wakeline.compute.device import generator_on, on_device
from wakeline.compute.networks import Layers, forward, initial_layers
from wakeline.compute.soap import Soap
from wakeline.logs.splitting import ENOUGH_EPISODES
from wakeline.plant.log_sample import LogSample
from wakeline.plant.predictor import as_tensor

HEADS = 4  # A log seldom holds more policies than this that differ clearly.
RATE, BATCH_SIZE, MOST_EPOCHS = 1e-2, 512, 12  # More epochs would learn the noise.
LEAST_SCALE = 0.004  # Of half an action's range. A clone of a law with no noise is no more exact than this.
LOGISTIC_VARIANCE = math.pi**2 / 3
FARTHEST = 4.0  # The most that one step's departure counts: two deviations, squared.
RARE_CHOICE = 0.1  # Of an even share. A choice that was made less often than this is a departure.
DISTINCT = 0.3  # Nats for each action of a step, by which a head must explain its own episodes better than another.
WORST_NATS = 10.0  # So that a few odd rows do not decide an episode's head.
MOST_ASSIGNED_ROWS = 40_000  # A sample places each episode as well as all its rows do.


class Heads(NamedTuple):
    """Each is [..., heads, columns]. Continuous actions run from -1 to 1."""

    centre: Tensor
    log_scale: Tensor
    log_chances: Tensor  # Of each combination of the discrete actions.


@dataclass(frozen=True)
class Behaviour:
    layers: Layers
    seen: Tensor  # The places of the states that it is shown.
    remembers: bool  # It is also shown the last step, from which a PI's next move follows.
    units: Tensor  # [2, states + actions], as the log sample's.
    middle: Tensor  # [actions]
    to_unit: Tensor  # [actions, continuous]: to -1..1,
    from_unit: Tensor  # and back.
    choices: Tensor  # [choices, actions], with 0 for a continuous action.
    discrete: Tensor  # [actions]: 1 or 0.

    def inputs(self, state: Tensor, last_state: Tensor, last_action: Tensor) -> Tensor:
        """All three are standardised."""
        state = state.index_select(-1, self.seen)
        if not self.remembers:
            return state
        return torch.cat([state, state - last_state.index_select(-1, self.seen), last_action], dim=-1)

    def heads(self, inputs: Tensor, layers: Layers | None = None) -> Heads:
        output = forward(layers or self.layers, inputs.reshape(1, -1, inputs.shape[-1]))
        continuous = self.to_unit.shape[1]
        output = output.view(*inputs.shape[:-1], HEADS, -1)
        centre, scale, scores = output.split([continuous, continuous, len(self.choices)], dim=-1)
        log_scale = F.softplus(scale + 3) + math.log(LEAST_SCALE)
        return Heads(centre, log_scale, scores.log_softmax(-1) if len(self.choices) else scores)

    def encoded(self, action: Tensor) -> Tensor:
        """Maps actions from the log's units to the continuous actions in -1..1, and then the choice, one-hot."""
        unit = (action - self.middle) @ self.to_unit
        if not len(self.choices):
            return unit
        apart = ((action * self.discrete)[..., None, :] - self.choices).abs().sum(-1)
        return torch.cat([unit, torch.zeros_like(apart).scatter_(-1, apart.argmin(-1, keepdim=True), 1.0)], dim=-1)

    def surprisal(self, heads: Heads, encoded: Tensor, tempered: bool = False) -> Tensor:
        """Returns [..., heads]: the negative log likelihood.

        Tempered, precise rows count for no more than noisy ones.
        """
        unit, chosen = encoded[..., None, :].split([self.to_unit.shape[1], len(self.choices)], dim=-1)
        z = (unit - heads.centre) * (-heads.log_scale).exp()
        above, below = F.softplus(z), F.softplus(-z)
        nats = torch.where(unit > 0.9999, above, torch.where(unit < -0.9999, below, above + below + heads.log_scale))
        nats = nats * (0.5 * heads.log_scale.detach()).exp() if tempered else nats
        return nats.sum(-1) - (heads.log_chances * chosen).sum(-1)

    def departure(self, heads: Heads, action: Tensor) -> Tensor:
        """Returns [..., heads]: the mean squared distance from each head's own action, in deviations of its noise."""
        unit, chosen = self.encoded(action)[..., None, :].split([self.to_unit.shape[1], len(self.choices)], dim=-1)
        parts = ((unit - heads.centre.clamp(-1, 1)) * (-heads.log_scale).exp()).square() / LOGISTIC_VARIANCE
        if len(self.choices):
            chance = (heads.log_chances.exp() * chosen).sum(-1, keepdim=True)
            parts = torch.cat([parts, FARTHEST * (1 - chance * len(self.choices) / RARE_CHOICE).relu()], dim=-1)
        return parts.mean(-1)

    def drawn(self, heads: Heads, head: Tensor, generator: torch.Generator) -> Tensor:
        """Returns actions in the log's units, from each lane's own head. `head` is [lanes, heads, 1], one-hot."""
        centre, log_scale, log_chances = ((part * head).sum(-2) for part in heads)
        noise = torch.rand(centre.shape, generator=generator).clamp(1e-6, 1 - 1e-6)
        action = (centre + log_scale.exp() * (noise / (1 - noise)).log()).clamp(-1, 1) @ self.from_unit + self.middle
        if not len(self.choices):
            return action
        gumbel = -(-torch.rand(log_chances.shape, generator=generator).clamp(min=1e-9).log()).log()
        return action + self.choices.index_select(0, (log_chances + gumbel).argmax(-1).flatten()).view(action.shape)

    @classmethod
    def fit(
        cls,
        log: LogSample,
        among: np.ndarray,
        relevant: np.ndarray,
        remembers: bool,
        updates: int,
        device: torch.device,
    ) -> Self:
        """Fits it to the rows `among`, and shown the `relevant` states."""
        dataset = log.dataset
        low, high = dataset.action_min, dataset.action_max
        discrete = np.isin(np.arange(len(low)), list(dataset.action_values))
        choices = dataset.mixed_choices if dataset.choices is None else dataset.choices
        reach, continuous = (high - low) / 2, np.eye(len(low))[:, ~discrete]
        behaviour = cls(
            [],
            torch.from_numpy(np.flatnonzero(relevant)),
            remembers,
            as_tensor(log.units),
            as_tensor((high + low) / 2 * ~discrete),
            as_tensor(continuous / np.where(reach > 0, reach, 1)[:, None]),
            as_tensor(continuous.T * reach),
            as_tensor(np.zeros((0, len(low))) if choices is None else np.nan_to_num(choices)),
            as_tensor(discrete),
        )
        (inputs, targets), there = (part.to(device) for part in behaviour._examples(log)), on_device(behaviour, device)
        rows, generator = torch.from_numpy(log.with_starts(among)).to(device), torch.Generator().manual_seed(0)
        outputs = HEADS * (2 * continuous.shape[1] + len(behaviour.choices))
        hidden = [128] * 3 if log.is_wide else [64] * 2
        optimiser = Soap(initial_layers([inputs.shape[1], *hidden, outputs], 1, generator), device)
        head, generator = torch.from_numpy(_by_return(log, among)).to(device), generator_on(device, generator)

        def loss(layers: Layers) -> Tensor:
            batch = rows.index_select(0, torch.randint(len(rows), (BATCH_SIZE,), generator=generator, device=device))
            heads = there.heads(inputs.index_select(0, batch), layers)
            nats = there.surprisal(heads, targets.index_select(0, batch), tempered=True)
            return nats.gather(1, head.index_select(0, batch)[:, None]).mean()

        updates = min(updates, max(200, MOST_EPOCHS * len(rows) // BATCH_SIZE))
        optimiser.minimise(loss, RATE, updates // 3 + 1, NEVER, generator)
        if head.any():
            head.copy_(torch.from_numpy(replace(behaviour, layers=optimiser.layers).groups(log, among)[0][log.run]))
        optimiser.minimise(loss, RATE, updates - updates // 3, NEVER, generator)
        return replace(behaviour, layers=optimiser.layers)

    def _examples(self, log: LogSample) -> tuple[Tensor, Tensor]:
        state, action = as_tensor(log.signals).tensor_split([log.state.shape[1]], dim=1)
        targets = torch.cat([self.encoded(part) for part in as_tensor(log.data.action).split(4096)])
        return self.inputs(state, state[log.before], action[log.before]), targets

    @torch.no_grad()
    def groups(self, log: LogSample, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns for each run the head that explains its rows `among` best; and for each head, the policy that it
        stands for.

        One policy's lucky episodes can get a head of their own, so heads that act alike count as one policy.
        """
        from scipy.sparse.csgraph import connected_components  # Slow to import, and a loop has no need of it.

        rows = np.flatnonzero(among)
        stride = math.ceil(len(rows) / MOST_ASSIGNED_ROWS)
        rows, runs = rows[log.position[rows] % stride == 0] if stride > 1 else rows, log.run[-1] + 1
        inputs, targets = (part[rows] for part in self._examples(log))
        actions = self.to_unit.shape[1] + bool(len(self.choices))
        nats = (self.surprisal(self.heads(inputs), targets) / actions).clamp(max=WORST_NATS).numpy()
        head = np.column_stack([np.bincount(log.run[rows], own, runs) for own in nats.T]).argmin(axis=1)
        own = np.eye(HEADS)[head[log.run[rows]]]
        means = own.T @ nats / own.sum(axis=0).clip(min=1)[:, None]  # [whose rows, under which head]
        lost, used = means - means.diagonal()[:, None], own.any(axis=0)
        alike = (np.maximum(lost, lost.T) < DISTINCT) & used & used[:, None]
        return head, connected_components(alike, directed=False)[1]


def _by_return(log: LogSample, among: np.ndarray) -> np.ndarray:
    """Returns for each row which quarter of the rows its run's return puts it in. A few runs all get the first head."""
    returns = np.bincount(log.run, log.data.reward)[log.run]
    if len(np.unique(log.run[among])) < ENOUGH_EPISODES:
        return np.zeros(len(log), np.int64)
    return np.searchsorted(np.quantile(returns[among], np.arange(1, HEADS) / HEADS), returns)


@dataclass(frozen=True)
class NoisyClone:
    """This is a driver that acts as the logging policies did, noise and all.

    Its memory is the last state, and a flag.
    """

    behaviour: Behaviour
    head: Tensor  # [scenarios, heads, 1], one-hot
    generator: torch.Generator

    @property
    def memory_width(self) -> int:
        return (self.behaviour.units.shape[1] - len(self.behaviour.middle) + 1) * self.behaviour.remembers

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        behaviour, states = self.behaviour, self.behaviour.units.shape[1] - last_action.shape[-1]
        signals = (torch.cat([state[..., :states], last_action], dim=-1) - behaviour.units[0]) / behaviour.units[1]
        now, before = signals[..., :states], signals[..., :states]
        if behaviour.remembers:
            before = torch.where(memory[..., -1:] > 0, memory[..., :-1], now)
            memory = F.pad(now, (0, 1), value=1.0)
        heads = behaviour.heads(behaviour.inputs(now, before, signals[..., states:]))
        return behaviour.drawn(heads, self.head, self.generator), memory
