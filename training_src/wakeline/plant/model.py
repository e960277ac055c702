"""What the log says of the plant: how the states move, when the process ends, and the reward's other columns."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.scaling import spread
from wakeline.plant.excerpt import Excerpt
from wakeline.plant.linear import Examples
from wakeline.plant.predictor import Budget, Predictor, fit_predictor

WARM_UP_ROWS = 20  # At a run's start, where the model's memory is made up. At most a tenth of the run.
FARTHEST_SPANS = 5  # Beyond the logged range. Past it, a ruinous policy is simply ruinous.


class Logged(NamedTuple):
    """What a model makes of each row of the log."""

    line: Tensor  # [rows, elements]: its memory after the row,
    outcome_line: Tensor  # and that of the outcomes.
    next_state: Tensor  # [rows, states], standardised. Where the process ended, as predicted.
    surprise: Tensor  # [members, rows, states + others]: what happened, less what was predicted
    ending: Tensor  # [members, rows]: the chance of an end


@dataclass(frozen=True)
class PlantModel:
    """In standardised states and actions. A set point is no input to `dynamics`: it moves only the controller."""

    dynamics: Predictor
    felt: Tensor  # Which of the states and actions those are driven by.
    placed: Tensor  # [outputs, states]: from its outputs to each state's change.
    external: Tensor  # [states]: taken from the log.
    bounds: Tensor  # [2, states]
    values: Tensor  # [actions, indicators], and
    levels: Tensor  # [2, indicators]: between these, a discrete action has one of its values.
    outcomes: Predictor | None  # The reward's other columns, if the actions may move any.
    other_units: Tensor  # [3, others]: the mean, the spread, and 1 where they are predicted.
    compared: Tensor  # [states + 1, pairs]: to each measurement's error.
    can_end: bool
    remembers_others: bool

    def indicators(self, action: Tensor) -> list[Tensor]:
        if not self.levels.shape[1]:
            return []
        spread_out = action @ self.values
        return [((spread_out > self.levels[0]) & (spread_out < self.levels[1])).float()]

    def outcome_extras(
        self, state: Tensor, after: Tensor, action: Tensor, last_action: Tensor, others: Tensor
    ) -> Tensor:
        """What rewards are made of, so that a kink is no curve to be learned. `others` are the step before's."""
        errors = [part @ self.compared[:-1] + self.compared[-1] for part in (state, after)]
        kinks = torch.cat([*errors, action - last_action], dim=-1)
        parts = [after - state, kinks.abs(), kinks.square(), action.square(), *self.indicators(action)]
        return torch.cat([*parts, *[others] * self.remembers_others], dim=-1)

    def first(self, count: int) -> Self:
        outcomes = self.outcomes and self.outcomes.first(count)
        return replace(self, dynamics=self.dynamics.first(count), outcomes=outcomes)


