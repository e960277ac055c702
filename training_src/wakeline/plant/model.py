"""Holds what the log says of the plant: how the states move, when the process ends, and the reward's other columns."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.indicators import Indicators
from wakeline.plant.predictor import Predictor

MOST_PRODUCTS = 64  # Of categories and actions. More would have too few rows each.


class Logged(NamedTuple):
    """Holds what a model makes of each row of the log."""

    line: Tensor  # [rows, elements]: its memory after the row,
    outcome_line: Tensor  # and that of the outcomes.
    next_state: Tensor  # [rows, states], standardised. Where the process ended, as predicted.
    residual: Tensor  # [members, rows, states + others]: what happened, less what was predicted
    ending: Tensor  # [members, rows]: the chance of an end


class Curves(NamedTuple):
    """Each is by how much one signal passes a knot, times another signal or 1."""

    passing: Tensor  # [signals, curves]
    knots: Tensor
    times: Tensor
    times_one: Tensor

    def __call__(self, signals: Tensor) -> Tensor:
        return (signals @ self.passing - self.knots).relu() * (signals @ self.times + self.times_one)


@dataclass(frozen=True)
class PlantModel:
    """This model works in standardised states and actions. A set point is no input to `dynamics`: it moves only the
    controller.
    """

    dynamics: Predictor
    input_indices: Tensor  # Which of the states and actions those are driven by.
    curves: Curves | None  # Further signals, made from those.
    placed: Tensor  # [outputs, states]: from its outputs to each state's change.
    external: Tensor  # [states]: taken from the log.
    bounds: Tensor  # [2, states]
    values: Indicators  # Of the discrete actions,
    categories: Indicators  # and of the states that are names.
    outcomes: Predictor | None  # The reward's other columns, if the actions may move any.
    other_units: Tensor  # [3, others]: the mean, the spread, and 1 where they are predicted.
    compared: Tensor  # [states + 1, pairs]: to each measurement's error.
    can_end: bool
    remembers_others: bool
    takes_indicators: bool = True  # Whether `dynamics` takes the indicators.

    def dynamics_inputs(self, signals: Tensor) -> Tensor:
        inputs = signals.index_select(-1, self.input_indices)
        return torch.cat([inputs, self.curves(inputs)], dim=-1) if self.curves else inputs

    def indicators(self, state: Tensor, action: Tensor) -> list[Tensor]:
        """Each action and each value also has an effect for each category, as a grade has its own price and duty."""
        parts = [self.values(action)] if self.values.width else []
        if self.categories.width:
            named, options = self.categories(state), [torch.cat([action, *parts], dim=-1), action, action[..., :0]]
            done = next(one for one in options if self.categories.width * one.shape[-1] <= MOST_PRODUCTS)
            parts += [named, (named[..., None] * done[..., None, :]).flatten(-2)]
        return parts

    def outcome_extras(
        self, state: Tensor, after: Tensor, action: Tensor, last_action: Tensor, others: Tensor
    ) -> Tensor:
        """Returns what rewards are made of, so that a kink is no curve to be learned.

        `others` are the step before's.
        """
        moments = state, after, torch.where(self.external, state, after)  # The last, against the set point as it was.
        errors = [part @ self.compared[:-1] + self.compared[-1] for part in moments]
        kinks = torch.cat([*errors, action - last_action], dim=-1)
        parts = [after - state, kinks.abs(), kinks.square(), action.square(), *self.indicators(state, action)]
        return torch.cat([*parts, *[others] * self.remembers_others], dim=-1)

    def move_columns(self, actions: int) -> np.ndarray:
        """Returns where `outcome_extras` has the size of each action's move, and its square."""
        errors = 3 * self.compared.shape[1]
        sizes = len(self.external) + errors + np.arange(actions)
        return np.append(sizes, sizes + errors + actions)

    def first(self, count: int) -> Self:
        outcomes = self.outcomes and self.outcomes.first(count)
        return replace(self, dynamics=self.dynamics.first(count), outcomes=outcomes)


def is_saturated(values: np.ndarray) -> np.ndarray:
    """Says for each column whether its highest value is commoner than the next, as at an empty tank or a full scale."""
    highest = values == values.max(axis=0)
    runner_up = values == np.where(highest, -np.inf, values).max(axis=0)
    return highest.sum(axis=0) >= np.maximum(max(3, len(values) / 1000), runner_up.sum(axis=0))
