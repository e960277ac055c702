"""Holds unstable mechanical plants."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from wakeline.simulators.plants.plant import Advance, Plant, redrawn


class GoalCartPole(Plant):
    """Keep the pole up and follow a moving goal. A step earns 1 at the goal, and 0 two metres from it."""

    states = ("cart_position", "cart_velocity", "pole_angle", "pole_angular_velocity", "goal_position")
    limits: ClassVar = {"external_force": (-10, 10)}
    steps = 200
    poor = (0.8, 2, 40, 8)
    expert = (11.3, 10.4, 57.8, 15.0)

    def start(self, count: int, random: Generator) -> np.ndarray:
        return random.uniform(-1, 1, (count, 5)) * [0.5, 0.1, 0.05, 0.1, 1]

    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance:
        position, velocity, angle, spin, goal = state.T
        gravity, mass, pole_mass, half_length, seconds = 9.8, 1.1, 0.1, 0.5, 0.05
        sine, cosine = np.sin(angle), np.cos(angle)
        push = (action[:, 0] + pole_mass * half_length * spin**2 * sine) / mass
        swing = (gravity * sine - cosine * push) / (half_length * (4 / 3 - pole_mass * cosine**2 / mass))
        velocity = velocity + seconds * (push - pole_mass * half_length * swing * cosine / mass)
        spin = spin + seconds * swing
        position, angle = position + seconds * velocity, angle + seconds * spin
        reward = np.maximum(0, 1 - np.abs(position - goal) / 2)
        goal = redrawn(goal, step % 50 == 49, -1, 1, random)
        return (position, velocity, angle, spin, goal), reward, (np.abs(position) > 2.4) | (np.abs(angle) > 0.6)

    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        position, velocity, angle, spin, goal = seen.T
        return [gains @ [position - goal, velocity, angle, spin]]


class SwingUp(Plant):
    """Stand a pendulum on its head, with a motor that is too weak to lift it.

    It has to be swung away from the goal first, which no PID on the angle does. The gains are those of a PD near the
    top, and of pumping in energy below.
    """

    states = ("height", "side", "spin")
    limits: ClassVar = {"torque": (-2, 2)}
    poor = (6, 1, 0)
    expert = (12, 2.5, 1)

    def start(self, count: int, random: Generator) -> np.ndarray:
        angle = random.uniform(-np.pi, np.pi, count)
        return np.column_stack([np.cos(angle), np.sin(angle), random.uniform(-1, 1, count)])

    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance:
        (height, side, spin), torque, seconds = state.T, action[:, 0], 0.05
        angle = np.arctan2(side, height)
        reward = -(angle**2) - 0.1 * spin**2 - 0.001 * torque**2
        spin = np.clip(spin + seconds * (15 * side + 3 * torque), -8, 8)
        return (np.cos(angle + seconds * spin), np.sin(angle + seconds * spin), spin), reward, False

    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        height, side, spin = seen.T
        holding = -gains[0] * np.arctan2(side, height) - gains[1] * spin
        pumping = spin * (15 * (1 - height) - spin**2 / 2)
        return [np.where((height < 0.8) & (gains[2] > 0), gains[2] * pumping, holding)]