def fit_plant(log: Excerpt, fitted: np.ndarray, tested: np.ndarray, budget: Budget) -> tuple[PlantModel, Logged]:
    """From masks of the rows to learn from and to test on. Nothing is seeded by the job, so a log gets one model."""
    states, external, ended = log.state.shape[1], replayed_states(log), log.data.terminal
    warm = log.position >= min(WARM_UP_ROWS, log.usual_length // 10)
    rows, test = (np.flatnonzero(mask & warm if (mask & warm).any() else mask) for mask in (fitted, tested))
    signals, after = log.signals, (log.next_state - log.units[0][:states]) / log.units[1][:states]
    felt = np.setdiff1d(np.arange(signals.shape[1]), log.dataset.control.set_points)
    model = _unfitted(log, felt, external, after)
    state, action = torch.from_numpy(signals).float().split([states, signals.shape[1] - states], dim=1)

    indicators = torch.cat([action[:, :0], *model.indicators(action)], dim=1).numpy()
    examples = Examples(signals[:, felt], indicators, (after - signals[:, :states])[:, ~external], log.follows, rows)
    effort = budget if (log.can_end and not ended.all()) or not external.all() else budget._replace(updates=1)
    dynamics, inputs = fit_predictor(examples, test, ended, log.usual_length, effort)
    output, line = dynamics.on_rows(inputs), inputs[:, : len(dynamics.rates)]
    predicted = state + output[..., :-1] @ model.placed
    next_state = torch.where(torch.from_numpy(ended)[:, None], predicted.mean(0), torch.from_numpy(after).float())
    surprise = (next_state - predicted) * ~model.external
    ending = output[..., -1].sigmoid() if log.can_end else torch.zeros(output.shape[:2])
    model = replace(model, dynamics=dynamics)
    others = (torch.from_numpy(log.reward.others).float() - model.other_units[0]) / model.other_units[1]
    if log.reward.replayed.all():
        surprise = torch.cat([surprise, others.expand(len(surprise), -1, -1)], dim=-1)
        return model, Logged(line, line[:, :0], next_state, surprise, ending)

    earlier = others[log.before] * torch.from_numpy(log.follows)[:, None]
    extras = model.outcome_extras(state, next_state, action, action[log.before], earlier)
    examples = Examples(signals, extras.double().numpy(), others.double().numpy(), log.follows, rows)
    outcomes, inputs = fit_predictor(examples, test, None, log.usual_length, budget)
    surprise = torch.cat([surprise, others - outcomes.on_rows(inputs)[..., :-1] * model.other_units[2]], dim=-1)
    logged = Logged(line, inputs[:, : len(outcomes.rates)], next_state, surprise, ending)
    return replace(model, outcomes=outcomes), logged


def replayed_states(log: Excerpt) -> np.ndarray:
    """As the job or the audit has them, but a loop's set point is external, and its measurement is not."""
    dataset = log.dataset
    external = dataset.external[: dataset.present_states].copy()
    external[list(dataset.control.set_points)] = True
    if not dataset.external_is_declared:
        external[[law.measurement for law in dataset.control.laws]] = False
    return external | (log.next_state == log.state).all(axis=0)


def _unfitted(log: Excerpt, felt: np.ndarray, external: np.ndarray, after: np.ndarray) -> PlantModel:
    dataset, (mean, scale), states = log.dataset, log.units, log.state.shape[1]
    columns, levels = [], []
    for column, choices in enumerate(() if dataset.choices is None else dataset.choices.T):
        values = (np.unique(choices) - mean[states + column]) / scale[states + column]
        edges = [-np.inf, *(values[1:] + values[:-1]) / 2, np.inf]
        if len(values) > 2:
            columns += [column] * len(values)
            levels += zip(edges, edges[1:], strict=False)
    compared = np.zeros((states + 1, len(dataset.control.compared)))
    for place, (measured, wanted) in enumerate(dataset.control.compared):
        compared[[wanted, measured, -1], place] = scale[wanted], -scale[measured], mean[wanted] - mean[measured]
        compared[:, place] /= scale[measured]
    others = log.reward.others

    def tensor(values: object) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32))

    return PlantModel(
        dynamics=Predictor(*[torch.zeros(0)] * 3, [], 0),  # type: ignore[call-arg, arg-type]
        felt=torch.from_numpy(felt),
        placed=tensor(np.eye(states)[~external]),
        external=torch.from_numpy(external),
        bounds=tensor(_bounds(np.concatenate([log.signals[:, :states], after]), log.signals[:, :states])),
        values=tensor(np.eye(len(dataset.action_names))[:, columns]),
        levels=tensor(np.reshape(levels, (-1, 2)).T),
        outcomes=None,
        other_units=tensor([others.mean(axis=0), spread(others), ~log.reward.replayed]),
        compared=tensor(compared),
        can_end=log.can_end,
        remembers_others=log.reward.text is not None,
    )


def piles_up(values: np.ndarray) -> np.ndarray:
    """For each column, whether its highest value is commoner than the next, as at an empty tank or a full scale."""
    highest = values == values.max(axis=0)
    runner_up = values == np.where(highest, -np.inf, values).max(axis=0)
    return highest.sum(axis=0) >= np.maximum(max(3, len(values) / 1000), runner_up.sum(axis=0))


def _bounds(seen: np.ndarray, state: np.ndarray) -> np.ndarray:
    room = FARTHEST_SPANS * np.ptp(seen, axis=0)
    return np.array([seen.min(axis=0) - room * ~piles_up(-state), seen.max(axis=0) + room * ~piles_up(state)])
