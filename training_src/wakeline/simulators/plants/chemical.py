"""Holds process plants with two actions each."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from wakeline.simulators.plants.plant import Advance, Plant, redrawn


class Reactor(Plant):
    """This is an exothermic stirred tank. It earns by what it converts, runs best hot, and trips at 400 K."""

    states = ("concentration", "temperature_k", "feed_k")
    limits: ClassVar = {"feed_flow": (0, 2), "cooling": (0, 1)}
    poor = (0.7, 0, 0, 0.65, 0.01, 0, 0)
    expert = (2.67, -7.42, 0.0147, -0.231, 0.0392, 1.43, 0.00474)

    def start(self, count: int, random: Generator) -> np.ndarray:
        return random.uniform([0.2, 340, 325], [0.7, 375, 335], (count, 3))

    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance:
        (concentration, temperature, feed), (flow, cooling) = state.T, action.T
        converted = concentration * (1 - np.exp(-0.2 * np.exp((temperature - 360) / 25)))
        concentration = concentration + 0.15 * flow * (1 - concentration) - converted
        heat = 70 * converted + 0.05 * flow * (feed - temperature) - 0.2 * cooling * (temperature - 300)
        temperature = temperature + heat + random.normal(0, 0.5, len(feed))
        feed = feed + 0.05 * (330 - feed) + random.normal(0, 1, len(feed))
        tripped = temperature > 400
        return (concentration, temperature, feed), 10 * converted - 0.3 * flow - 0.3 * cooling - 10 * tripped, tripped

    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        concentration, temperature, feed = seen.T
        terms = [np.ones_like(feed), concentration - 0.4, temperature - 380]
        return [gains[:3] @ terms, gains[3:] @ [terms[0], terms[2], terms[1], feed - 330]]


class TwoTanks(Plant):
    """Two pumps fill two tanks that drain into each other. Each level has its own set point."""

    states = ("left_cm", "right_cm", "left_wanted_cm", "right_wanted_cm")
    limits: ClassVar = {"left_pump_v": (0, 10), "right_pump_v": (0, 10)}
    poor = (3, 0.1, 0, 0)
    expert = (4.22, 2.0, 0.0787, 0.157)

    def start(self, count: int, random: Generator) -> np.ndarray:
        return random.uniform([10, 10, 20, 20], [45, 45, 36, 36], (count, 4))

    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance:
        levels, wanted = state.T[:2], state.T[2:]
        flow = 0.5 * action.T - 0.4 * np.sqrt(levels) + 0.08 * (levels[::-1] - levels)
        levels = np.clip(levels + flow + random.normal(0, 0.1, levels.shape), 0, 60)
        reward = -np.abs(levels - wanted).sum(axis=0) - 0.05 * action.sum(axis=1)
        return (*levels, *(redrawn(level, step % 34 == 33, 20, 36, random) for level in wanted)), reward, False

    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        levels, wanted = seen.T[:2], seen.T[2:]
        return list(
            gains[0] + gains[1] * (wanted - levels) + gains[2] * (wanted - 28) + gains[3] * (wanted - wanted[::-1])
        )
