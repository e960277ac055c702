"""Policy quality: `wakeline tune` with its defaults on RLlib's pendulum logs, scored afterwards in Pendulum-v1.

The simulator plays no part in tuning. Memory is the peak, over time, of the resident memory of all the
command's processes added up, which counts shared libraries once for each.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

from wakeline import Policy

# The log, its `[tune]` section, and the return to reach.
CASES = [("pendulum_medium_sac_50eps.zip", "minutes = 2", -200), ("enormous.zip", "", -180)]
TORQUE_PER_ACTION = 2  # These logs hold actions from -1 to 1.
EPISODES = 200


def true_return(policy: Policy) -> float:
    plants = gym.make_vec("Pendulum-v1", EPISODES)
    states, total = plants.reset(seed=10_000)[0], 0.0
    for _ in range(200):
        states, rewards, *_ = plants.step(TORQUE_PER_ACTION * policy.act(states))
        total += float(np.mean(rewards))
    return total


def measured(command: list[str]) -> tuple[float, float]:
    """Seconds and peak GiB."""
    started, peak = time.monotonic(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
            time.sleep(0.25)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed with status {process.returncode}.")
    return time.monotonic() - started, peak / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--logs", type=Path, default=Path("../shared/data/rllib-pendulum"), help="RLlib's pendulum folder"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    if not all((options.logs / name).exists() for name, *_ in CASES):
        sys.exit(f"RLlib's pendulum logs are not in {options.logs}. docs/benchmarks.md says where they come from.")
    print("| Log | Seed | Logged | Estimated | True | Target | Candidates | Seconds | Peak GiB |\n" + "|---" * 9 + "|")
    for name, tune, target in CASES:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                job = Path(folder, "job.toml")
                job.write_text(
                    f"[logs]\npath = '{(options.logs / name).absolute()}'\n"
                    "[actions]\nactions = { min = -1, max = 1 }\n"
                    f"[train]\nseed = {seed}\n[tune]\n{tune}\n"
                )
                seconds, memory = measured([sys.executable, "-m", "wakeline", "tune", str(job), "--out", folder])
                result, true = json.loads(Path(folder, "result.json").read_text()), true_return(Policy(folder))
            print(
                f"| {name} | {seed} | {result['logged_return']:.0f} | {result['estimated_return']:.0f} | {true:.0f} "
                f"| {target} | {len(result['candidates'])} | {seconds:.0f} | {memory:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
