"""A cart-pole that must keep its pole up and follow a moving goal, and a poor controller for it."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

STATES = ("cart_position", "cart_velocity", "pole_angle", "pole_angular_velocity", "goal_position")
ACTION = "external_force"
MOST_FORCE = 10.0  # Newtons.
EPISODE_STEPS = 200

_GRAVITY, _CART_MASS, _POLE_MASS, _HALF_LENGTH, _SECONDS = 9.8, 1.0, 0.1, 0.5, 0.05
_TRACK, _FALLEN = 2.4, 0.6  # Metres from the middle; radians from upright.
_GOAL_STEPS = 50

Controller = Callable[[np.ndarray], np.ndarray]


class GoalCartPole(gym.Env[np.ndarray, np.ndarray]):
    """A step earns 1 at the goal, falling to 0 two metres from it. A fall or leaving the track ends it."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (len(STATES),), np.float64)
    action_space = gym.spaces.Box(-MOST_FORCE, MOST_FORCE, (1,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._state = self.np_random.uniform(-1, 1, len(STATES)) * [0.5, 0.1, 0.05, 0.1, 1]
        return self._state.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        position, velocity, angle, spin, goal = self._state
        mass, sine, cosine = _CART_MASS + _POLE_MASS, np.sin(angle), np.cos(angle)
        push = (np.clip(action[0], -MOST_FORCE, MOST_FORCE) + _POLE_MASS * _HALF_LENGTH * spin**2 * sine) / mass
        swing = (_GRAVITY * sine - cosine * push) / (_HALF_LENGTH * (4 / 3 - _POLE_MASS * cosine**2 / mass))
        velocity += _SECONDS * (push - _POLE_MASS * _HALF_LENGTH * swing * cosine / mass)
        spin += _SECONDS * swing
        position, angle = position + _SECONDS * velocity, angle + _SECONDS * spin
        reward = max(0.0, 1 - abs(position - goal) / 2)
        self._steps += 1
        if self._steps % _GOAL_STEPS == 0:
            goal = self.np_random.uniform(-1, 1)
        self._state = np.array([position, velocity, angle, spin, goal])
        ended = bool(abs(position) > _TRACK or abs(angle) > _FALLEN)
        return self._state.copy(), float(reward), ended, self._steps >= EPISODE_STEPS, {}


def half_random_controller(seed: int) -> Controller:
    """Half of its pushes are random. The others balance the pole and lean weakly towards the goal."""
    random = np.random.default_rng(seed)

    def control(state: np.ndarray) -> np.ndarray:
        position, velocity, angle, spin, goal = state
        balancing = 0.8 * (position - goal) + 2 * velocity + 40 * angle + 8 * spin
        force = random.uniform(-MOST_FORCE, MOST_FORCE) if random.random() < 0.5 else balancing
        return np.clip([force], -MOST_FORCE, MOST_FORCE)

    return control


def drive(controller: Controller, episodes: int, seed: int) -> Iterator[dict[str, Any]]:
    """One log row for each step."""
    plant = GoalCartPole()
    for episode in range(episodes):
        state, _ = plant.reset(seed=seed + episode)
        for step in range(EPISODE_STEPS):
            action = controller(state)
            row = {"episode_id": episode, "time_step": step, **dict(zip(STATES, state.tolist(), strict=True))}
            state, reward, ended, _, _ = plant.step(action)
            yield row | {ACTION: float(action[0]), "reward": reward, "done": ended}
            if ended:
                break
