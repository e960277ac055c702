"""Seconds from process start to a good policy: one that scores -200 on RLlib's medium pendulum log, or `--target` in
a Gymnasium task, as in `--log Hopper-v4=hopper/job.toml --target 3000`.

Wakeline runs `tune` whole: it reads the log, picks without the simulator, exports, judges and draws its report.
The peers are helped. They get arrays, export nothing, and stop when the simulator says that they have arrived,
and the time that it takes to ask is not counted. Each has one thread and is timed in CPU seconds, so that they can
run side by side. A second core could at best halve those.
"""

import argparse
import json
import math
import os
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from contestants import SMALL, Transitions, d3rlpy_trainer, peer_environment, peer_python, rllib_trainer
from jax_corl import UPDATES_PER_CALL, VARIABLE, jax_corl_trainer
from pendulum_task import MEDIUM, add_logs_option, true_return, write_job
from playing import mean_return

SCORE_EVERY_SHARE, SCORE_EVERY_SECONDS = 0.15, 3  # Of the time so far, and at least.
EPISODES = 10  # In a task other than the pendulum.
LIBRARIES = {"jax-corl": ("iql", "td3bc", "cql"), "d3rlpy": ("iql", "td3bc", "cql"), "rllib": ("cql",)}
PEERS = [
    f"{library}:{algorithm}:{sizes}"
    for library, algorithms in LIBRARIES.items()
    for algorithm in algorithms
    for sizes in ("defaults", "small")
    if library != "jax-corl" or VARIABLE in os.environ
]


def score(task: str, act: Callable[[np.ndarray], np.ndarray]) -> float:
    return mean_return(task, act, EPISODES) if task else true_return(act)


def train_peer(name: str, arrays: Path, task: str, target: float, cap: float, core: int) -> dict[str, float]:
    os.sched_setaffinity(0, [core])  # XLA takes every core that it is allowed.
    library, algorithm, size = name.split(":")
    torch.manual_seed(1)
    np.random.seed(1)
    log, sizes = Transitions(**np.load(arrays)), SMALL if size == "small" else None
    if algorithm == "iql":  # As its paper and both peers' scripts scale them.
        returns = np.add.reduceat(log.reward, np.flatnonzero(np.roll(log.last | log.terminal, 1)))
        log = log._replace(reward=log.reward * np.float32(1000 / np.ptp(returns)))
    trainer = {
        "jax-corl": lambda: jax_corl_trainer(algorithm, sizes, log, lean=False),
        "d3rlpy": lambda: d3rlpy_trainer(algorithm, sizes, log, "cpu", lean=False),
        "rllib": lambda: rllib_trainer(sizes, log, "cpu", lean=False),
    }[library]()
    spent, updates, best = time.process_time(), 0, -math.inf
    while spent < cap and best < target:
        resumed, stint = time.process_time(), min(cap - spent, max(SCORE_EVERY_SECONDS, SCORE_EVERY_SHARE * spent))
        while time.process_time() - resumed < stint:
            trainer.update()
            updates += UPDATES_PER_CALL if library == "jax-corl" else 1
        spent += time.process_time() - resumed
        best = max(best, score(task, trainer.act))
    return {"seconds": spent, "updates": updates, "best": best}


def write_arrays(job: Path, path: Path) -> Path:
    from wakeline import load_job, read_logs

    data = read_logs(load_job(job)).transitions
    columns = [column.astype(np.float32) for column in (data.state, data.action, data.reward, data.next_state)]
    is_cut = np.append(np.diff(data.episode) != 0, True) & ~data.terminal
    np.savez(path, **Transitions(*columns, is_cut, data.terminal)._asdict())
    return path


def report(name: str, seconds: float, best: float, updates: int, target: float) -> None:
    print(f"| {name} | {'not in ' * (best < target)}{seconds:.0f} | {best:.0f} | {updates:,} |", flush=True)


def run_peer(name: str, arrays: Path, task: str, options: argparse.Namespace, cores: queue.Queue[int]) -> None:
    given = json.dumps([name, str(arrays), task, options.target, 60 * options.cap, core := cores.get()])
    command = [peer_python(name.split(":")[0]), __file__, "--train-peer", given]
    done = subprocess.run(command, capture_output=True, text=True, env=peer_environment(threads=1))
    cores.put(core)
    if done.returncode:
        sys.exit(f"{name} failed. `make peers` installs it.\n{done.stderr[-2000:]}")
    report(name, target=options.target, **json.loads(done.stdout.splitlines()[-1]))


def run_wakeline(job: Path, task: str, seed: int, options: argparse.Namespace) -> None:
    from wakeline import Policy

    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "wakeline", "tune", str(job), "--out", out, f"--set=train.seed={seed}"]
        started = time.monotonic()
        subprocess.run([*command, f"--set=tune.minutes={options.minutes}"], check=True, capture_output=True)
        seconds, result = time.monotonic() - started, json.loads(Path(out, "result.json").read_text())
        updates = sum(candidate["updates"] for candidate in result["candidates"])
        name = f"wakeline, seed {seed}: {result['verdict']}"
        report(name, seconds, score(task, Policy(out).act), updates, options.target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_logs_option(parser)
    parser.add_argument("--log", default="", metavar="TASK=JOB", help="with continuous actions from -1 to 1")
    parser.add_argument("--target", type=float, default=-200)
    parser.add_argument("--minutes", type=float, default=0.25, help="for Wakeline")
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3, 4, 5], help="of Wakeline's runs")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--cap", type=float, default=20, help="minutes for each peer")
    parser.add_argument("--train-peer", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train_peer:
        print(json.dumps(train_peer(*options.train_peer)))
        return
    print("| Trainer | Seconds | Best return | Updates |\n|---|---|---|---|")
    (task, _, given), cores = options.log.partition("="), queue.Queue[int]()
    with tempfile.TemporaryDirectory() as folder:
        job = Path(given) if given else write_job(Path(folder), options.logs / MEDIUM)
        for seed in options.seeds:
            run_wakeline(job, task, seed, options)
        arrays = write_arrays(job, Path(folder, "arrays.npz"))
        for core in os.sched_getaffinity(0):
            cores.put(core)
        with ThreadPoolExecutor(cores.qsize()) as pool:
            list(pool.map(lambda name: run_peer(name, arrays, task, options, cores), options.peers))


if __name__ == "__main__":
    main()
