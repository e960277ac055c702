"""Goes from a log to a probabilistic ensemble: a ridge regression, and Gaussian networks for what that leaves over."""

import math
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.delay_line import along_log
from wakeline.compute.device import generator_on
from wakeline.compute.networks import Layers, forward, initial_layers
from wakeline.compute.soap import Soap
from wakeline.plant.behaviour import Behaviour
from wakeline.plant.ensemble import Ensemble, log_deviation
from wakeline.plant.envelope import TRUSTED_STATES
from wakeline.plant.fitting import as_logged, replayed_states, unfitted
from wakeline.plant.history_features import memory_rates
from wakeline.plant.linear import Ridge
from wakeline.plant.log_sample import LogSample
from wakeline.plant.model import PlantModel, is_saturated
from wakeline.plant.predictor import Budget, Predictor, as_tensor
from wakeline.plant.replay import Replay

MEMBERS = 3  # The fewest with a median and a spread. Each costs a third of the fit.
HIDDEN, RATE, BATCH_SIZE = (128,) * 4, 2e-2, 512  # What a core fits in under a minute.
FIRST_EPOCHS = 3  # A short first fit shows whether the log is so noisy that a long one would learn its noise.
MOSTLY_NOISE = 0.7  # Of what the linear part leaves, that the first fit leaves too.
MOST_EPOCHS = 100  # A small log stops before its count of updates.
MOST_RIDGE_ROWS, MOST_TEST_ROWS = 50_000, 8192  # They bound the time and memory.
_BLOCKS, _TESTED_EVERY = 200, 20  # A twentieth of the rows, in blocks, says when to stop.
CURVED_SHARE = 0.02  # Of the changes' variance. Where the networks explain this much, departures count in full.
# Of a change's variance. Where even the median step is missed by more, that is the plant's noise. Less is the model's
# own error at contacts, and to draw it would trip up a policy that the real plant never trips.
NOISY_SHARE = 0.01
DEPARTURE_STEPS = 25  # Over which a departure is averaged: about a stride.
NOISE_DRAWS = 4099  # A prime, so that episodes of one length do not meet the same draws.


class FittedNetworks(NamedTuple):
    """The first four are as an `Ensemble` has them."""

    networks: Layers
    linear: Tensor
    sizes: Tensor
    curvature: float
    noisy: Tensor  # For each state: 1 where its steps are drawn from the predicted Gaussian, and 0 for the mean.


def fit_members(log: LogSample, among: np.ndarray, relevant: np.ndarray, budget: Budget) -> FittedNetworks:
    """Fits the members to the rows `among` of a log that may be longer than the one that is rolled out, but has the
    same units.
    """
    model = _frame(log, relevant)
    inputs, shown = _inputs(log, model), _shown(log, model, relevant)
    others = (log.reward.others - model.other_units[0].numpy()) / model.other_units[1].numpy()
    targets = np.column_stack([log.changes[:, ~model.external.numpy()], others])
    moved = len(model.placed)
    known = np.ones(targets.shape, np.float32)
    known[log.data.terminal, :moved] = 0  # The state after an end is not logged.

    x = inputs[:, shown].numpy()
    whole = np.flatnonzero(among & ~log.data.terminal if moved and (among & ~log.data.terminal).any() else among)
    some = np.sort(np.random.default_rng(0).permutation(whole)[:MOST_RIDGE_ROWS])
    ridge = Ridge(x[some].astype(float), targets[some])
    linear = np.vstack([ridge.weights, ridge.offset(ridge.weights)])
    left = targets - x @ linear[:-1] - linear[-1]
    # An output that the line gets all but right is not worth the networks' attention.
    spread = _variance(targets[among], known[among]) + 1e-14
    sizes = np.maximum(_variance(left[among], known[among]), 1e-4 * spread) ** 0.5
    table = torch.cat([as_tensor(part) for part in (x, left / sizes * known, known, log.ends[:, None])], dim=1)
    widths, weights = [x.shape[1], len(sizes), len(sizes), 1], as_tensor((sizes**2 / spread).clip(max=1))
    networks, errors = _fit(table, widths, weights, log, among, budget)

    explained = (sizes**2 * (1 - errors.mean(axis=0)).clip(min=0) / spread)[:moved]
    noisy = as_tensor((sizes**2 * np.median(errors, axis=0) > NOISY_SHARE * spread)[:moved]) @ model.placed
    curvature = min(1.0, float(explained.mean()) / CURVED_SHARE) if moved else 0.0
    placed = torch.eye(inputs.shape[1])[:, shown]
    linear_part = torch.cat([placed @ as_tensor(linear[:-1]), as_tensor(linear[-1:])])
    return FittedNetworks([placed @ networks[0], *networks[1:]], linear_part, as_tensor(sizes), curvature, noisy)


