"""Holds the classic cases of process control, each under a controller that could be tuned better."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from wakeline.simulators.processes.operators import Pid, Thermostat
from wakeline.simulators.processes.process import LOAD, Operator, Process, Response


class Loop(NamedTuple):
    process: Process
    logged: Callable[[], Operator]  # Makes the controller that is in charge, at rest.


def _equal_percentage(valve: np.ndarray, measurement: np.ndarray, load: np.ndarray) -> np.ndarray:
    return 18 * np.expm1(valve / 18)


def _thinned_by_the_load(valve: np.ndarray, measurement: np.ndarray, load: np.ndarray) -> np.ndarray:
    return (valve + 20) * np.exp(-load / 20) - 20


def _titrating(valve: np.ndarray, measurement: np.ndarray, load: np.ndarray) -> np.ndarray:
    return 6 * np.arcsinh(valve / 2.5)


_COLUMN = (  # Wood and Berry's, with a row every minute.
    Response(1.28, (16.7,), 1),
    Response(-1.89, (21,), 3, source=1),
    Response(0.66, (10.9,), 7, target=1),
    Response(-1.94, (14.4,), 3, source=1, target=1),
)

LOOPS: dict[str, Loop] = {
    "heat-exchanger": Loop(
        Process((Response(1.2, (14, 4), 4), Response(-0.6, (18,), 6, source=LOAD)), load=4),
        partial(Pid, 0.35, 30),
    ),
    "conveyor": Loop(Process((Response(0.9, (3,), 14),), upset_steps=200, upsets=1.5), partial(Pid, 0.1, 12)),
    "tank-level": Loop(Process((Response(-0.04, (3,), 2, integrates=True),), noise=0.2), partial(Pid, -0.8, 15)),
    "boiler-drum": Loop(
        Process((Response(0.03, (4,), 1, lead=-5, integrates=True),), upsets=1), partial(Pid, 0.7, 120)
    ),
    "four-lags": Loop(Process((Response(1.5, (5, 5, 5, 5)),), noise=0.05), partial(Pid, 0.9, 14)),
    "valve-curve": Loop(
        Process((Response(0.8, (10,), 3),), set_point_reach=11, delivery=_equal_percentage), partial(Pid, 0.3, 20)
    ),
    "air-heater": Loop(
        Process((Response(1.0, (8,), 3),), load=8, delivery=_thinned_by_the_load), partial(Pid, 0.25, 15)
    ),
    "neutraliser": Loop(
        Process((Response(1.0, (9,), 2),), set_point_reach=10, upsets=1, delivery=_titrating), partial(Pid, 0.2, 15)
    ),
    "column": Loop(Process(_COLUMN, set_point_reach=3, upsets=1, move_cost=0.05), partial(Pid, [0.8, -0.2], [40, 40])),
    "furnace": Loop(  # Logged far faster than it moves.
        Process((Response(1.5, (150, 25), 25),), upset_steps=600, set_point_steps=700, move_cost=0.2),
        partial(Pid, 0.5, 250),
    ),
    "noisy-flow": Loop(Process((Response(1.0, (2,), 1),), noise=0.8, move_cost=0.3), partial(Pid, 0.9, 12)),
    "cold-store": Loop(
        Process((Response(0.3, (40, 4), 2),), set_point_reach=3, upsets=6, move_cost=0.01, on_off=True),
        partial(Thermostat, 2.5, 2.0),
    ),
}
