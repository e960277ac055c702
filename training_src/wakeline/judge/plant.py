"""An ensemble of networks that predict the state change, the reward and the end of the process."""

import math
import time
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.learners.networks import Layers, forward, initial_layers
from wakeline.learners.optimiser import FlatAdam
from wakeline.learners.replay import Batch, Replay

NETWORKS = 5
HIDDEN = (96, 96)
BATCH_SIZE = 192
PEAK_LEARNING_RATE = 6e-3
MOST_PASSES = 150  # More would learn a small log's noise.
RANGE_MARGIN = 0.1


@dataclass(frozen=True)
class Plant:
    """In standardised states. Rewards are in the log's units."""

    layers: Layers
    mean: Tensor  # [states + 1]: of the state change, then of the reward
    scale: Tensor
    low: Tensor  # [states + 1]: predictions of the next state and the reward are kept in this range
    high: Tensor
    can_end: bool

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[networks, batch, ...] to the next state, the reward and the chance that the process goes on."""
        output = forward(self.layers, torch.cat([state, action], dim=-1), F.silu)
        predicted = torch.addcmul(self.mean, output[..., :-1], self.scale)
        predicted[..., :-1] += state + noise
        predicted = predicted.clamp(self.low, self.high)
        goes_on = torch.sigmoid(-output[..., -1]) if self.can_end else state.new_ones(())
        return predicted[..., :-1], predicted[..., -1], goes_on

    def residuals(self, batch: Batch) -> Tensor:
        """[networks, rows, states]: what each network fails to predict of the state change."""
        state, action = (x.expand(NETWORKS, -1, -1) for x in (batch.state, batch.action))
        predicted, _, _ = self.step(state, action, state.new_zeros(()))
        residuals = (batch.next_state - predicted)[:, batch.terminal == 0]
        return residuals if residuals.shape[1] else torch.zeros_like(state[:, :1])


def _targets(batch: Batch) -> Tensor:
    return torch.cat([batch.next_state - batch.state, batch.reward[:, None]], dim=1)


def fit_plant(replay: Replay, external: Tensor, updates: int, deadline: float = math.inf) -> Plant:
    """`replay` has the log's own rewards. The seed is fixed, so every trial of a job gets one judge."""
    sample = replay.spread_evenly(200_000)
    targets = _targets(sample)
    mean = targets.mean(0)
    scale = targets.std(0, correction=0)
    divisor = torch.where(scale > 0, scale, 1.0)
    seen = torch.cat([torch.cat([sample.state, sample.next_state]), sample.reward.repeat(2)[:, None]], dim=1)
    low, high = seen.aminmax(dim=0)
    margin = F.pad(RANGE_MARGIN * (high - low)[:-1], (0, 1))
    can_end = replay.can_end()

    generator = torch.Generator().manual_seed(0)
    sizes = [replay.states + replay.actions, *HIDDEN, replay.states + 2]
    optimiser = FlatAdam(initial_layers(sizes, NETWORKS, generator), torch.device("cpu"))
    updates = min(updates, max(1000, MOST_PASSES * len(replay) // BATCH_SIZE))
    started = time.monotonic()
    for update in range(updates):
        # A deadline shortens the schedule rather than cutting it off, but only once it is at risk.
        by_clock = (time.monotonic() - started) / max(deadline - started, 1e-3)
        done = max(update / updates, 2 * by_clock - 1)
        if done >= 1:
            break
        optimiser.rates.fill_(PEAK_LEARNING_RATE * min(1, (update + 1) / 50) * (1 - done))
        batch = replay.sample(NETWORKS * BATCH_SIZE, generator)
        inputs = torch.cat([batch.state, batch.action], dim=1).view(NETWORKS, BATCH_SIZE, -1)
        output = forward(optimiser.parameters, inputs, F.silu).flatten(0, 1)
        known = F.pad((1 - batch.terminal[:, None]) * ~external, (0, 1), value=1.0)
        loss = (known * (output[:, :-1] - (_targets(batch) - mean) / divisor).square()).mean()
        if can_end:
            loss = loss + F.binary_cross_entropy_with_logits(output[:, -1], batch.terminal)
        optimiser.minimise(loss)
    layers = [layer.detach() for layer in optimiser.parameters]
    return Plant(layers, mean, scale, low - margin, high + margin, can_end)
