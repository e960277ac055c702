"""Holds a Gymnasium environment as a task: one copy for each lane."""

from contextlib import ExitStack, closing

import gymnasium as gym
import numpy as np

from wakeline.logs import Dataset
from wakeline.online.tasks.environment import Environment
from wakeline.online.tasks.measuring import against_the_logs
from wakeline.online.tasks.simulator import Simulator
from wakeline.online.tasks.task import Purpose, Task, TestedPolicy, TestResult, TimeStep, VectorEnv, seed_for
from wakeline_core.job.online import SimulatorSpec


class GymTask(Task):
    def __init__(self, spec: SimulatorSpec) -> None:
        super().__init__(spec)
        with closing(Environment(spec)) as environment:
            flat, space = gym.spaces.flatten_space(environment.observations), environment.actions
        assert isinstance(flat, gym.spaces.Box) and isinstance(space, gym.spaces.Box | gym.spaces.Discrete)
        self.observations, self.actions, self.step_limit = flat, space, environment.step_limit

    def open(self, rule: str | None = None, observe: bool = True) -> VectorEnv:
        return _Copies(self.spec)

    def run_test(self, simulator: Simulator, policy: TestedPolicy, logs: Dataset | None) -> TestResult:
        return against_the_logs(simulator, policy.act, logs)

    @property
    def training_copies(self) -> int:
        """They are stepped one by one, so more would gain nothing."""
        return 1

    def for_probing(self) -> Task:
        brief = {"copies": 4, "max_episode_steps": min(self.step_limit, self.probe_steps // 2)}
        return GymTask(self.spec.model_copy(update=brief))


class _Copies(VectorEnv):
    def __init__(self, spec: SimulatorSpec) -> None:
        self._spec, self._stack = spec, ExitStack()
        self._copies: list[Environment] = []

    def begin(self, purpose: Purpose, seed: int, numbers: range) -> TimeStep:
        while len(self._copies) < len(numbers):
            self._copies.append(self._stack.enter_context(closing(Environment(self._spec))))
        states = [copy.reset(seed_for(purpose, seed, n)) for copy, n in zip(self._copies, numbers, strict=False)]
        self._lanes, no = np.arange(len(numbers)), np.zeros(len(numbers), bool)
        return TimeStep(self._lanes, np.array(states), np.zeros(len(numbers)), no, no)

    def step(self, actions: np.ndarray) -> TimeStep:
        steps = [self._copies[lane].step(action) for lane, action in zip(self._lanes.tolist(), actions, strict=True)]
        time_step = TimeStep(self._lanes, *map(np.array, zip(*steps, strict=True)))
        self._lanes = self._lanes[~(time_step.terminated | time_step.truncated)]
        return time_step

    def close(self) -> None:
        self._stack.close()
