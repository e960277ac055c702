"""Holds Flatland's generated railways as a simulator. All trains share one policy, and each sees its own tree."""

import gymnasium as gym
import numpy as np

from wakeline.logs import Dataset
from wakeline.online.tasks.simulator import Simulator
from wakeline.online.tasks.task import Task, TestedPolicy, TestResult, VectorEnv
from wakeline.simulators.railway import trees
from wakeline.simulators.railway.dispatching import Dispatching
from wakeline.simulators.railway.network import ACTIONS
from wakeline.simulators.railway.testing import tested
from wakeline_core.job.online import SimulatorSpec
from wakeline_core.job.tasks import RailwayArguments


class Railway(Task):
    actions, probe_rule = gym.spaces.Discrete(len(ACTIONS)), "expert"
    state_arguments = ("prediction_steps",)

    def __init__(self, spec: SimulatorSpec) -> None:
        super().__init__(spec)
        arguments = spec.task_arguments()
        assert isinstance(arguments, RailwayArguments)
        self.arguments, self.agents = arguments, arguments.trains
        self.observations = gym.spaces.Box(0, np.inf, (trees.nodes(arguments.tree_depth) * trees.FEATURES,))
        self.step_limit = 8 * (20 + arguments.width + arguments.height)  # The timetable ends a run sooner.

    def open(self, rule: str | None = None, observe: bool = True) -> VectorEnv:
        return Dispatching(self.arguments, rule, observe)

    def run_test(self, simulator: Simulator, policy: TestedPolicy, logs: Dataset | None) -> TestResult:
        return tested(simulator, policy, self.arguments.tree_depth)
