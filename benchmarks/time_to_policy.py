"""Seconds from process start to a policy that scores -200 on RLlib's medium pendulum log.

Wakeline runs `tune` whole: it reads the zip, picks without the simulator, exports, judges and draws its report.
The peers are helped. They get arrays, export nothing, and stop when the simulator says that they have arrived,
and the time that it takes to ask is not counted. Each has one thread and is timed in CPU seconds, so that they can
run side by side. A second core could at best halve those.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from contestants import SMALL, Transitions, d3rlpy_trainer, peer_environment, peer_python, rllib_trainer
from pendulum_task import MEDIUM, add_logs_option, true_return, write_job

TARGET, MINUTES = -200, 0.25
SCORE_EVERY_SHARE, SCORE_EVERY_SECONDS = 0.15, 3  # Of the time so far, and at least.
PEERS = [
    f"{trainer}-{sizes}"
    for trainer in ("d3rlpy-cql", "d3rlpy-iql", "d3rlpy-td3bc", "rllib-cql")
    for sizes in ("defaults", "small")
]


def train_peer(name: str, arrays: Path, cap: float) -> dict[str, float]:
    library, algorithm, size = name.split("-")
    torch.manual_seed(1)
    np.random.seed(1)
    log, sizes = Transitions(**np.load(arrays)), SMALL if size == "small" else None
    if library == "d3rlpy":
        trainer = d3rlpy_trainer(algorithm, sizes, log, "cpu", lean=False)
    else:
        trainer = rllib_trainer(sizes, log, "cpu", lean=False)
    spent, updates, best = time.process_time(), 0, -math.inf
    while spent < cap and best < TARGET:
        resumed, stint = time.process_time(), min(cap - spent, max(SCORE_EVERY_SECONDS, SCORE_EVERY_SHARE * spent))
        while time.process_time() - resumed < stint:
            trainer.update()
            updates += 1
        spent += time.process_time() - resumed
        best = max(best, true_return(trainer.act))
    return {"seconds": spent, "updates": updates, "best": best}


def write_arrays(job: Path) -> Path:
    from wakeline import load_job, read_logs

    data, arrays = read_logs(load_job(job)).transitions, job.with_name("arrays.npz")
    columns = [column.astype(np.float32) for column in (data.state, data.action, data.reward, data.next_state)]
    np.savez(arrays, **Transitions(*columns, np.append(np.diff(data.episode) != 0, True))._asdict())
    return arrays


def run_peer(name: str, arrays: Path, minutes: float) -> None:
    task = json.dumps([name, str(arrays), 60 * minutes])
    command = [peer_python(name.split("-")[0]), __file__, "--train-peer", task]
    done = subprocess.run(command, capture_output=True, text=True, env=peer_environment(threads=1))
    if done.returncode:
        sys.exit(f"{name} failed. `make peers` installs it.\n{done.stderr[-2000:]}")
    result = json.loads(done.stdout.splitlines()[-1])
    seconds = f"{result['seconds']:.0f}" if result["best"] >= TARGET else f"not in {result['seconds']:.0f}"
    print(f"| {name} | {seconds} | {result['best']:.0f} | {result['updates']:,} |", flush=True)


def run_wakeline(job: Path, seed: int) -> None:
    from wakeline import Policy

    command = [sys.executable, "-m", "wakeline", "tune", str(job), "--out", str(job.parent)]
    started = time.monotonic()
    subprocess.run(
        [*command, f"--set=tune.minutes={MINUTES}", f"--set=train.seed={seed}"], check=True, capture_output=True
    )
    seconds, score = time.monotonic() - started, true_return(Policy(job.parent).act)
    updates = sum(
        candidate["updates"] for candidate in json.loads(job.with_name("result.json").read_text())["candidates"]
    )
    print(
        f"| wakeline, seed {seed} | {'' if score >= TARGET else 'not in '}{seconds:.0f} | {score:.0f} | {updates:,} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_logs_option(parser)
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3, 4, 5], help="of Wakeline's runs")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--cap", type=float, default=20, help="minutes for each peer")
    parser.add_argument("--train-peer", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train_peer:
        print(json.dumps(train_peer(*options.train_peer)))
        return
    print("| Trainer | Seconds | Best return | Updates |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(Path(folder), options.logs / MEDIUM)
        for seed in options.seeds:
            run_wakeline(job, seed)
        arrays = write_arrays(job)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda name: run_peer(name, arrays, options.cap), options.peers))


if __name__ == "__main__":
    main()
