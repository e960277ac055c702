"""Holds what the simulators share: many episodes stepped at once, a family of controllers, and logging."""

import csv
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from wakeline_core.files import write_atomically

# [episodes, observed + hidden] to [episodes, actions]. Only a plant's own operator looks at what is hidden.
Controller = Callable[[np.ndarray], np.ndarray]
# The next state's variables, the reward, and whether the process ended.
Advance = tuple[Sequence[np.ndarray], np.ndarray, np.ndarray | bool]


class Step(NamedTuple):
    observed: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    ended: np.ndarray
    running: np.ndarray  # Whether each episode took this step at all.


class Plant(ABC):
    """A state is [episodes, variables]: first the logged ones, named in `states`, then any hidden ones."""

    states: ClassVar[tuple[str, ...]]
    limits: ClassVar[dict[str, tuple[float, ...]]]  # Low and high; or every value, if `discrete`.
    discrete: ClassVar[bool] = False
    steps: ClassVar[int] = 100
    sensor_noise: ClassVar[tuple[float, ...]] = (0.0,)
    # Gains for `control`. The expert's maximise the return, as found by a cross-entropy search.
    poor: ClassVar[tuple[float, ...]]
    expert: ClassVar[tuple[float, ...]]

    @abstractmethod
    def start(self, count: int, random: Generator) -> np.ndarray: ...

    @abstractmethod
    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance: ...

    @abstractmethod
    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        """Returns each action, before limits."""

    def within_limits(self, action: np.ndarray) -> np.ndarray:
        limits = [np.array(limit) for limit in self.limits.values()]
        if self.discrete:
            nearest = [values[np.abs(action[:, [i]] - values).argmin(axis=1)] for i, values in enumerate(limits)]
            return np.stack(nearest, axis=1).astype(float)
        return np.clip(action, *np.transpose(limits))

    def controller(self, skill: float = 1.0, noise: float = 0.0, seed: int = 0) -> Controller:
        """`skill` runs from the poor gains (0) to the expert's (1). `noise` is the share of random actions."""
        gains = (1 - skill) * np.array(self.poor) + skill * np.array(self.expert)
        random = np.random.default_rng(seed)

        def control(seen: np.ndarray) -> np.ndarray:
            count = len(seen)
            draws = [
                random.choice(limit, count) if self.discrete else random.uniform(limit[0], limit[1], count)
                for limit in self.limits.values()
            ]
            chosen = np.where(random.random(count) < noise, draws, self.control(seen, gains))
            return self.within_limits(chosen.T)

        return control

    def drive(self, controller: Controller, episodes: int, seed: int, steps: int | None = None) -> Iterator[Step]:
        """The plant's random draws do not depend on the actions, so one seed compares controllers fairly."""
        random, logged = np.random.default_rng(seed), len(self.states)
        state, running = self.start(episodes, random), np.ones(episodes, bool)
        for step in range(steps or self.steps):
            seen = state.copy()
            seen[:, :logged] += random.normal(size=(episodes, logged)) * self.sensor_noise
            action = self.within_limits(controller(seen))
            variables, reward, ends = self.advance(state, action, step, random)
            ended = running & ends
            yield Step(seen[:, :logged], action, reward * running, ended, running)
            running = running & ~ended
            state = np.where(running[:, None], np.stack(variables, axis=1), state)

    def mean_return(self, controller: Controller, episodes: int = 2000, seed: int = 1_000_000) -> float:
        return float(sum(step.reward.mean() for step in self.drive(controller, episodes, seed)))

    def policy_return(self, act: Callable[[np.ndarray], np.ndarray], episodes: int = 2000) -> float:
        """Returns the mean return for a policy, which sees only the logged states."""
        return self.mean_return(lambda seen: act(seen[:, : len(self.states)]), episodes)

    def write_job(
        self, folder: Path, controller: Controller, episodes: int, seed: int, steps: int | None = None
    ) -> Path:
        """Write `logs.csv` and a `job.toml` for it."""
        history = list(self.drive(controller, episodes, seed, steps))
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["episode_id", "time_step", *self.states, *self.limits, "reward", "done"])
        writer.writerows(
            [episode, time, *step.observed[episode], *step.action[episode], step.reward[episode], step.ended[episode]]
            for episode in range(episodes)
            for time, step in enumerate(history)
            if step.running[episode]
        )
        actions = [
            f"{name} = {{ values = {list(limit)} }}"
            if self.discrete
            else f"{name} = {{ min = {limit[0]}, max = {limit[1]} }}"
            for name, limit in self.limits.items()
        ]
        logs = ['path = "logs.csv"', f"states = {json.dumps(self.states)}", 'reward = "reward"']
        logs += ['episode = "episode_id"', 'time = "time_step"', 'terminal = "done"']
        write_atomically(folder / "logs.csv", text.getvalue().encode())
        write_atomically(folder / "job.toml", "\n".join(["[logs]", *logs, "", "[actions]", *actions, ""]).encode())
        return folder / "job.toml"


def redrawn(value: np.ndarray, due: bool, low: float, high: float, random: Generator) -> np.ndarray:
    """Returns a set point, moved when it is due."""
    return random.uniform(low, high, len(value)) if due else value
