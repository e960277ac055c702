"""A lag behind a dead time under a sluggish PI, and the truth about it."""

from functools import partial

import numpy as np

from wakeline import Policy
from wakeline.simulators.processes.operators import Pid
from wakeline.simulators.processes.process import Process, Response

GAIN, LAG, DEAD_TIME = 1.2, 10, 3
OVEN = Process((Response(GAIN, (LAG,), DEAD_TIME),), set_point_steps=60)
SLUGGISH = partial(Pid, 0.25, 20)
STEPS, MAX_CHANGE = 240, 4
LIMITED = f"actions.valve={{ min = 0, max = 100, max_change = {MAX_CHANGE} }}"
# The learners get one short turn. The laws are what these tests are about.
BRIEFLY = [
    "train.training_iterations=1",
    "train.updates_per_iteration=100",
    "train.threads=1",
    "judge.model_updates=300",
]


def loop_job(folder, process=OVEN, operator=None, runs=24, steps=STEPS, history="auto"):
    folder.mkdir(exist_ok=True)
    return process.write_job(folder, process.run(operator or SLUGGISH(), runs, steps, seed=0), history)


def true_return(operator=None, process=OVEN):
    return process.returns(process.run(SLUGGISH(), 100, STEPS, 1, operator)).mean()


def in_charge(run):
    controller = Policy(run).controller()
    return lambda state, last_action, _: controller.step(state, last_action)


class Oven:
    """The same plant, a step at a time, at rest at 50."""

    def __init__(self, noise=0.1):
        self.level, self._pipe, self._noise, self._random = 50.0, [50.0] * DEAD_TIME, noise, np.random.default_rng(3)

    def step(self, opening):
        """Returns what its sensor reads."""
        self._pipe.append(opening)
        self.level += (50 + GAIN * (self._pipe.pop(0) - 50) - self.level) * -np.expm1(-1 / LAG)
        return round(self.level + self._random.normal(0, self._noise), 2)
