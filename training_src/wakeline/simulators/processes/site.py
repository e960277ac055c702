"""Holds a site's export: many loops side by side, of which a few are sluggish, ringing or sticking."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wakeline.simulators.processes.operators import Pid
from wakeline.simulators.processes.process import FIRST_MOMENT, Process, Response, Trend

FAULTS = ("sluggish", "ringing", "sticking")


class SiteLoop(NamedTuple):
    fault: str
    tags: tuple[str, str, str]  # The measurement, the set point and the output.
    error_cut: float  # What the best PI of a grid would remove.


def sticking(band: float) -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
    """Returns a `delivery`, for one run."""
    position = np.zeros(())

    def delivery(valve: np.ndarray, measurement: np.ndarray, load: np.ndarray) -> np.ndarray:
        nonlocal position
        position = np.where(np.abs(valve - position) > band, valve, position)
        return position

    return delivery


def write_site(file: Path, faults: Sequence[str], steps: int, seed: int, named: float = 0.5) -> list[SiteLoop]:
    """Writes a row a minute, and a loop for each of `faults`, or "". Only the share `named` have tags that tell their
    part.
    """
    random, columns, loops = np.random.default_rng(seed), dict[str, np.ndarray](), []
    serials = iter(random.permutation(9000) + 1000)
    for number, fault in enumerate(faults):
        trend, cut = _loop(random, fault, steps)
        is_named = random.random() < named
        y, r, u = (f"TIC{100 + number}.{part}" if is_named else f"AI{next(serials)}" for part in ("PV", "SP", "OP"))
        scale, zero = 10 ** random.uniform(-1, 1), random.uniform(-20, 100)
        measured, wanted = (zero + scale * trend.state[:, 0]).T
        columns |= {y: measured, r: wanted, u: trend.action[:, 0, 0]}
        columns[f"AI{next(serials)}"] = zero + scale * random.normal(size=steps).cumsum() / 10  # It is in no loop.
        loops.append(SiteLoop(fault, (y, r, u), cut))
    names = sorted(columns)
    table = [
        (FIRST_MOMENT + np.arange(steps).astype("timedelta64[m]")).astype(str),
        *(columns[n].round(4).astype(str) for n in names),
    ]
    np.savetxt(file, np.column_stack(table), "%s", ",", header=",".join(["time", *names]), comments="")
    return loops


def _loop(random: np.random.Generator, fault: str, steps: int) -> tuple[Trend, float]:
    gain, lag, dead_time = (
        random.choice([-1, 1]) * random.uniform(0.6, 2),
        random.uniform(5, 25),
        int(random.integers(2, 7)),
    )
    process = Process((Response(gain, (lag, lag / 8), dead_time),), set_point_reach=4, set_point_steps=300)
    delay, seed = dead_time + lag / 8 + 0.5, int(random.integers(2**30))
    usual, integral_time = lag / (2 * gain * delay), min(lag, 8 * delay)  # Skogestad's rule.
    back = np.exp(-1j * np.geomspace(0.01, 3, 2000))
    lags = np.prod([(1 - kept) / (1 - kept * back) for kept in np.exp([-1 / lag, -8 / lag])], axis=0)
    loop = usual * gain * (1 + 1 / (integral_time * (1 - back))) * lags * back ** (dead_time + 1)
    margin = 1 / np.abs(loop[np.argmax(np.unwrap(np.angle(loop)) < -np.pi)])
    factor = {"sluggish": random.uniform(0.1, 0.3), "ringing": margin * random.uniform(0.93, 0.99)}.get(fault, 1.4)

    def run(controller: Pid, length: int, copies: int = 1) -> Trend:
        own = replace(process, delivery=sticking(3.0)) if fault == "sticking" else process
        return own.run(controller, 1, length, seed, copies=copies)

    def error(trend: Trend) -> np.ndarray:
        return np.abs(trend.state[1:, :, 0] - trend.state[:-1, :, 1]).mean(axis=0)

    logged = Pid(usual * factor, integral_time)
    gains, times = (
        own.reshape(-1, 1)
        for own in np.meshgrid(usual * np.geomspace(0.4, 2, 9), integral_time * np.geomspace(0.4, 3, 7))
    )
    trend, others = run(logged, steps), run(Pid(gains, times), steps, len(gains))
    return trend, max(0.0, float(1 - error(others).min() / error(trend)[0]))
