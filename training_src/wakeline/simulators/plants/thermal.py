"""Holds thermal plants: with noisy sensors, with dead time, and with a disturbance that is not logged."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from wakeline.simulators.plants.plant import Advance, Plant, redrawn


class Room(Plant):
    """Heat a room through a slow radiator, against the weather, at a price. Its sensors are noisy."""

    states = ("room_c", "radiator_c", "outdoor_c", "wanted_c")
    limits: ClassVar = {"heater_kw": (0, 6)}
    sensor_noise = (0.1, 0.3, 0.1, 0)
    poor = (1.5, 0.25, 0, 0, 0)
    expert = (3.05, 1.92, -0.226, -0.452, 0.651)

    def start(self, count: int, random: Generator) -> np.ndarray:
        return random.uniform([15, 20, -2, 18], [22, 45, 12, 23], (count, 4))

    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance:
        room, radiator, outdoor, wanted = state.T
        given_off = 0.15 * (radiator - room)
        radiator = radiator + 1.5 * (action[:, 0] - given_off)
        room = room + 0.4 * (given_off - 0.2 * (room - outdoor))
        outdoor = outdoor + 0.02 * (5 - outdoor) + random.normal(0, 0.4, len(room))
        reward = -np.abs(room - wanted) - 0.1 * action[:, 0]
        return (room, radiator, outdoor, redrawn(wanted, step % 34 == 33, 18, 23, random)), reward, False

    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        room, radiator, outdoor, wanted = seen.T
        return [gains @ [np.ones_like(room), wanted - room, radiator - 40, outdoor - 5, wanted - 20]]


class Shower(Plant):
    """This is a mixing valve whose water takes three steps to arrive. The water in the pipe is not logged."""

    states = ("water_c", "wanted_c")
    limits: ClassVar = {"hot_share": (0, 1)}
    poor = (0.4, 0.0, 0.02)
    expert = (0.56, 0.0199, 0.00309)

    def start(self, count: int, random: Generator) -> np.ndarray:
        return random.uniform([20, 30, 0, 0, 0], [45, 45, 1, 1, 1], (count, 5))

    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance:
        water, wanted, arriving, *in_pipe = state.T
        water = water + 0.4 * (10 + 50 * arriving - water) + random.normal(0, 0.2, len(water))
        reward = -np.abs(water - wanted)
        return (water, redrawn(wanted, step % 34 == 33, 30, 45, random), *in_pipe, action[:, 0]), reward, False

    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        water, wanted = seen.T[:2]
        return [gains @ [np.ones_like(water), wanted - 38, wanted - water]]


class Boiler(Plant):
    """Hold the steam pressure. The operator sees the demand for steam and fires for it, but it is not logged."""

    states = ("pressure_bar", "wanted_bar")
    limits: ClassVar = {"firing": (0, 10)}
    poor = (4.6, 0.3, 0.7)
    expert = (5.0, 3.44, 1.0)

    def start(self, count: int, random: Generator) -> np.ndarray:
        return random.uniform([8, 9, 3], [12, 11, 7], (count, 3))

    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance:
        pressure, wanted, demand = state.T
        pressure = (
            pressure + 0.3 * (action[:, 0] - demand) - 0.05 * (pressure - 10) + random.normal(0, 0.03, len(demand))
        )
        demand = demand + 0.1 * (5 - demand) + random.normal(0, 0.6, len(demand))
        reward = -np.abs(pressure - wanted)
        return (pressure, redrawn(wanted, step % 34 == 33, 9, 11, random), demand), reward, False

    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        pressure, wanted, demand = seen.T
        return [gains @ [np.ones_like(demand), wanted - pressure, demand - 5]]
