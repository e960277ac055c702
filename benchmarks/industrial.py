"""Wakeline on Siemens's Industrial Benchmark (Hein et al. 2017): delays, hidden state and noisy rewards.

The logs are written here, by its simulator under two simple controllers that steer to a fixed setting and now and then
act at random. They are not the published files, so the yardstick is not a published score: it is the best fixed
setting, found by a search on the simulator. `make peers` installs the simulator.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from wakeline import Policy, load_job, tune

sys.path.append(str(Path(__file__).parents[1] / ".cache/industrial"))
np.float = float  # The simulator was written for an older NumPy.
from industrial_benchmark_python.IDS import IDS  # noqa: E402

SET_POINT, STEPS, LOGGED_EPISODES, TEST_EPISODES = 70, 1000, 100, 10
STATES, ACTIONS = ["velocity", "gain", "shift", "fatigue", "consumption"], ["to_velocity", "to_gain", "to_shift"]
LOGGERS = {"bad": (100, 0.2), "mediocre": (25, 0.2), "mediocre, more random": (25, 0.6)}  # The setting, and the share.

Controller = Callable[[np.ndarray, np.ndarray], np.ndarray]


def played(controller: Controller, episodes: int, seed: int, steps: int = STEPS) -> np.ndarray:
    """[episodes, steps, states + actions + the reward]."""
    plants, rows = [IDS(SET_POINT, inital_seed=seed) for _ in range(episodes)], []
    action = np.zeros((episodes, len(ACTIONS)))
    for _ in range(steps):
        state = np.array([[plant.state[key] for key in "vghfc"] for plant in plants], float)
        action = np.clip(controller(state, action), -1, 1)
        for plant, own in zip(plants, action, strict=True):
            plant.step(own)
        rows.append(np.column_stack([state, action, [plant.state["reward"] for plant in plants]]))
    return np.stack(rows, axis=1)


def steering(setting: object, share: float = 0.0) -> Controller:
    random = np.random.default_rng(0)
    return lambda state, _: np.where(
        random.random((len(state), 1)) < share,
        random.uniform(-1, 1, (len(state), 3)),
        (setting - state[:, :3]) / [1, 10, 6],
    )


def step_reward(controller: Controller, episodes: int = TEST_EPISODES, steps: int = STEPS) -> float:
    return float(played(controller, episodes, 1_000_000, steps)[..., -1].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loggers", nargs="+", default=list(LOGGERS), choices=list(LOGGERS))
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE", help="for every job")
    options = parser.parse_args()
    settings = itertools.product(range(0, 51, 10), range(0, 61, 15), range(40, 101, 20))
    best = step_reward(steering(max(settings, key=lambda setting: step_reward(steering(setting), 1, 300))))
    print(f"The best fixed setting earns {best:.0f} a step.\n")
    print(
        "| Logged by | Logged | Policy | Share of that gain | Verdict | Its interval | True gain | Seconds |\n"
        + "|---" * 8
        + "|"
    )
    for name in options.loggers:
        log = played(steering(*LOGGERS[name]), LOGGED_EPISODES, 0)
        table = np.column_stack([np.arange(LOGGED_EPISODES).repeat(STEPS), log.reshape(-1, log.shape[2])])
        with tempfile.TemporaryDirectory() as folder:
            header = ",".join(["episode", *STATES, *ACTIONS, "reward"])
            np.savetxt(Path(folder, "log.csv"), table, "%.6g", ",", header=header, comments="")
            lines = ["[logs]", 'path = "log.csv"', f"states = {STATES}", 'episode = "episode"', 'history = "auto"']
            lines += ["[actions]", *(f"{action} = {{ min = -1, max = 1 }}" for action in ACTIONS)]
            Path(folder, "job.toml").write_text("\n".join(lines))
            started = time.monotonic()
            result = tune(load_job(Path(folder, "job.toml"), options.set), folder)
            seconds, earned = time.monotonic() - started, step_reward(Policy(folder).controller().step)
        logged = log[..., -1].mean()
        interval = f"{result.gain.low / STEPS:.0f} to {result.gain.high / STEPS:.0f}" if result.gain else result.cause
        cells = [
            f"{logged:.0f}",
            f"{earned:.0f}",
            f"{(earned - logged) / (best - logged):.0%}",
            result.verdict,
            interval,
        ]
        print(f"| {name} |", " | ".join(cells), f"| {earned - logged:.0f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
