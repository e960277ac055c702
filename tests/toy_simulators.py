"""Environments whose best policies and values are known. A job names them as "toy_simulators:Corridor"."""

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Three cells. 0 steps left; 1 steps right, and from the last cell ends the episode with a reward of 1."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def __init__(self, fault=None, after=0):
        self.fault, self.steps_left = fault, after

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int((np.random.default_rng() if self.fault == "unseeded" else self.np_random).integers(3))
        return self.cell, {}

    def step(self, action):
        self.steps_left -= 1
        if self.fault == "raises" and self.steps_left < 0:
            raise OSError("the licence server is down")
        ended = self.cell == 2 and action == 1
        self.cell = int(np.clip(self.cell + 2 * action - 1, 0, 2))
        if self.fault == "old_api":
            return self.cell, 0.0, ended, {}
        return self.cell, np.nan if self.fault == "nan" else float(ended), ended, False, {}


class Tank(gym.Env):
    """The tank of `support`, whose best policy loses about 2 in an episode, and a random one about 300."""

    observation_space = gym.spaces.Box(0, 1000, (2,))

    def __init__(self, most_volts=8):
        self.action_space = gym.spaces.Box(0, most_volts, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = 500 + self.np_random.uniform([-15, -10], [15, 10]), 0
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state[0] += 2 * (8 * action[0] / self.action_space.high[0] - 4)
        self.steps += 1
        return self.state, -abs(self.state[0] - self.state[1]), False, self.steps == 20, {}
