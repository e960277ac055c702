"""The two CartPole examples as they are, over five seeds: seconds from process start, and the exported policy's
mean return over 100 other episodes, played with Gymnasium and onnxruntime alone."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime

from seeds import SEEDS, spread, trained

EPISODES = 100


def mean_return(policy: Path) -> float:
    session, poles = onnxruntime.InferenceSession(policy), gym.make_vec("CartPole-v1", EPISODES, "sync")
    states, running, total = poles.reset(seed=10_000)[0], np.ones(EPISODES, bool), 0.0
    while running.any():
        states, rewards, fell, cut, _ = poles.step(session.run(["action"], {"state": states})[0][:, 0].astype(int))
        total, running = total + rewards[running].sum(), running & ~fell & ~cut
    return total / EPISODES


def run(example: str, seed: int) -> tuple[float, int, float]:
    with trained(f"{example}/job.toml", [f"train.seed={seed}"]) as (out, seconds):
        steps = json.loads((out / "result.json").read_text())["online"]["steps"]
        return seconds, steps, mean_return(out / "policy.onnx")


def main() -> None:
    print("| Example | Seconds | Steps | Return |\n|---|---|---|---|")
    for example in ("dqn-cartpole", "ppo-cartpole"):
        columns = zip(*(run(example, seed) for seed in SEEDS), strict=True)
        print(f"| {example} |", *(f"{spread(column, ',.0f')} |" for column in columns), flush=True)


if __name__ == "__main__":
    main()
