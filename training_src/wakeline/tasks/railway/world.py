"""Flatland's generated railways as a simulator. All trains share one policy, and each sees its own tree."""

import gymnasium as gym
import numpy as np

from wakeline.logs import Dataset
from wakeline.tasks.railway import trees
from wakeline.tasks.railway.dispatching import Dispatching
from wakeline.tasks.railway.exam import examined
from wakeline.tasks.railway.network import ACTIONS
from wakeline.worlds.simulator import Simulator
from wakeline.worlds.world import Exam, Examinee, Game, World
from wakeline_core.online_job import SimulatorSpec
from wakeline_core.task_specs import RailwayArguments


class Railway(World):
    actions, probe_rule = gym.spaces.Discrete(len(ACTIONS)), "expert"
    state_arguments = ("prediction_steps",)

    def __init__(self, spec: SimulatorSpec) -> None:
        super().__init__(spec)
        arguments = spec.task_arguments()
        assert isinstance(arguments, RailwayArguments)
        self.arguments, self.agents = arguments, arguments.trains
        self.observations = gym.spaces.Box(0, np.inf, (trees.nodes(arguments.tree_depth) * trees.FEATURES,))
        self.step_limit = 8 * (20 + arguments.width + arguments.height)  # The timetable ends a run sooner.

    def open(self, rule: str | None = None, observe: bool = True) -> Game:
        return Dispatching(self.arguments, rule, observe)

    def examine(self, simulator: Simulator, policy: Examinee, logs: Dataset | None) -> Exam:
        return examined(simulator, policy, self.arguments.tree_depth)
