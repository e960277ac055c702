"""Holds a stock and a queue, both with discrete actions and random demand."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from wakeline.simulators.plants.plant import Advance, Plant


class Warehouse(Plant):
    """Order by the pallet, a step ahead. Sales earn; stock and each delivery cost."""

    states = ("stock", "on_order", "forecast")
    limits: ClassVar = {"order": (0, 10, 20, 30, 40)}
    discrete = True
    steps = 60
    poor = (75, 1, 1, 0, 0)
    expert = (38.2, 0.749, 1.4, 2.15, 19.2)

    def start(self, count: int, random: Generator) -> np.ndarray:
        return np.round(random.uniform([0, 0, 8], [40, 0, 18], (count, 3)))

    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance:
        (stock, on_order, forecast), order = state.T, action[:, 0]
        sold = np.minimum(stock + on_order, random.poisson(forecast))
        stock = np.minimum(stock + on_order - sold, 100)
        forecast = np.clip(forecast + 0.1 * (13 - forecast) + random.normal(0, 1.2, len(stock)), 3, 25)
        return (stock, order, forecast), 3 * sold - order - 0.3 * stock - 5 * (order > 0), False

    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        stock, on_order, forecast = seen.T
        short = gains[:4] @ [np.ones_like(stock), -stock, -on_order, forecast - 13]
        return [np.where(short > gains[4], short, 0)]


class ServerPool(Plant):
    """Choose how many servers work on a queue. Servers and waiting both cost, and so does starting a server."""

    states = ("waiting", "arrival_rate", "running")
    limits: ClassVar = {"servers": (1, 2, 3, 4, 5, 6)}
    discrete = True
    poor = (2, 0.03, 0, 0)
    expert = (0.448, 0.15, 0.167, 0.174)

    def start(self, count: int, random: Generator) -> np.ndarray:
        return np.round(random.uniform([0, 6, 1], [20, 18, 6], (count, 3)))

    def advance(self, state: np.ndarray, action: np.ndarray, step: int, random: Generator) -> Advance:
        (waiting, rate, running), servers = state.T, action[:, 0]
        waiting = np.clip(waiting + random.poisson(rate) - 4 * servers, 0, 100)
        rate = np.clip(rate + 0.05 * (12 - rate) + random.normal(0, 1, len(rate)), 2, 22)
        return (waiting, rate, servers), -servers - 0.2 * waiting - 0.5 * np.maximum(servers - running, 0), False

    def control(self, seen: np.ndarray, gains: np.ndarray) -> Sequence[np.ndarray]:
        return [gains[0] + seen @ gains[1:]]
