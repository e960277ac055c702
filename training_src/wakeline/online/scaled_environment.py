"""The simulator in the learner's units, as RLlib's workers run it."""

import os
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from wakeline.learners.scaling import Scaling
from wakeline.online.environment import Environment
from wakeline.online.simulator import Simulator
from wakeline_core.errors import Refusal

HOST_VARIABLE = "SM_CURRENT_HOST"


@dataclass
class Tally:
    host: str = field(default_factory=lambda: os.environ.get(HOST_VARIABLE, ""))
    steps: int = 0
    returns: list[float] = field(default_factory=list)
    failure: str | None = None


class ScaledEnvironment(gym.Env):
    """Continuous actions pass through tanh here, as they do in the exported policy.

    RLlib would bury a simulator's failure in tracebacks from every worker. So it is put in the tally, and the
    round is filled with empty steps and thrown away.
    """

    def __init__(self, given: dict[str, Any]) -> None:
        self._simulator: Simulator = given["simulator"]
        self._scaling: Scaling = given["scaling"]
        self._inner: Environment | None = None
        self._tally, self._return, self._nothing = Tally(), 0.0, np.zeros(len(self._scaling.state_mean), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._nothing.shape)
        choices, actions = self._scaling.choices, self._scaling.action_min.shape
        self.action_space = (
            gym.spaces.Box(-np.inf, np.inf, actions) if choices is None else gym.spaces.Discrete(len(choices))
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._return = 0.0
        if not self._tally.failure:
            try:
                self._inner = self._inner or Environment(self._simulator.spec)
                return self._scaling.states(self._inner.reset(seed)).astype(np.float32), {}
            except Refusal as refusal:
                self._tally.failure = str(refusal)
        return self._nothing, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._inner and not self._tally.failure:
            try:
                return self._step(self._inner, action)
            except Refusal as refusal:
                self._tally.failure = str(refusal)
        return self._nothing, 0.0, False, False, {}

    def _step(self, inner: Environment, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        scaling = self._scaling
        chosen = scaling.logged_actions(np.tanh(action)) if scaling.choices is None else scaling.choices[action]
        state, reward, terminated, truncated = self._simulator.step(inner, chosen)
        self._tally.steps, self._return = self._tally.steps + 1, self._return + reward
        if terminated or truncated:
            self._tally.returns.append(self._return)
        paid = scaling.rewards(np.array(reward), np.array(terminated)).item()
        return scaling.states(state).astype(np.float32), paid, terminated, truncated, {}

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        return tally

    def close(self) -> None:
        if self._inner:
            self._inner.close()
