"""RLlib's pendulum logs as a job, and the true score of a policy. The peers' environments can import this too."""

import argparse
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np

MEDIUM = "pendulum_medium_sac_50eps.zip"
TORQUE_PER_ACTION = 2  # These logs hold actions from -1 to 1.
EPISODES = 200


def true_return(act: Callable[[np.ndarray], np.ndarray]) -> float:
    plants = gym.make_vec("Pendulum-v1", EPISODES)
    states, total = plants.reset(seed=10_000)[0], 0.0
    for _ in range(200):
        states, rewards, *_ = plants.step(TORQUE_PER_ACTION * act(states))
        total += float(np.mean(rewards))
    return total


def write_job(folder: Path, log: Path) -> Path:
    if not log.exists():
        raise SystemExit(f"There is no {log}. docs/benchmarks.md says where RLlib's pendulum logs come from.")
    job = folder / "job.toml"
    job.write_text(f"[logs]\npath = '{log.absolute()}'\n[actions]\nactions = {{ min = -1, max = 1 }}\n")
    return job


def add_logs_option(parser: argparse.ArgumentParser) -> None:
    default = Path("../shared/data/rllib-pendulum")
    parser.add_argument("--logs", type=Path, default=default, help="RLlib's pendulum folder")
