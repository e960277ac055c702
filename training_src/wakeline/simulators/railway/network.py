"""Holds one generated map, with its trains, from the first departure to the end of the timetable."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from flatland.core.env_observation_builder import DummyObservationBuilder
from flatland.env_generation.env_generator import env_generator
from flatland.envs.rail_env import RailEnv
from flatland.envs.step_utils.states import TrainState
from flatland_baselines.deadlock_avoidance_heuristic.policy.deadlock_avoidance_policy import DeadLockAvoidancePolicy

from wakeline.simulators.railway.trees import Cell, Trees
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.tasks import RailwayArguments

DO_NOTHING, LEFT, FORWARD, RIGHT, STOP = ACTIONS = range(5)
HEADINGS = ((-1, 0), (0, 1), (1, 0), (0, -1))  # North, east, south and west, as rows and columns.
MOST_TRIES = 20  # Flatland fails to lay out some maps.


class Journeys(NamedTuple):
    """Holds how the trains of one map fared."""

    grid: np.ndarray  # Flatland's 16 bits for each cell.
    paths: list[list[Cell]]
    targets: list[Cell]
    arrived: np.ndarray
    deadlocked: np.ndarray
    score: float


class Network:
    def __init__(self, arguments: RailwayArguments, seed: int, rule: str | None) -> None:
        self._env, self._rule = _generated(arguments, seed), rule
        self._trees = Trees(self._env, arguments.tree_depth, arguments.prediction_steps)
        # It keeps the paths of the first map that it sees.
        self._expert = DeadLockAvoidancePolicy(seed=seed) if rule == "expert" else None
        self._random, self._trains = np.random.default_rng(seed), self._env.agents
        self._paths: list[list[Cell]] = [[] for _ in self._trains]
        self._rewards = np.zeros(len(self._trains))
        self.advice = self._advised()

    @property
    def over(self) -> bool:
        return bool(self._env.dones["__all__"])

    @property
    def arrived(self) -> np.ndarray:
        """Says which trains have arrived. Flatland's `dones` all turn true when time is up."""
        return np.array([train.state == TrainState.DONE for train in self._trains])

    @property
    def can_act(self) -> np.ndarray:
        """At full speed, a train enters a cell or stands at every step."""
        states = (train.state for train in self._trains)
        return np.array([state == TrainState.READY_TO_DEPART or state.is_on_map_state() for state in states])

    def step(self, actions: Mapping[int, int]) -> None:
        if self._expert and any(action != self.advice[train] for train, action in actions.items()):
            raise Refusal("The expert dispatcher cannot go on once a train has left its plan. Set epsilon to 0.")
        rewards = self._env.step(dict(actions))[1]
        for train, path in zip(self._trains, self._paths, strict=True):
            self._rewards[train.handle] += rewards[train.handle]
            if train.current_configuration and [train.current_configuration[0]] != path[-1:]:
                path.append(train.current_configuration[0])
        if not self.over:
            self.advice = self._advised()

    def states(self, trains: np.ndarray) -> np.ndarray:
        return self._trees.states(trains.tolist())

    def _advised(self) -> np.ndarray:
        count = len(self._trains)
        if not self._expert:
            return self._random.choice(ACTIONS, count) if self._rule == "random" else np.full(count, FORWARD)
        actions = self._expert.act_many(list(range(count)), [self._env] * count)
        return np.array([actions[number].value for number in range(count)])

    def journeys(self) -> Journeys:
        env, targets = self._env, [next(iter(train.targets))[0] for train in self._trains]
        score = env.rewards.normalize(*self._rewards, num_agents=len(targets), max_episode_steps=env._max_episode_steps)
        return Journeys(env.rail.grid, self._paths, targets, self.arrived, self._deadlocked(), float(score))

    def _deadlocked(self) -> np.ndarray:
        """Returns the trains whose every way on is held by another of them."""
        places = {train.handle: train.current_configuration for train in self._trains if train.current_configuration}
        ways = {
            number: {
                (cell[0] + down, cell[1] + right)
                for (down, right), is_open in zip(
                    HEADINGS, self._env.rail.get_transitions((cell, heading)), strict=True
                )
                if is_open
            }
            for number, (cell, heading) in places.items()
        }
        stuck = set(places)
        while free := {number for number in stuck if ways[number] - {places[other][0] for other in stuck}}:
            stuck -= free
        return np.isin(np.arange(len(self._trains)), list(stuck))


def _generated(arguments: RailwayArguments, seed: int) -> RailEnv:
    for attempt in range(MOST_TRIES):
        try:
            with warnings.catch_warnings(action="ignore"):  # That fewer cities fit than the most that was asked for.
                return env_generator(
                    n_agents=arguments.trains,
                    x_dim=arguments.width,
                    y_dim=arguments.height,
                    n_cities=arguments.cities,
                    max_rails_between_cities=arguments.rails_between_cities,
                    max_rail_pairs_in_city=arguments.rail_pairs_in_city,
                    malfunction_interval=0,
                    speed_ratios={1.0: 1.0},
                    seed=seed + attempt,
                    obs_builder_object=DummyObservationBuilder(),
                )[0]
        except ValueError as error:
            cause = error
    raise Refusal(
        f"Flatland cannot lay out this railway: {quoted(cause)}. Raise [simulator.arguments] width and height, or "
        "lower rail_pairs_in_city."
    )
