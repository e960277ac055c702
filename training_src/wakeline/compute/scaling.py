"""Converts between the log's units and the learner's."""

from dataclasses import dataclass
from typing import Self

import numpy as np

IGNORED = 1e15  # The scale of a state that does not matter: the networks then see it as zero.


def spread(values: np.ndarray) -> np.ndarray:
    """Returns the standard deviation, or the size of a column that is constant but for rounding."""
    deviation, size = values.std(axis=0), np.abs(values.mean(axis=0))
    return np.where(deviation > 1e-7 * size, deviation, np.maximum(size, 1.0))


@dataclass(frozen=True)
class Scaling:
    state_mean: np.ndarray
    state_scale: np.ndarray
    action_min: np.ndarray
    action_max: np.ndarray
    reward_shift: float
    reward_scale: float
    discount: float
    choices: np.ndarray | None = None  # [choices, actions], for discrete actions
    # The same where only some are discrete, with NaN for the others. A learner then has an element for each continuous
    # action, and one for each choice: 1 for the chosen and -1 for the rest.
    mixed_choices: np.ndarray | None = None
    forbidding: np.ndarray | None = None  # As `Dataset.forbidding`, where the actions have masks.

    @classmethod
    def fit(
        cls,
        states: np.ndarray,
        rewards: np.ndarray,
        terminals: np.ndarray,
        action_min: np.ndarray,
        action_max: np.ndarray,
        discount: float,
        choices: np.ndarray | None,
        mixed_choices: np.ndarray | None = None,
    ) -> Self:
        steps = _steps_paid_for(terminals, discount)
        shift = rewards.mean() / steps.mean()
        scale = spread(rewards - shift * steps + shift)
        limits = action_min, action_max
        return cls(states.mean(axis=0), spread(states), *limits, shift, float(scale), discount, choices, mixed_choices)

    @property
    def continuous(self) -> np.ndarray:
        """Says for each action whether it is continuous."""
        if self.mixed_choices is None:
            return np.full(len(self.action_min), self.choices is None)
        return np.isnan(self.mixed_choices[0])

    @property
    def mixed_count(self) -> int:
        return 0 if self.mixed_choices is None else len(self.mixed_choices)

    def _for_learners(self, values: np.ndarray, of_a_choice: float) -> np.ndarray:
        return np.append(values[self.continuous], [of_a_choice] * self.mixed_count) if self.mixed_count else values

    @property
    def action_middle(self) -> np.ndarray:
        return self._for_learners((self.action_max + self.action_min) / 2, 0)

    @property
    def action_reach(self) -> np.ndarray:
        return self._for_learners((self.action_max - self.action_min) / 2, 1)

    @property
    def value_shift(self) -> float:
        """A value in reward units is `Q * reward_scale + value_shift`."""
        return self.reward_shift / (1 - self.discount)

    @property
    def mask(self) -> np.ndarray | None:
        """Returns `forbidding`, for standardised states."""
        if self.forbidding is None:
            return None
        weights, offset = self.forbidding[:-1], self.forbidding[-1]
        return np.vstack([self.state_scale[:, None] * weights, self.state_mean @ weights + offset])

    def states(self, states: np.ndarray) -> np.ndarray:
        return (states - self.state_mean) / self.state_scale

    def actions(self, actions: np.ndarray) -> np.ndarray:
        """Maps actions in the log's units to -1..1, or to one-hot for the nearest choice."""
        if self.choices is not None:
            return _nearest(actions, self.choices).astype(np.float32)
        if self.mixed_choices is not None:
            chosen = _nearest(actions[:, ~self.continuous], self.mixed_choices[:, ~self.continuous])
            actions = np.column_stack([actions[:, self.continuous], 2 * chosen - 1])
        reach = np.where(self.action_reach > 0, self.action_reach, 1.0)
        return np.clip((actions - self.action_middle) / reach, -1, 1)

    def logged_states(self, states: np.ndarray) -> np.ndarray:
        return states * self.state_scale + self.state_mean

    def logged_actions(self, actions: np.ndarray) -> np.ndarray:
        if self.choices is not None:
            return self.choices[actions.argmax(axis=-1)]
        return actions * self.action_reach + self.action_middle

    def rewards(self, rewards: np.ndarray, terminals: np.ndarray) -> np.ndarray:
        return (rewards - self.reward_shift * _steps_paid_for(terminals, self.discount)) / self.reward_scale


def _nearest(actions: np.ndarray, choices: np.ndarray) -> np.ndarray:
    matches = np.ones((len(actions), len(choices)), bool)
    for logged, column in zip(actions.T, choices.T, strict=True):
        values = np.unique(column)
        matches &= values[np.searchsorted((values[1:] + values[:-1]) / 2, logged)][:, None] == column
    return matches


def _steps_paid_for(terminals: np.ndarray, discount: float) -> np.ndarray:
    """A terminal row pays the reward shift for every step that will never come.

    Otherwise centring would change which policy is best: a pole that earns 1 for staying up would earn
    nothing, and falling would cost nothing.
    """
    return np.where(terminals, 1 / (1 - discount), 1.0)
