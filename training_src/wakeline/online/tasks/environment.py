"""Holds one copy of a user's Gymnasium environment. Whatever it does wrong becomes one message."""

import math
import traceback
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from wakeline_core.errors import Refusal, quoted, suggestion
from wakeline_core.job.online import SimulatorSpec
from wakeline_core.user_code import own_module

UNLIMITED_EPISODE_STEPS = 10_000  # Where an episode is cut if neither the job nor the registration says.


class Step(NamedTuple):
    state: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


class Environment:
    """States are flat vectors. Actions are rows in the environment's own units."""

    def __init__(self, spec: SimulatorSpec) -> None:
        self._name, self._steps = quoted(spec.environment), 0
        try:
            self._inner = _make(spec)
            self.observations, self.actions = self._inner.observation_space, self._inner.action_space
        except Refusal:
            raise
        except Exception as error:
            raise self._blame("could not be made", error) from None
        if not self.observations.is_np_flattenable or not isinstance(
            self.actions, gym.spaces.Box | gym.spaces.Discrete
        ):
            raise Refusal(
                f"The simulator {self._name} observes {quoted(self.observations)} and takes {quoted(self.actions)}. "
                "Wrap it so that observations have a fixed size, and actions are a Box or Discrete."
            )
        self.states = gym.spaces.flatdim(self.observations)
        registered = self._inner.spec and self._inner.spec.max_episode_steps
        self.step_limit = spec.max_episode_steps or registered or UNLIMITED_EPISODE_STEPS

    def reset(self, seed: int | None) -> np.ndarray:
        self._steps = 0
        try:
            observation, _ = self._inner.reset(seed=seed)
            return self._flat(observation)
        except Exception as error:
            raise self._blame("failed in reset", error) from None

    def step(self, action: np.ndarray) -> Step:
        self._steps, space = self._steps + 1, self.actions
        given = action.reshape(space.shape).astype(space.dtype) if isinstance(space, gym.spaces.Box) else int(action[0])
        try:
            observation, reward, terminated, truncated, _ = self._inner.step(given)
            if not math.isfinite(reward := np.asarray(reward, float).item()):
                raise _Misbehaviour(f"the reward is {reward}")
            return Step(
                self._flat(observation), reward, bool(terminated), bool(truncated) or self._steps >= self.step_limit
            )
        except Exception as error:
            raise self._blame(f"failed at step {self._steps} of an episode", error) from None

    def close(self) -> None:
        try:
            self._inner.close()
        except Exception as error:
            raise self._blame("failed in close", error) from None

    def _flat(self, observation: Any) -> np.ndarray:
        if not isinstance(self.observations, gym.spaces.Box):
            observation = gym.spaces.flatten(self.observations, observation)
        state = np.array(observation, np.float32).ravel()  # A copy: some environments reuse their array.
        if len(state) != self.states:
            raise _Misbehaviour(f"the observation has {len(state)} numbers, where its space has {self.states}")
        if not np.isfinite(state).all():
            raise _Misbehaviour("the observation is not finite")
        return state

    def _blame(self, when: str, error: Exception) -> Refusal:
        cause = str(error)
        if not isinstance(error, _Misbehaviour):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            own = frame.filename == __file__ or frame.filename.startswith("<")
            place = "" if own else f" ({frame.filename}, line {frame.lineno})"
            cause = f"{type(error).__name__}: {quoted(error, 300)}{place}"
        return Refusal(f"The simulator {self._name} {when}: {cause}. Mend it and run again; any checkpoint is kept.")


class _Misbehaviour(Exception):
    pass


def _make(spec: SimulatorSpec) -> gym.Env:
    module_name, _, name = spec.environment.rpartition(":")
    module = own_module(spec.environment, spec.path, "[simulator] environment") if module_name else None
    if module and hasattr(module, name):
        return getattr(module, name)(**spec.arguments)
    if name not in gym.registry and not any(known.rpartition("-v")[0] == name for known in gym.registry):
        known = [*gym.registry, *(dir(module) if module else ())]
        raise Refusal(
            f"[simulator] environment is {quoted(spec.environment)}, which is unknown. {suggestion(name, known)} "
            'Name your own as "module:Class".'
        )
    arguments: dict[str, Any] = spec.arguments
    return gym.make(name, max_episode_steps=spec.max_episode_steps, disable_env_checker=True, **arguments)