def _variance(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Returns the variance of each column, where it is known. A reward may vary at the ends alone."""
    return np.ma.masked_array(values, known == 0).var(axis=0).filled(0)


def ensemble_of(
    log: LogSample, fitted: np.ndarray, relevant: np.ndarray, members: FittedNetworks, behaviour: Behaviour
) -> Ensemble:
    """`fitted` marks the rows that the members learned from."""
    model = _frame(log, relevant)
    inputs, moved = _inputs(log, model), len(model.placed)
    model = replace(model, dynamics=_means(members, model.dynamics, slice(moved)))
    output = _means(members, model.dynamics, slice(None)).on_rows(inputs)
    logged = as_logged(log, model, inputs, output)
    logged.residual[..., log.state.shape[1] :] -= output[..., moved:-1] * model.other_units[2]
    replay = Replay.of(log, fitted, model, logged)
    low, high = _within(log, TRUSTED_STATES[0])
    # Where an end spares a cost, as reaching a goal does, a policy would only profit by leaving the log.
    ends_are_bad = log.data.reward[~log.ends].mean() > 0 if (~log.ends).any() else False
    shape = len(members.networks[0]), NOISE_DRAWS, log.state.shape[1]
    return Ensemble(
        **{part.name: getattr(replay, part.name) for part in fields(replay)},
        networks=members.networks,
        linear=members.linear,
        sizes=members.sizes,
        curvature=members.curvature,
        held=torch.from_numpy((log.changes == 0).all(axis=0)),
        survived=as_tensor(np.where(~model.external.numpy() & ends_are_bad, [low, high], [[-np.inf], [np.inf]])),
        other_bounds=torch.stack(replay.others.aminmax(dim=0)),
        behaviour=behaviour,
        memory_rate=1 / float(np.clip(log.usual_length / 4, 1, DEPARTURE_STEPS)),
        noise=members.noisy * torch.randn(shape, generator=torch.Generator().manual_seed(0)),
    )


def _frame(log: LogSample, relevant: np.ndarray) -> PlantModel:
    """Returns a model that has everything but its fit. States that do not matter are taken from the log."""
    dataset, signals = log.dataset, log.signals.shape[1]
    rates = memory_rates(dataset)
    rates = np.ones(dataset.history + 1) if rates is None else rates
    model, nothing = unfitted(log, replayed_states(log) | ~relevant), torch.zeros(0)
    return replace(
        model,
        dynamics=Predictor(as_tensor(rates.repeat(signals)), nothing, nothing, [], float(np.sum(1 / rates) - 1)),
        input_indices=torch.arange(signals),
        bounds=as_tensor(_within(log, TRUSTED_STATES[1])),
        can_end=bool(log.ends.any()),
    )


def _within(log: LogSample, spans: float) -> np.ndarray:
    """Returns [2, states]: the logged range, and so many spans beyond it on a side that has no natural bound."""
    state = log.signals[:, : log.state.shape[1]]
    seen = np.concatenate([state, state + log.changes])
    room = spans * np.ptp(seen, axis=0)
    return np.array([seen.min(axis=0) - room * ~is_saturated(-state), seen.max(axis=0) + room * ~is_saturated(state)])


def _inputs(log: LogSample, model: PlantModel) -> Tensor:
    signals, rates = log.signals, model.dynamics.rates[:: log.signals.shape[1]].double().numpy()
    indicators = model.indicators(*as_tensor(signals).tensor_split([log.state.shape[1]], dim=1))
    return torch.cat([as_tensor(along_log(signals, log.follows, rates)), *indicators], dim=1)


def _shown(log: LogSample, model: PlantModel, relevant: np.ndarray) -> np.ndarray:
    signals, width = log.signals.shape[1], len(model.dynamics.rates)
    one_step = np.append(relevant, np.ones(signals - len(relevant), bool))
    indicators = model.indicators(*as_tensor(log.signals[:1]).tensor_split([len(relevant)], dim=1))
    return np.append(np.tile(one_step, width // signals), np.ones(sum(part.shape[1] for part in indicators), bool))


def _means(members: FittedNetworks, frame: Predictor, outputs: slice) -> Predictor:
    """Returns some of the predicted means and the odds of an end, in the form that forecasts and `plant.npz` take."""
    *hidden, weight, bias = members.networks
    count, columns = len(weight), [*range(len(members.sizes))[outputs], -1]
    sizes, linear = F.pad(members.sizes[outputs], (0, 1), value=1.0), F.pad(members.linear[:, outputs], (0, 1))
    networks = [*hidden, weight[..., columns] * sizes, bias[..., columns] * sizes]
    weights, offset = linear[:-1].repeat(count, 1, 1), linear[-1:].repeat(count, 1, 1)
    return replace(frame, weights=weights, offset=offset, networks=networks)


def _fit(
    table: Tensor, widths: list[int], weights: Tensor, log: LogSample, among: np.ndarray, budget: Budget
) -> tuple[Layers, np.ndarray]:
    """Returns the networks; and their squared errors [rows, outputs] in rows that they never saw.

    `weights` are the shares of each output's variance that are left for the networks. The loss is the Gaussian's,
    with each term weighted by its predicted deviation (Seitzer et al. 2022).
    """
    tested = among & ((np.cumsum(among) - 1) * _BLOCKS // among.sum() % _TESTED_EVERY == 1)
    rows = torch.from_numpy(log.with_starts(among & ~tested if tested.any() else among))
    test = np.flatnonzero(tested if tested.any() else among)
    generator, members = torch.Generator().manual_seed(len(rows)), budget.members
    layers = initial_layers([widths[0], *HIDDEN, 2 * widths[1] + 1], members, generator)
    layers[-2].mul_(0.1)
    layers[-1].zero_()[..., -1] = torch.logit(table[rows, -1].mean(), 1e-6)
    optimiser, generator = Soap(layers, budget.device), generator_on(budget.device, generator)
    examples, rows = table.to(budget.device), rows.to(budget.device)

    def loss(layers: Layers) -> Tensor:
        drawn = torch.randint(len(rows), (members * BATCH_SIZE,), generator=generator, device=rows.device)
        batch = examples.index_select(0, rows.index_select(0, drawn))
        inputs, targets, known, ends = batch.view(members, BATCH_SIZE, -1).split(widths, -1)
        mean, raw, odds = forward(layers, inputs, F.silu).split(widths[1:], dim=-1)
        deviation = log_deviation(raw)
        nats = (0.5 * ((targets - mean) * (-deviation).exp()).square() + deviation) * deviation.detach().exp().clamp(
            max=2
        )
        return (nats * known).mean() + (F.softplus(odds) - odds * ends).mean()

    def errors(layers: Layers) -> Tensor:
        inputs, targets, known, _ = table[test[:: math.ceil(len(test) / MOST_TEST_ROWS)]].split(widths, -1)
        mean = forward(layers, inputs.expand(members, -1, -1), F.silu)[..., : widths[1]].mean(0)
        return (targets - mean).square() * known

    def misfit(layers: Layers) -> Tensor:
        return (errors(layers).mean(0) * weights + 1e-4).log().sum()

    epoch = len(rows) / BATCH_SIZE
    most = min(budget.updates, max(100, round(MOST_EPOCHS * epoch)))
    first = min(max(1, most // 8), max(50, round(FIRST_EPOCHS * epoch)))
    optimiser.minimise(loss, RATE / 2, first, budget.deadline.part_way(first / most), generator)
    best, done = optimiser.layers, first
    # Where most is noise, more training soon does harm, so it goes on in short rounds while they gain.
    rate, updates = (
        (RATE / 4, first) if errors(best).mean(0) @ weights > MOSTLY_NOISE * weights.sum() else (RATE, most - first)
    )
    while (updates := min(updates, most - done)) > 0:
        optimiser.minimise(loss, rate, updates, budget.deadline, generator)
        if not misfit(optimiser.layers) < misfit(best):
            break
        best, done, updates = optimiser.layers, done + updates, 2 * updates
    return best, errors(best).numpy()
