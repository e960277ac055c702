"""Holds a process as a control engineer draws it: valves and loads acting on measurements through dead times
and lags.
"""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from wakeline_core.files import write_atomically

MIDDLE = 50.0  # Valves and measurements run from 0 to 100, and rest here.
SETTLING_STEPS = 200  # Under the first controller, before the log starts.
FIRST_MOMENT = np.datetime64("2026-03-02T00:00:00")
LOAD = -1  # As the source of a response.


class Response(NamedTuple):
    """This is the response of one measurement to one valve, or to the load. Times are in steps."""

    gain: float
    lags: tuple[float, ...]
    dead_time: int = 0
    lead: float = 0.0  # Below zero, an inverse response.
    integrates: bool = False
    source: int = 0
    target: int = 0


class Operator(Protocol):
    def __call__(self, state: np.ndarray, last_action: np.ndarray, coming_upset: np.ndarray, /) -> np.ndarray:
        """Every argument is [runs, ...]. Only a person on the plant can see an upset coming."""


class Trend(NamedTuple):
    state: np.ndarray  # [steps, runs, states]
    action: np.ndarray


@dataclass(frozen=True)
class Process:
    """Valve i is meant to hold measurement i. The states are the measurements, the set points and any logged load."""

    responses: tuple[Response, ...]
    noise: float = 0.1
    resolution: float = 0.05
    upsets: float = 2.0  # The deviation of an unlogged load, which enters where the valve does.
    upset_steps: float = 80
    load: float = 0.0  # The deviation of the logged one.
    set_point_reach: float = 6.0
    set_point_steps: float = 120  # Between its moves, on average.
    move_cost: float = 0.1
    on_off: bool = False
    # From the valves' openings, the measurements and the load, each less its middle, to what the valves deliver.
    delivery: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] = lambda valve, measurement, load: valve

    @property
    def loops(self) -> int:
        return 1 + max(response.target for response in self.responses)

    def names(self, stem: str) -> list[str]:
        return [stem] if self.loops == 1 else [f"{stem}_{loop + 1}" for loop in range(self.loops)]

    @property
    def states(self) -> list[str]:
        return [*self.names("measurement"), *self.names("set_point"), *["load"] * bool(self.load)]

    def run(
        self, first: Operator, runs: int, steps: int, seed: int, second: Operator | None = None, copies: int = 1
    ) -> Trend:
        """`second` watches while the process settles, and then takes over. Each of the `copies` gets the same luck."""
        random, total, loops = np.random.default_rng(seed), SETTLING_STEPS + steps, self.loops
        draws = (
            self._set_points(random, (total, runs, loops)),
            self.upsets * _wandering(random, (total + 1, runs, loops), self.upset_steps),
            self.load * _wandering(random, (total, runs, 1), 1.5 * self.upset_steps),
            self.noise * random.normal(size=(total, runs, loops)),
        )
        set_point, upset, load, noise = (np.tile(draw, (1, copies, 1)) for draw in draws)
        lanes = runs * copies
        paths = [_Path(response, lanes) for response in self.responses]
        level, action = np.zeros((lanes, loops)), np.full((lanes, loops), 0.0 if self.on_off else MIDDLE)
        trend = Trend(np.empty((total, lanes, len(self.states))), np.empty((total, lanes, loops)))
        for step in range(total):
            reading = MIDDLE + np.round((level + noise[step]) / self.resolution) * self.resolution
            state = np.column_stack([reading, set_point[step], *[MIDDLE + load[step]] * bool(self.load)])
            watching = [one(state, action, upset[step]) for one in (first, second) if one]
            action = np.clip(watching[-1 if step >= SETTLING_STEPS else 0], 0, 100)
            trend.state[step], trend.action[step] = state, action
            sources = np.column_stack([self.delivery(action - MIDDLE, level, load[step]) + upset[step], load[step]])
            level = np.zeros_like(level)
            for path in paths:
                level[:, path.response.target] += path.advance(sources[:, path.response.source])
            level = level.clip(-MIDDLE, MIDDLE)
        return Trend(trend.state[SETTLING_STEPS:], trend.action[SETTLING_STEPS:])

    def _set_points(self, random: Generator, shape: tuple[int, int, int]) -> np.ndarray:
        moves = np.cumsum(random.random(shape) < 1 / self.set_point_steps, axis=0).clip(max=shape[0] - 1)
        return MIDDLE + np.take_along_axis(random.uniform(-1, 1, shape), moves, axis=0).round(2) * self.set_point_reach

    def returns(self, trend: Trend) -> np.ndarray:
        """Gives the return for each run."""
        error = trend.state[1:, :, : self.loops] - trend.state[:-1, :, self.loops : 2 * self.loops]
        return -(np.abs(error) + self.move_cost * np.abs(np.diff(trend.action, axis=0))).sum(axis=(0, 2))

    def write_job(self, folder: Path, trend: Trend, history: int | str = "auto") -> Path:
        """Write `logs.csv`, with a row a minute, and a `job.toml` for it. One run gets no `episode`."""
        steps, runs, _ = trend.state.shape
        run, minute = np.divmod(np.arange(steps * runs), steps)
        stamps = FIRST_MOMENT + (run * (steps + 60) + minute).astype("timedelta64[m]")
        values = np.concatenate(trend, axis=2).swapaxes(0, 1).reshape(len(run), -1).round(3)
        valves, text = self.names("valve"), io.StringIO()
        header = ",".join(["time", *["run"] * (runs > 1), *self.states, *valves])
        table = np.column_stack([part.astype(str) for part in (stamps, *[run] * (runs > 1), values)])
        np.savetxt(text, table, "%s", ",", header=header, comments="")
        costs = [
            f"-abs(next({measurement}) - {set_point}) - {self.move_cost} * abs(next({valve}) - {valve})"
            for measurement, set_point, valve in zip(
                self.names("measurement"), self.names("set_point"), valves, strict=True
            )
        ]
        logs = {"path": "logs.csv", "states": self.states, "reward": " ".join(costs), "time": "time"}
        lines = [f"{key} = {json.dumps(value)}" for key, value in (logs | {"history": history}).items()]
        limits = "{ values = [0, 100] }" if self.on_off else "{ min = 0, max = 100 }"
        lines += [*['episode = "run"'] * (runs > 1), "", "[actions]", *(f"{valve} = {limits}" for valve in valves)]
        write_atomically(folder / "logs.csv", text.getvalue().encode())
        write_atomically(folder / "job.toml", "\n".join(["[logs]", *lines, ""]).encode())
        return folder / "job.toml"


class _Path:
    def __init__(self, response: Response, lanes: int) -> None:
        self.response = response
        self._pipe = [np.zeros(lanes)] * response.dead_time
        self._lagged, self._total = [np.zeros(lanes)] * len(response.lags), np.zeros(lanes)

    def advance(self, given: np.ndarray) -> np.ndarray:
        self._pipe.append(given)
        signal = before = self._pipe.pop(0)
        for place, lag in enumerate(self.response.lags):
            before = self._lagged[place]
            signal = self._lagged[place] = signal + (before - signal) * np.exp(-1 / lag)
        signal = self.response.gain * (signal + self.response.lead * (signal - before))
        self._total = self._total + signal
        return self._total if self.response.integrates else signal


def _wandering(random: Generator, shape: tuple[int, ...], steps: float) -> np.ndarray:
    """Returns a random drift with a deviation of 1, and a memory of `steps`."""
    values, kept = random.normal(size=shape), np.exp(-1 / steps)
    for step in range(1, len(values)):
        values[step] = kept * values[step - 1] + (1 - kept**2) ** 0.5 * values[step]
    return values
