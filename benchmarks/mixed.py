"""`wakeline tune` on a heater with a valve, a pump of five speeds and three grades of product.

The pump earns throughput and costs power, and what it delivers has to be heated. Each grade has its own price and takes
heat in its own way. A score is 0 for the logged controller, and 100 for the best pump speed for each grade with a PI
and feed-forward, found on the true plant.
"""

import argparse
import csv
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np

from wakeline import Policy, load_job, tune

GRADES, PRICE, DUTY = ["light", "medium", "heavy"], np.array([1.0, 2.2, 0.5]), np.array([0.8, 1.3, 1.0])
STEPS, HOLD, WARM_UP = 200, 4, 40
JOB = f"""
[logs]
path = "log.csv"
states = ["temperature", "target", "grade"]
categories = {{ grade = {GRADES} }}
episode = "run"
history = "auto"
[actions]
valve = {{ min = 0, max = 100, max_change = 25 }}
pump = {{ values = [1, 2, 3, 4, 5], min_hold = {HOLD} }}
"""


def played(first, runs: int, seed: int, second=None) -> np.ndarray:
    """[steps, runs, the states, the actions and the reward]. `second` watches, and takes over after the warm-up."""
    random, rows = np.random.default_rng(seed), []
    temperature, grade, target = np.full(runs, 60.0), random.integers(3, size=runs), random.uniform(55, 65, runs)
    action, upset, heat = np.tile([45.0, 3.0], (runs, 1)), np.zeros(runs), np.full(runs, 45.0)
    for step in range(WARM_UP + STEPS):
        grade = np.where(random.random(runs) < 1 / 70, random.integers(3, size=runs), grade)
        target = np.where(random.random(runs) < 1 / 60, random.uniform(55, 65, runs), target)
        state = np.column_stack([temperature + 0.1 * random.normal(size=runs), target, grade])
        action = [one(state, action) for one in (first, second) if one][-1 if step >= WARM_UP else 0]
        upset, pump = 0.97 * upset + 0.4 * random.normal(size=runs), action[:, 1]
        temperature += (40 + 0.9 * heat - 6 * DUTY[grade] * pump + upset - temperature) / 8
        heat += (action[:, 0] - heat) / 2
        reward = PRICE[grade] * pump - 0.25 * pump**2 - 0.5 * np.abs(temperature - target)
        rows.append(np.column_stack([state, action, reward]))
    return np.array(rows[WARM_UP:])


def pi(gain: float, rate: float, pumps, fed: float = 0.0, exploring: float = 0.0):
    random, before, age = np.random.default_rng(0), None, HOLD

    def controller(state: np.ndarray, last: np.ndarray) -> np.ndarray:
        nonlocal before, age
        error, grade = state[:, 1] - state[:, 0], state[:, 2].astype(int)
        wanted = np.array(pumps)[grade]
        if exploring:
            wanted = np.where(random.random(len(state)) < exploring, random.integers(1, 6, len(state)), last[:, 1])
        pump = np.where(age >= HOLD, wanted, last[:, 1])
        age, prompt = np.where(pump != last[:, 1], 1, age + 1), gain * error + fed * DUTY[grade] * pump
        move = (
            prompt
            - (prompt if before is None else before)
            + rate * error
            + 20 * exploring * random.normal(size=len(state))
        )
        before = prompt
        return np.column_stack([np.clip(last[:, 0] + move.clip(-25, 25), 0, 100), pump])

    return controller


def logged():
    return pi(0.8, 0.08, [3, 3, 3], exploring=0.08)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE")
    options = parser.parse_args()
    log, started = played(logged(), 100, 0), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "log.csv").open("w") as file:
            csv.writer(file).writerow(["run", "temperature", "target", "grade", "valve", "pump", "reward"])
            for run, rows in enumerate(log.swapaxes(0, 1).round(3).tolist()):
                csv.writer(file).writerows([run, *row[:2], GRADES[int(row[2])], *row[3:]] for row in rows)
        Path(folder, "job.toml").write_text(JOB)
        result = tune(load_job(Path(folder, "job.toml"), ["tune.minutes=2", *options.set]), folder)
        seconds, trend = time.monotonic() - started, played(logged(), 200, 1, Policy(folder).controller().step)
    tunings = itertools.product((2, 4, 6), (0.3, 0.6), ([2, 4, 1], [2, 5, 1], [2, 3, 1]), (6.7,))
    best = max(played(logged(), 200, 1, pi(*tuning))[..., -1].mean() for tuning in tunings)
    before, earned = played(logged(), 200, 1)[..., -1].mean(), trend[..., -1].mean()
    shortest = min(np.diff(np.flatnonzero(np.diff(pump))).min(initial=STEPS) for pump in trend[..., 4].T)
    picked = next(candidate.algorithm for candidate in result.candidates if candidate.picked)
    print(f"{picked}, {result.cause or result.verdict} after {seconds:.0f} s: {result.gain_text}.")
    print(
        f"The true gain is {STEPS * (earned - before):.0f}, a score of {100 * (earned - before) / (best - before):.0f}."
    )
    speeds = [round(trend[..., 4][trend[..., 2] == grade].mean(), 1) for grade in range(len(GRADES))]
    print("The pump's mean speeds:", ", ".join(f"{grade} {speed}" for grade, speed in zip(GRADES, speeds, strict=True)))
    print(f"The shortest hold is {shortest}, and the largest move {np.abs(np.diff(trend[..., 3], axis=0)).max():.2f}.")


if __name__ == "__main__":
    main()
