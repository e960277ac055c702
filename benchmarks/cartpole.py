"""The two CartPole examples as they are, over five seeds: seconds from process start, and the exported policy's
mean return over 100 other episodes, played with Gymnasium and onnxruntime alone."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime

EXAMPLES = Path(__file__).parents[1] / "examples"
SEEDS, EPISODES = range(1, 6), 100


def mean_return(policy: Path) -> float:
    session, poles = onnxruntime.InferenceSession(policy), gym.make_vec("CartPole-v1", EPISODES, "sync")
    states, running, total = poles.reset(seed=10_000)[0], np.ones(EPISODES, bool), 0.0
    while running.any():
        states, rewards, fell, cut, _ = poles.step(session.run(["action"], {"state": states})[0][:, 0].astype(int))
        total, running = total + rewards[running].sum(), running & ~fell & ~cut
    return total / EPISODES


def run(example: str, seed: int) -> tuple[float, int, float]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "wakeline", "train", str(EXAMPLES / example / "job.toml"), "--out", out]
        started = time.monotonic()
        subprocess.run([*command, f"--set=train.seed={seed}"], check=True, capture_output=True)
        seconds, result = time.monotonic() - started, json.loads(Path(out, "result.json").read_text())
        return seconds, result["online"]["steps"], mean_return(Path(out, "policy.onnx"))


def main() -> None:
    print("| Example | Seconds | Steps | Return |\n|---|---|---|---|")
    for example in ("dqn-cartpole", "ppo-cartpole"):
        columns = zip(*(run(example, seed) for seed in SEEDS), strict=True)
        spreads = (f"{statistics.median(c):,.0f} ({min(c):,.0f} to {max(c):,.0f}) |" for c in columns)
        print(f"| {example} |", *spreads, flush=True)


if __name__ == "__main__":
    main()
