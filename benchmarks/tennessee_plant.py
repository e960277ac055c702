"""The Tennessee Eastman plant (Downs and Vogel 1993) under the 19 PI loops of Russell, Chiang and Braatz (2000).

The process is that of `tep-studio`, which `make peers` installs. The controllers, and the operators, are written here.
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / ".cache/tennessee"))
from tep_studio.simulation.native import NativeTEPKernel

SCAN, ROW, SUBSTEPS = 3, 15, 2  # Seconds; and the Euler steps in a scan.
UPSETS = (9, 10, 11)  # The temperatures of two feeds, and of the reactor's cooling water, vary at random.
HOURS_BETWEEN_MOVES = 5  # Of a set point.


class Loop(NamedTuple):
    """Times are in seconds, and the gain is in percent of the output for each unit of the measurement."""

    measurement: int  # From 1, as in the paper.
    drives: int | tuple[str, float]  # A valve; or a slave, with the span of its set point.
    gain: float
    integral_time: float | None
    scan_time: float = SCAN
    moves: float = 0.0  # How far the operators move its set point.
    derivative_time: float | None = None
    derivative_filter: float | None = None


PUBLISHED = {
    "FIC101": Loop(2, 1, 0.01721, None),
    "FIC102": Loop(3, 2, 0.01197, None),
    "FIC103": Loop(1, 3, 98.33, None),
    "FIC104": Loop(4, 4, 6.557, None),
    "FIC105": Loop(5, 5, -0.1566, 1, moves=0.2),
    "FIC106": Loop(10, 6, 122, None),
    "LIC107": Loop(12, 7, -2.06, None, moves=3),
    "LIC108": Loop(15, 8, -1.62, None, moves=3),
    "FIC109": Loop(19, 9, 0.08913, None),
    "TIC110": Loop(21, 10, -1.04, 1452),
    "FIC111": Loop(17, 11, 2.37, 2600, moves=0.2),
    "AIC113": Loop(23, ("FIC103", 1.017), 18, 3168, 360, 0.3),
    "AIC114": Loop(26, ("FIC101", 5811), 8.3, 3168, 360, 0.1),
    "AIC115": Loop(27, ("FIC102", 8354), 2.37, 5069, 360, 0.3),
    "TIC116": Loop(18, ("FIC109", 460), 0.13, 236),
    "LIC117": Loop(8, ("FIC104", 15.25), 2.22, 3168, moves=1.5),
    "TIC118": Loop(9, ("TIC110", 150), 18.87, 982, moves=0.5),
    "AIC119": Loop(30, ("FIC106", 1), -21.33, 6336, 360, 0.2),
    "AIC120": Loop(38, ("TIC116", 130), -203.8, 12408, 900, 0.01),
}


class Run(NamedTuple):
    rows: np.ndarray  # [rows, loops, 3]: the measurement, the set point and the output
    others: np.ndarray  # [rows, 41]: all that is measured
    tripped: bool

    def error(self, loop: str) -> float:
        own = self.rows[:, list(PUBLISHED).index(loop)]
        return float(np.abs(own[1:, 0] - own[:-1, 1]).mean())


def run(loops: Mapping[str, Loop], hours: float, seed: int, upsets: tuple[int, ...] = UPSETS) -> Run:
    kernel, random, names = NativeTEPKernel(), np.random.default_rng(seed), list(loops)
    state = kernel.reset(initial_state=None, seed=1_000_003 * (seed + 1), ms_flag=0x0F)
    valves = state[38:50].copy()
    kernel.set_inputs(valves, 1.0 * np.isin(np.arange(1, 29), upsets))
    read = [loop.measurement - 1 for loop in loops.values()]
    gain, integral_time, scan, moves, derivative_time, lag = np.array(
        [[value or 0 for value in loop[2:]] for loop in loops.values()]
    ).T
    direct = {place: loop.drives - 1 for place, loop in enumerate(loops.values()) if isinstance(loop.drives, int)}
    masters = [place for place in range(len(loops)) if place not in direct]
    slaves = [names.index(loops[names[place]].drives[0]) for place in masters]
    spans = np.array([loops[names[place]].drives[1] for place in masters]) / 100
    usual = kernel.outputs(0.0, state)["measurements"][read]
    wanted, before, output = usual.copy(), usual.copy(), np.zeros(len(loops))
    output[list(direct)], output[masters] = valves[list(direct.values())], usual[slaves] / spans
    rate, every = np.where(integral_time > 0, scan / integral_time.clip(min=1e-9), 0), np.round(scan / SCAN)
    last_error, damping, rows, others = np.zeros(len(loops)), np.zeros(len(loops)), [], []
    for step in range(round(hours * 3600 / SCAN)):
        if step % 200 == 0:
            moved = (random.random(len(loops)) < 200 * SCAN / 3600 / HOURS_BETWEEN_MOVES) & (moves > 0)
            wanted = np.where(moved, usual + moves * random.uniform(-1, 1, len(loops)), wanted)
        every_reading = kernel.outputs(step * SCAN / 3600, state)["measurements"]
        measured, is_due = every_reading[read], step % every == 0
        error, lead = wanted - measured, (lag * damping + derivative_time * (before - measured)) / (lag + scan)
        output = (output + is_due * gain * (error - last_error + rate * error + lead - damping)).clip(0, 100)
        last_error, damping, before = np.where(is_due, [error, lead, measured], [last_error, damping, before])
        if step % (ROW // SCAN) == 0:
            rows.append(np.column_stack([measured, wanted, output]))
            others.append(every_reading)
            if kernel.shutdown_status()[0]:
                return Run(np.array(rows), np.array(others), True)
        wanted[slaves], valves[list(direct.values())] = output[masters] * spans, output[list(direct)]
        kernel.set_inputs(valves)
        for part in range(SUBSTEPS):
            state = state + SCAN / SUBSTEPS / 3600 * kernel.derivatives((step + part / SUBSTEPS) * SCAN / 3600, state)
    return Run(np.array(rows), np.array(others), False)
