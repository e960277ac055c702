"""Holds the plants as Gymnasium environments, one episode at a time."""

from typing import Any

import gymnasium as gym
import numpy as np

from wakeline.simulators import PLANTS


class PlantEnvironment(gym.Env):
    """A discrete action is the place of a value among the plant's."""

    def __init__(self, name: str) -> None:
        self._plant = plant = PLANTS[name]
        self._limits = list(plant.limits.values())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(plant.states),), np.float64)
        if plant.discrete:
            self.action_space = gym.spaces.Discrete(len(self._limits[0]))
        else:
            low, high = np.array(self._limits, float).T
            self.action_space = gym.spaces.Box(low, high, dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._step = self._plant.start(1, self.np_random), 0
        return self._seen(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        chosen = self._plant.within_limits(np.array([[self._limits[0][action]] if self._plant.discrete else action]))
        variables, reward, ends = self._plant.advance(self._state, chosen, self._step, self.np_random)
        self._state, self._step = np.stack(variables, axis=1), self._step + 1
        return self._seen(), reward.item(), bool(np.any(ends)), self._step >= self._plant.steps, {}

    def _seen(self) -> np.ndarray:
        logged = len(self._plant.states)
        return self._state[0, :logged] + self.np_random.normal(size=logged) * self._plant.sensor_noise
