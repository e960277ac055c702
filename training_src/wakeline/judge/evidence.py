"""What the verdict rests on, gathered once for a log: a second plant model, and how far to trust it.

This model is fitted to the held-out episodes alone, so no candidate was trained on its data or picked
for pleasing it. The other episodes, which it never saw, are its test.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.transition_table import Batch
from wakeline.judge.behaviour import Behaviour, fit_behaviour
from wakeline.logs.dataset import Dataset
from wakeline.logs.episodes.external import LONGEST_DELAY
from wakeline.plant.model import NETWORKS, PlantModel, fit_plant, ridge
from wakeline.plant.rollouts import Simulation
from wakeline.plant.scaled_log import ScaledLog
from wakeline.plant.scenarios import logged_scenarios

TEST_ROWS = 4096
SCENARIO_STEPS = 16_000
FORECAST_STEPS, FORECASTS = 10, 1024
MOST_LAGGED_INPUTS = 256


class Forecasts(NamedTuple):
    """The model run over logged actions, several steps from a logged state."""

    start: Tensor  # [forecasts, states]
    logged: Tensor  # [steps, forecasts, states]
    predicted: Tensor
    reward_error: Tensor  # [forecasts], for a step


class ModelDiagnostics(NamedTuple):
    variation: Tensor  # For each action, the share of rows in which it departs from the usual.
    typical_departure: float  # The median, for the action that varies most.
    action_effect: float  # The most of any outcome's variance that the action's departure explains.
    action_effect_z: float
    reward_skill: float  # The share of the reward's variance that the model explains.
    ending_skill: float  # The same for whether the process ends.
    delayed_effect: float  # As `action_effect`, for earlier actions.
    hidden_drift: float  # The same for earlier errors, where they persist as an unlogged disturbance would.
    reacts_to_hidden: float  # How strongly such an error goes with the controller's next departure.
    logged_return_error: float  # The logged controller's return in the model, less its real one.
    logged_return_noise: float  # The standard error of that.


@dataclass(frozen=True)
class Evidence:
    log: ScaledLog
    simulation: Simulation
    rival: Simulation  # The picking model, on the same scenarios.
    behaviour: Behaviour
    seen: Tensor  # [rows, states + actions] that the model was fitted to
    reach: float  # 95% of the test rows are within this distance of one of them.
    forecasts: Forecasts
    diagnostics: ModelDiagnostics


def gather_evidence(log: ScaledLog, picking: Simulation, updates: int, deadline: float = math.inf) -> Evidence:
    held_out, others = log.transitions.take(log.held_out), log.transitions.take(~log.held_out)
    test, external = others.some(TEST_ROWS), picking.external
    plant = fit_plant(
        held_out,
        others.some(TEST_ROWS // 2),
        external,
        log.history_change(),
        updates,
        deadline,
        log.segment[log.held_out],
    )
    scenarios = logged_scenarios(log, log.held_out, SCENARIO_STEPS)
    simulation = Simulation(plant, scenarios, plant.residuals(test), external, picking.envelope)
    behaviour = fit_behaviour(others, log.dataset.choices is not None, min(updates, 3000) // 2 + 1)

    with torch.no_grad():
        fitted = held_out.some(TEST_ROWS)
        seen = torch.cat([fitted.state, fitted.action], dim=1)
        reach = distance_to(seen, torch.cat([test.state, test.action], dim=1)).quantile(0.95).item()
        on_others = replace(simulation, scenarios=logged_scenarios(log, ~log.held_out, SCENARIO_STEPS))
        diagnostics = ModelDiagnostics(
            behaviour.excitation(fitted.state, fitted.action),
            (fitted.action - behaviour.usual(fitted.state)).abs().median(0).values.max().item(),
            *_action_effect(plant, behaviour, test, log.dataset),
            *_skills(plant, test),
            *_hidden_state(plant, behaviour, log),
            *_logged_return_error(on_others, behaviour, test),
        )
        forecasts = _forecasts(plant, log, external)
    return Evidence(
        log, simulation, replace(picking, scenarios=scenarios), behaviour, seen, reach, forecasts, diagnostics
    )


def distance_to(rows: Tensor, points: Tensor) -> Tensor:
    return torch.cat([torch.cdist(part, rows).amin(1) for part in points.split(512)])


def _windows(log: ScaledLog, steps: int, most: int) -> list[Batch]:
    """For each step, a batch: runs of consecutive test rows, as long as `steps` if the episodes allow."""
    for length in range(steps, 0, -1):
        first = np.arange(max(0, len(log.segment) - length + 1))
        last = first + length - 1
        first = first[(log.segment[first] == log.segment[last]) & ~log.held_out[last]]
        if len(first):
            break
    first = np.random.default_rng(0).permutation(first)[:most]
    return [log.transitions.rows(torch.from_numpy(first + step)) for step in range(length)]


def _forecasts(plant: PlantModel, log: ScaledLog, external: Tensor) -> Forecasts:
    window = _windows(log, FORECAST_STEPS, FORECASTS)
    state, predicted, errors = window[0].state.expand(NETWORKS, -1, -1), [], []
    for batch in window:
        state, reward, _ = plant.step(state, batch.action.expand(NETWORKS, -1, -1))
        state = torch.where(external, batch.next_state, state)
        predicted.append(state.mean(0))
        errors.append(reward.mean(0) - batch.reward)
    logged = torch.stack([batch.next_state for batch in window])
    return Forecasts(window[0].state, logged, torch.stack(predicted), torch.stack(errors).mean(0))


def _squared_errors(plant: PlantModel, batch: Batch) -> Tensor:
    missed, ending = plant.errors(batch)
    return torch.cat([missed.mean(0).square(), ending.mean(0)[:, None]], dim=1)


def _action_effect(plant: PlantModel, behaviour: Behaviour, test: Batch, dataset: Dataset) -> tuple[float, float]:
    """How much worse the model predicts when shown another action that the controller might have taken."""
    generator = torch.Generator().manual_seed(0)
    other = behaviour.sample(test.state, test, generator)
    # Behind a dead time, only the earlier actions among the states have an effect yet.
    earlier = torch.from_numpy(dataset.earlier_actions)
    state = torch.where(earlier, test.state[torch.randperm(len(other), generator=generator)], test.state)
    swapped = test._replace(state=state, action=other, next_state=torch.where(earlier, state, test.next_state))
    worse = _squared_errors(plant, swapped) - _squared_errors(plant, test)
    z = worse.mean(0) / (worse.std(0, correction=0) + 1e-12) * len(worse) ** 0.5
    return worse.mean(0).max().item() / 2, z.max().item()


def _skills(plant: PlantModel, test: Batch) -> tuple[float, float]:
    _, reward, goes_on = plant.step(test.state.expand(NETWORKS, -1, -1), test.action.expand(NETWORKS, -1, -1))

    def skill(predicted: Tensor, logged: Tensor) -> float:
        variance = logged.var(correction=0).item()
        return 1 - (predicted.mean(0) - logged).square().mean().item() / variance if variance else 0.0

    return skill(reward, test.reward), skill(1 - goes_on, test.terminal)


def _hidden_state(plant: PlantModel, behaviour: Behaviour, log: ScaledLog) -> tuple[float, float, float]:
    """If the state holds all that matters, the past says nothing about the model's next error."""
    usual_length = int(np.median(np.bincount(log.segment)))
    lags = max(1, min(LONGEST_DELAY, usual_length // 2, MOST_LAGGED_INPUTS // log.transitions.actions))
    *past, now = _windows(log, lags + 1, TEST_ROWS)
    if not past:
        return 0.0, 0.0, 0.0
    error = plant.errors(now)[0].mean(0)
    departures = torch.cat([batch.action - behaviour.usual(batch.state) for batch in past], dim=1)
    # Sensor noise makes an error reverse at the next step. Only errors that persist count.
    earlier = plant.errors(past[-1])[0].mean(0)
    persisting = (error * earlier).mean(0).clamp(min=0).square() / (earlier.square().mean(0) + 1e-12)
    reaction = _explained(
        _standardised(earlier[:, [int(persisting.argmax())]]), _standardised(now.action - behaviour.usual(now.state))
    )
    return _explained(departures, error), persisting.max().item(), reaction


def _standardised(columns: Tensor) -> Tensor:
    return columns / (columns.std(0, correction=0) + 1e-12)


def _explained(inputs: Tensor, targets: Tensor) -> float:
    """The most variance of any target that a linear fit explains, less what chance would."""
    inputs, targets = (inputs - inputs.mean(0)).double(), (targets - targets.mean(0)).double()
    fitted = inputs @ ridge(inputs, targets)
    by_chance = 2 * targets.square().mean(0) * inputs.shape[1] / len(inputs)
    return max(0.0, (fitted.square().mean(0) - by_chance).max().item())


def _logged_return_error(simulation: Simulation, behaviour: Behaviour, logged: Batch) -> tuple[float, float]:
    generator = torch.Generator().manual_seed(0)
    returns = simulation.roll_out(lambda state: behaviour.sample(state[0], logged, generator)[None]).returns
    error = returns.mean((0, 1)).numpy() - simulation.scenarios.logged_return
    return float(error.mean()), float(error.std() / len(error) ** 0.5)
