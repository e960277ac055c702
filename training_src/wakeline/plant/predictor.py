"""Holds several members that each predict some outputs from a delay line: a linear map, and networks for the rest."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from wakeline.compute.clock import Deadline
from wakeline.compute.device import CPU
from wakeline.compute.networks import Layers, forward
from wakeline.plant.linear import Examples, Ridge, best_line, design
from wakeline.plant.networks import NETWORKS, TrainingSet, fit_networks

MOST_CHOOSING_ROWS, MOST_TEST_ROWS = 20_000, 8192  # They bound the time to choose a form.
MOST_PRUNED = 24  # States. Pruning takes time with the cube of them.
_SEEN_LAGS = (1, 3, 8, 20, 50, 150)  # About where the networks look along a line. All its taps would only distract.


class Budget(NamedTuple):
    members: int  # A multiple of the networks.
    updates: int
    deadline: Deadline
    device: torch.device = CPU  # For the gradient steps. What they make comes back to the CPU.


@dataclass(frozen=True)
class Predictor:
    """Its last output is the log odds that the process ends."""

    rates: Tensor  # For each element of the line.
    weights: Tensor  # [members, inputs, outputs + 1]
    offset: Tensor  # [members, 1, outputs + 1]
    networks: Layers  # Each serves as many members in a row.
    reach: float  # How many steps back it remembers.
    # With these inputs, there are as many outputs again for each of them and for its square, to be multiplied by it.
    scheduled: Tensor | None = None
    limits: Tensor | None = None  # [2, scheduled]: beyond the log, a gain stays as it is.

    def __call__(self, inputs: Tensor) -> Tensor:
        """Predicts [members, rows, outputs + 1] from [members, rows, inputs]: the line, and then the extras."""
        output = self._scheduled(inputs, torch.baddbmm(self.offset, inputs, self.weights))
        if not self.networks:
            return output
        grouped = inputs.reshape(len(self.networks[0]), -1, inputs.shape[2])
        return output + forward(self.networks, grouped, F.silu).reshape(output.shape)

    @torch.no_grad()
    def on_rows(self, inputs: Tensor) -> Tensor:
        """Maps [rows, inputs] to [members, rows, outputs + 1]."""
        output = self._scheduled(inputs, inputs @ self.weights + self.offset)
        if self.networks:
            count = len(self.networks[0])
            rest = [forward(self.networks, part.expand(count, -1, -1), F.silu) for part in inputs.split(4096)]
            output += torch.cat(rest, dim=1).repeat_interleave(len(self.weights) // count, dim=0)
        return output

    def _scheduled(self, inputs: Tensor, output: Tensor) -> Tensor:
        if self.scheduled is None or self.limits is None or not len(self.scheduled):
            return output
        factors = inputs.index_select(-1, self.scheduled).clamp(self.limits[0], self.limits[1])
        factors = torch.cat([factors, factors.square()], dim=-1)[..., None]
        output = output.unflatten(-1, (1 + factors.shape[-2], -1))
        return output[..., 0, :] + (output[..., 1:, :] * factors).sum(-2)

    def first(self, count: int) -> Self:
        """Keeps the first members of a predictor with one member for each network."""
        networks = [layer[:count] for layer in self.networks]
        return replace(self, weights=self.weights[:count], offset=self.offset[:count], networks=networks)


def fit_predictor(
    examples: Examples, tested: np.ndarray, ends: np.ndarray | None, run_length: int, budget: Budget
) -> tuple[Predictor, Tensor]:
    """Also gives its inputs for every row. `tested` are other rows, which say when the networks have learned enough.

    With `ends`, the targets of rows that ended are unknown, and the end itself is predicted.
    """
    ended = np.zeros(len(examples.targets), bool) if ends is None else ends
    rows = examples.rows[~ended[examples.rows]] if not ended[examples.rows].all() else examples.rows
    rates, signals = (
        best_line(replace(examples, rows=rows[-MOST_CHOOSING_ROWS:]), run_length),
        examples.signals.shape[1],
    )
    inputs = examples.inputs(rates)
    basis = design(np.eye(inputs.shape[1]), signals, len(rates))
    ridge = Ridge(inputs[rows] @ basis, examples.targets[rows])
    # A process that can fall over is steered by paths that are slight while it is held upright.
    if len(rates) > 1 and 1 < len(examples.moved) <= MOST_PRUNED and not ended.any():
        _without_chance_paths(ridge, examples, len(rates))
    weights = basis @ ridge.weights
    left = examples.targets - inputs @ weights - ridge.offset(ridge.weights)

    view = _network_view(rates, signals, weights)
    seen = inputs @ view
    mean, scale = seen[examples.rows].mean(axis=0), seen[examples.rows].std(axis=0)
    scale = np.where(scale > 1e-9, scale, np.inf)
    # An output that the line gets all but right is not worth the networks' attention.
    size = np.maximum(left[rows].std(axis=0), 0.03 * examples.targets[rows].std(axis=0)) + 1e-30
    parts = (seen - mean) / scale, left / size, ~ended[:, None], ended[:, None]
    tested = np.random.default_rng(0).permutation(tested)[:MOST_TEST_ROWS]
    taught = np.union1d(examples.rows, examples.cold)
    training_set, test = (TrainingSet(*(as_tensor(part[at]) for part in parts)) for at in (taught, tested))
    networks = fit_networks(training_set, test, bool(ended.any()), budget.updates, budget.deadline, budget.device)
    if networks:
        first, bias, *middle, last, last_bias = networks
        sizes = F.pad(as_tensor(size), (0, 1), value=1.0)
        networks = [as_tensor(view / scale) @ first, bias - as_tensor(mean / scale)[None] @ first, *middle]
        networks += [last * sizes, last_bias * sizes]
        rest = forward(networks, as_tensor(inputs[rows]).expand(NETWORKS, -1, -1), F.silu)
        left[rows] -= rest.mean(0)[:, :-1].numpy()

    draws = ridge.draws(left[rows], budget.members)
    weights, offset = (F.pad(as_tensor(part), (0, 1)) for part in (basis @ draws, ridge.offset(draws)[:, None]))
    reach = float(np.sum(1 / rates) - 1)
    return Predictor(as_tensor(rates.repeat(signals)), weights, offset, networks, reach), as_tensor(inputs)


def _without_chance_paths(ridge: Ridge, examples: Examples, taps: int) -> None:
    """One state drives another only where the log shows it. A slow state would add up a chance path without end.

    Where a state and the past actions say the same, the state is kept: it remembers for longer. An action's present
    always keeps its path, and with it the doubt about its effect.
    """
    signals = examples.signals.shape[1]
    line = np.arange(taps) * signals
    for output, own in enumerate(examples.moved):
        pasts = [line[1:] + action for action in range(signals - examples.actions, signals)]
        ridge.prune(output, pasts, [line + state for state in examples.moved if state != own])


def _network_view(rates: np.ndarray, signals: int, weights: np.ndarray) -> np.ndarray:
    """Returns [inputs, what the networks see]: the present, the changes over a few spans, and the extras. With a
    memory, also what the linear fit makes of each signal, which has found its dead time.
    """
    identity, lags = np.eye(len(weights)), np.cumsum(1 / rates) - 1
    chosen = np.unique([0, *np.abs(lags - np.array(_SEEN_LAGS)[:, None]).argmin(axis=1)])
    taps = [identity[:, tap * signals : (tap + 1) * signals] for tap in chosen]
    view = [taps[0], *np.diff(taps, axis=0), identity[:, len(rates) * signals :]]
    if len(rates) > 1 and signals * weights.shape[1] <= 64:
        place = np.arange(len(weights))
        own = (place[:, None] % signals == np.arange(signals)) & (place < len(rates) * signals)[:, None]
        view.append((own[:, :, None] * weights[:, None]).reshape(len(weights), -1))
    return np.concatenate(view, axis=1)


def as_tensor(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))
