"""Holds one lane of the simulator in the learner's units, as RLlib's workers run it."""

import os
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from wakeline.compute.scaling import Scaling
from wakeline.online.tasks.simulator import Simulator
from wakeline.online.tasks.task import Purpose, TimeStep
from wakeline_core.errors import Refusal

HOST_VARIABLE = "SM_CURRENT_HOST"


@dataclass
class Tally:
    host: str = field(default_factory=lambda: os.environ.get(HOST_VARIABLE, ""))
    steps: int = 0
    returns: list[float] = field(default_factory=list)
    figures: list[dict[str, np.ndarray]] = field(default_factory=list)
    failure: str | None = None


class ScaledEnvironment(gym.Env):
    """Continuous actions pass through tanh here, as they do in the exported policy. A teacher's advice follows the
    state, as the place of its choice.

    RLlib would bury a simulator's failure in tracebacks from every worker. So it is put in the tally, and the
    round is filled with empty steps and thrown away.
    """

    def __init__(self, given: dict[str, Any]) -> None:
        self._simulator: Simulator = given["simulator"]
        self._scaling: Scaling = given["scaling"]
        self._env = self._simulator.task.open(given["teacher"])
        self._tally, self._return = Tally(), 0.0
        self._nothing = np.zeros(len(self._scaling.state_mean) + bool(given["teacher"]), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._nothing.shape)
        choices, actions = self._scaling.choices, self._scaling.action_min.shape
        self.action_space = (
            gym.spaces.Box(-np.inf, np.inf, actions) if choices is None else gym.spaces.Discrete(len(choices))
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._return = 0.0
        if not self._tally.failure:
            try:
                return self._seen(self._env.begin(Purpose.TRAINING, int(self.np_random.integers(2**62)), range(1))), {}
            except Refusal as refusal:
                self._tally.failure = str(refusal)
        return self._nothing, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._tally.failure:
            try:
                return self._step(action)
            except Refusal as refusal:
                self._tally.failure = str(refusal)
        return self._nothing, 0.0, False, False, {}

    def _step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        scaling, tally = self._scaling, self._tally
        chosen = scaling.logged_actions(np.tanh(action)) if scaling.choices is None else scaling.choices[action]
        time_step = self._env.step(self._simulator.for_the_task(chosen[None]))
        terminated, truncated = bool(time_step.terminated[0]), bool(time_step.truncated[0])
        tally.steps, self._return = tally.steps + 1, self._return + time_step.reward.item()
        if terminated or truncated:
            tally.returns.append(self._return)
            tally.figures.append(self._env.figures())
        return (
            self._seen(time_step),
            scaling.rewards(time_step.reward, time_step.terminated).item(),
            terminated,
            truncated,
            {},
        )

    def _seen(self, time_step: TimeStep) -> np.ndarray:
        advice = [] if time_step.advice is None else [self._simulator.choices_for(time_step.advice)]
        return np.concatenate([self._scaling.states(time_step.state[0]), *advice], dtype=np.float32)

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        return tally

    def close(self) -> None:
        self._env.close()
