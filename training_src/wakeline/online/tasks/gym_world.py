"""A Gymnasium environment as a world: one copy for each lane."""

from contextlib import ExitStack, closing

import gymnasium as gym
import numpy as np

from wakeline.logs import Dataset
from wakeline.online.tasks.environment import Environment
from wakeline.online.tasks.measuring import against_the_logs
from wakeline.online.tasks.simulator import Simulator
from wakeline.online.tasks.world import Exam, Examinee, Game, Purpose, Turn, World, seed_for
from wakeline_core.job.online import SimulatorSpec


class GymWorld(World):
    def __init__(self, spec: SimulatorSpec) -> None:
        super().__init__(spec)
        with closing(Environment(spec)) as environment:
            flat, space = gym.spaces.flatten_space(environment.observations), environment.actions
        assert isinstance(flat, gym.spaces.Box) and isinstance(space, gym.spaces.Box | gym.spaces.Discrete)
        self.observations, self.actions, self.step_limit = flat, space, environment.step_limit

    def open(self, rule: str | None = None, observe: bool = True) -> Game:
        return _Copies(self.spec)

    def examine(self, simulator: Simulator, policy: Examinee, logs: Dataset | None) -> Exam:
        return against_the_logs(simulator, policy.act, logs)

    @property
    def training_copies(self) -> int:
        """They are stepped one by one, so more would gain nothing."""
        return 1

    def for_probing(self) -> World:
        brief = {"copies": 4, "max_episode_steps": min(self.step_limit, self.probe_steps // 2)}
        return GymWorld(self.spec.model_copy(update=brief))


class _Copies(Game):
    def __init__(self, spec: SimulatorSpec) -> None:
        self._spec, self._stack = spec, ExitStack()
        self._copies: list[Environment] = []

    def begin(self, purpose: Purpose, seed: int, numbers: range) -> Turn:
        while len(self._copies) < len(numbers):
            self._copies.append(self._stack.enter_context(closing(Environment(self._spec))))
        states = [copy.reset(seed_for(purpose, seed, n)) for copy, n in zip(self._copies, numbers, strict=False)]
        self._lanes, no = np.arange(len(numbers)), np.zeros(len(numbers), bool)
        return Turn(self._lanes, np.array(states), np.zeros(len(numbers)), no, no)

    def step(self, actions: np.ndarray) -> Turn:
        steps = [self._copies[lane].step(action) for lane, action in zip(self._lanes.tolist(), actions, strict=True)]
        turn = Turn(self._lanes, *map(np.array, zip(*steps, strict=True)))
        self._lanes = self._lanes[~(turn.terminated | turn.truncated)]
        return turn

    def close(self) -> None:
        self._stack.close()
