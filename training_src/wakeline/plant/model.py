"""An ensemble of networks that predict the state change, the reward and the end of the process."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.compute.networks import Layers, forward, initial_layers
from wakeline.compute.optimiser import FlatAdam
from wakeline.compute.transition_table import Batch, TransitionTable

NETWORKS = 5
HIDDEN = (96, 96)
BATCH_SIZE = 160
PEAK_LEARNING_RATE = 6e-3
CHECK_EVERY = 100
RANGE_MARGIN = 0.1


@dataclass(frozen=True)
class PlantModel:
    """In standardised states. Rewards are in the log's units."""

    layers: Layers  # A linear map, which carries trends beyond the data; then a network, for the rest.
    mean: Tensor  # [states + 1]: of the state change, then of the reward
    scale: Tensor
    low: Tensor  # [states + 1]: predictions of the next state and the reward are kept in this range
    high: Tensor
    can_end: bool
    history: Tensor | None  # As `ScaledLog.history_change`: states that only remember are not learned.

    def _output(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(forward(self.layers[1:], inputs, F.silu), inputs, self.layers[0])

    def step(self, state: Tensor, action: Tensor, noise: Tensor | float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
        """[networks, batch, ...] to the next state, the reward and the chance that the process goes on."""
        inputs = torch.cat([state, action], dim=-1)
        output = self._output(inputs)
        predicted = torch.addcmul(self.mean, output[..., :-1], self.scale)
        predicted[..., :-1] += state + noise
        if self.history is not None:
            predicted[..., :-1] += inputs @ self.history[:-1] + self.history[-1]
        predicted = predicted.clamp(self.low, self.high)
        goes_on = torch.sigmoid(-output[..., -1]) if self.can_end else torch.ones_like(output[..., -1])
        return predicted[..., :-1], predicted[..., -1], goes_on

    def errors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """For each network and row, with batches of [rows, ...] or [networks, rows, ...].

        First what it missed of the state change and the reward, in their standard deviations; then
        its surprise at whether the process ended.
        """
        inputs = torch.cat([batch.state, batch.action], dim=-1).expand(NETWORKS, -1, -1)
        output = self._output(inputs)
        missed = ((_targets(batch) - self.mean) / self.scale.clamp(min=1e-30) - output[..., :-1]) * (self.scale > 0)
        # A terminal row has a reward, but no next state.
        known = F.pad((1 - batch.terminal[..., None]).expand_as(batch.state), (0, 1), value=1.0)
        ending = F.binary_cross_entropy_with_logits(
            output[..., -1], batch.terminal.expand(NETWORKS, -1), reduction="none"
        )
        return missed * known, ending * self.can_end

    def residuals(self, batch: Batch) -> Tensor:
        """[networks, rows, states]: the noise that rollouts add."""
        residuals = (self.errors(batch)[0] * self.scale)[:, batch.terminal == 0, :-1]
        return residuals if residuals.shape[1] else residuals.new_zeros(NETWORKS, 1, residuals.shape[2])


def _targets(batch: Batch) -> Tensor:
    return torch.cat([batch.next_state - batch.state, batch.reward[..., None]], dim=-1)


def fit_plant(
    transitions: TransitionTable,
    validation: Batch,
    external: Tensor,
    history: Tensor | None,
    updates: int,
    deadline: float = math.inf,
    segment: np.ndarray | None = None,
) -> PlantModel:
    """Each network is kept where it did best on `validation`. The seed is fixed, so a log gets one judge.

    Given each row's `segment`, each network weighs the segments at random (a Bayesian bootstrap), so
    that their spread shows how much another log would have taught something else.
    """
    generator = torch.Generator().manual_seed(0 if segment is None else 1)
    sizes = [transitions.states + transitions.actions, *HIDDEN, transitions.states + 2]
    plant = _untrained(transitions, validation, external, history)
    optimiser = FlatAdam(
        [_linear_fit(plant, transitions), *initial_layers(sizes, NETWORKS, generator)], torch.device("cpu")
    )
    plant = replace(plant, layers=optimiser.parameters)
    pools = _pools(len(transitions), segment)

    def loss(batch: Batch) -> Tensor:
        missed, ending = plant.errors(batch)
        return missed.square().mean((1, 2)) + ending.mean(1)

    def learn() -> None:
        rows = pools.index_select(1, torch.randint(pools.shape[1], (BATCH_SIZE,), generator=generator))
        parts = (x.unflatten(0, rows.shape) for x in transitions.rows(rows.flatten()) if x is not None)
        optimiser.minimise(loss(Batch(*parts)).sum())

    step = Captured(learn, torch.device("cpu"))
    best, best_loss = [layer.detach().clone() for layer in plant.layers], torch.full((NETWORKS,), math.inf)
    started, done, update = time.monotonic(), 0.0, 0
    while done < 1:
        optimiser.rates.fill_(PEAK_LEARNING_RATE * min(1, (update + 1) / 50) * (1 - done))
        step()
        update += 1
        # A deadline shortens the schedule rather than cutting it off, but only once it is at risk.
        by_clock = (time.monotonic() - started) / max(deadline - started, 1e-3)
        done = max(update / updates, 2 * by_clock - 1)
        if update % CHECK_EVERY == 0 or done >= 1:
            with torch.no_grad():
                checked = loss(validation)
                improved, best_loss = checked < best_loss, best_loss.fmin(checked)
                best = [
                    torch.where(improved[:, None, None], new, old) for new, old in zip(plant.layers, best, strict=True)
                ]
    return replace(plant, layers=best)


def _untrained(transitions: TransitionTable, validation: Batch, external: Tensor, history: Tensor | None) -> PlantModel:
    pairs = zip(transitions.some(200_000), validation, strict=True)
    sample = Batch(*(torch.cat([a, b]) for a, b in pairs if a is not None and b is not None))
    targets = _targets(sample)
    # External states are replayed from the log, and a scale of zero leaves them out of the loss.
    scale = targets.std(0, correction=0) * F.pad(~external, (0, 1), value=True)
    learned = torch.ones_like(scale) if history is None else F.pad(~history.any(0), (0, 1), value=True)
    seen = torch.cat([torch.cat([sample.state, sample.next_state]), sample.reward.repeat(2)[:, None]], dim=1)
    low, high = seen.aminmax(dim=0)
    margin = F.pad(RANGE_MARGIN * (high - low)[:-1], (0, 1))
    can_end = bool(transitions.rows().terminal.any() or validation.terminal.any())
    return PlantModel([], targets.mean(0) * learned, scale * learned, low - margin, high + margin, can_end, history)


def _linear_fit(plant: PlantModel, transitions: TransitionTable) -> Tensor:
    batch = transitions.some(20_000)
    inputs = torch.cat([batch.state, batch.action], dim=1)
    targets = (_targets(batch) - plant.mean) / plant.scale.clamp(min=1e-30) * (plant.scale > 0)
    weight = ridge(inputs, F.pad(targets, (0, 1)))
    return weight.float().repeat(NETWORKS, 1, 1)


def ridge(inputs: Tensor, targets: Tensor) -> Tensor:
    """The weights of a lightly damped least-squares fit, in float64, with no intercept."""
    inputs, targets = (inputs - inputs.mean(0)).double(), targets.double()
    return torch.linalg.solve(inputs.T @ inputs + 1e-3 * len(inputs) * torch.eye(inputs.shape[1]), inputs.T @ targets)


def _pools(rows: int, segment: np.ndarray | None) -> Tensor:
    """[networks, draws]: the rows that each network samples from, evenly."""
    random, draws = np.random.default_rng(0), min(10 * rows, 1_000_000)
    if segment is None:
        return torch.from_numpy(np.stack([np.resize(random.permutation(rows), draws) for _ in range(NETWORKS)]))
    owner = np.unique(segment, return_inverse=True)[1]
    weights = random.exponential(size=(NETWORKS, owner.max() + 1))[:, owner]
    return torch.from_numpy(np.stack([random.choice(rows, draws, p=weight / weight.sum()) for weight in weights]))
