"""Holds networks for what a linear fit leaves over. They are kept only where they predict unseen rows better."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.compute.clock import Deadline, shares_done
from wakeline.compute.device import generator_on
from wakeline.compute.networks import Layers, forward, initial_layers
from wakeline.compute.optimiser import FlatAdam

NETWORKS = 5  # Enough for a spread, and a core fits them together in seconds.
HIDDEN = (96, 96)  # They need only learn what a linear fit leaves.
BATCH_SIZE = 160  # So that all the networks' activations stay in the cache.
PEAK_LEARNING_RATE = 6e-3  # High, for a fit of a few hundred updates.
PHASES = (0.1, 0.25, 0.65)  # Of the updates. Each ends at rest, and another follows only if it helped.
PAIRED_Z = 2.0  # A paired test on unseen rows, one-sided at the level 0.025.
_BLOCKS = 100  # Of a block bootstrap.


class TrainingSet(NamedTuple):
    inputs: Tensor  # [rows, inputs], standardised
    targets: Tensor  # [rows, outputs], with a spread of 1
    known: Tensor  # [rows, 1]: 0 where a row has no targets
    ends: Tensor  # [rows, 1]: 1 where the process ended

    def losses(self, output: Tensor, can_end: bool) -> Tensor:
        """Returns the loss for each row and output. The last output is the log odds of an end."""
        missed = (output[..., :-1] - self.targets).square() * self.known
        ending = F.softplus(output[..., -1:]) - output[..., -1:] * self.ends
        return torch.cat([missed, ending * can_end], dim=-1)


def fit_networks(
    training_set: TrainingSet, test: TrainingSet, can_end: bool, updates: int, deadline: Deadline, device: torch.device
) -> Layers:
    """Returns the networks, or none if they do not help. Each network weighs blocks of the log at random, so their
    spread shows how much another log would have taught something else.
    """
    generator, outputs = torch.Generator().manual_seed(len(training_set.inputs)), training_set.targets.shape[1]
    layers = initial_layers([training_set.inputs.shape[1], *HIDDEN, outputs + 1], NETWORKS, generator)
    layers[-2].mul_(0.1)
    layers[-1].zero_()[..., -1] = torch.logit(training_set.ends.mean(), 1e-4)
    optimiser, generator = FlatAdam(layers, device), generator_on(device, generator)
    table, pools = torch.cat(training_set, dim=1).to(device), _pools(len(training_set.inputs)).to(device)
    widths = [part.shape[1] for part in training_set]

    def learn() -> None:
        rows = pools.index_select(1, torch.randint(pools.shape[1], (BATCH_SIZE,), generator=generator, device=device))
        batch = TrainingSet(*table.index_select(0, rows.flatten()).unflatten(0, rows.shape).split(widths, dim=-1))
        optimiser.minimise(batch.losses(forward(optimiser.parameters, batch.inputs, F.silu), can_end).mean(1).sum())

    @torch.no_grad()
    def tested(layers: Layers) -> Tensor:
        return test.losses(forward(layers, test.inputs.expand(NETWORKS, -1, -1), F.silu).mean(0), can_end)

    layers[-2].zero_()
    step, best = Captured(learn, device, [generator]), layers
    without = least = tested(layers)
    for share in PHASES:
        for update, done in enumerate(shares_done(max(1, round(share * updates)), deadline, slack=1), 1):
            optimiser.rates.fill_(PEAK_LEARNING_RATE * min(1, update / 30) * (1 - done))
            step()
        losses = tested(fitted := [layer.detach().to("cpu", copy=True) for layer in optimiser.parameters])
        if losses.sum() < least.sum():
            best, least = fitted, losses
        elif share != PHASES[0] or not _clearly_less(losses, without).any():
            break
        if deadline.has_passed or not (can_end or _clearly_less(losses, without).any()):
            break
    helps = _clearly_less(least, without)
    helps[-1] = can_end
    return [*best[:-2], best[-2] * helps, best[-1] * helps] if helps.any() else []


def _clearly_less(losses: Tensor, than: Tensor) -> Tensor:
    saved = than - losses
    return saved.mean(0) > PAIRED_Z * saved.std(0, correction=0) / len(saved) ** 0.5


@lru_cache(4)  # The loops of a site have the same count of rows.
def _pools(rows: int) -> Tensor:
    """Returns [networks, draws]: the rows that each network samples from, evenly."""
    random = np.random.default_rng(0)
    weights = random.exponential(size=(NETWORKS, _BLOCKS))[:, np.arange(rows) * _BLOCKS // rows]
    draws = min(10 * rows, 300_000)
    return torch.from_numpy(np.stack([random.choice(rows, draws, p=weight / weight.sum()) for weight in weights]))
