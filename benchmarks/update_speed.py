"""Updates per second: Wakeline beside JAX-CORL, d3rlpy and RLlib, on the same data, sizes and threads.

All sample their batches from 10,000 transitions of a pendulum's shape. CQL has twin critics and a tuned temperature;
the peers' Lagrange step and cloning phase are off, as Wakeline has them. Each measurement is a fresh process, and
the contestants take turns. It needs Linux, torch and numpy; a peer that is missing is left out.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from contestants import (
    LARGE,
    ROOT,
    SMALL,
    Sizes,
    Transitions,
    d3rlpy_trainer,
    peer_environment,
    peer_python,
    rllib_trainer,
)
from jax_corl import UPDATES_PER_CALL, VARIABLE, jax_corl_trainer

sys.path[:0] = [str(ROOT / "training_src"), str(ROOT / "layers/core")]  # So that nothing has to be installed.

ROWS, WARM_UP_UPDATES, SECONDS = 10_000, 5, 3
PEER_MODULES = {"jax-corl": "jax", "d3rlpy": "d3rlpy", "rllib": "ray"}


@dataclass(frozen=True)
class Contestant:
    library: str
    population: int = 1
    precision: str = "float32"

    def __str__(self) -> str:
        notes = [f"per candidate of {self.population}"] * (self.population > 1)
        return ", ".join([self.library, *notes, *[self.precision] * (self.precision != "float32")])


def works(device: str) -> list[tuple[str, Sizes, list[Contestant]]]:
    from wakeline.compute.precision import has_bfloat16

    def ours(**settings: object) -> Contestant:
        return Contestant("wakeline", **{"precision": "auto" if device == "cuda" else "float32"} | settings)

    jax, d3rlpy, rllib = map(Contestant, PEER_MODULES)
    many = [ours(population=size) for size in ((32, 64) if device == "cuda" else (8,))]
    lower = [ours(precision="bfloat16")] if has_bfloat16(torch.device(device)) else []
    return [
        ("cql", SMALL, [jax, d3rlpy, rllib, ours(), *many]),
        ("cql", LARGE, [jax, d3rlpy, rllib, ours(precision="float32"), *lower]),
        ("iql", SMALL, [jax, d3rlpy, ours(), many[0]]),
        ("iql", LARGE, [jax, d3rlpy, ours(precision="float32"), *lower]),
        ("td3bc", LARGE, [jax, d3rlpy, ours(precision="float32"), *lower]),
    ]


def transitions() -> Transitions:
    random = np.random.default_rng(0)
    state, action, reward = random.normal(size=(ROWS, 3)), random.uniform(-1, 1, (ROWS, 1)), random.normal(size=ROWS)
    columns = (column.astype(np.float32) for column in (state, action, reward, np.roll(state, -1, axis=0)))
    return Transitions(*columns, np.arange(ROWS) % 200 == 199, np.zeros(ROWS, bool))


def update_of(who: Contestant, algorithm: str, sizes: Sizes, device: str) -> Callable[[], object]:
    log = transitions()
    if who.library == "jax-corl":
        return jax_corl_trainer(algorithm, sizes, log, lean=True).update
    if who.library == "d3rlpy":
        return d3rlpy_trainer(algorithm, sizes, log, device, lean=True).update
    if who.library == "rllib":
        return rllib_trainer(sizes, log, device, lean=True).update
    from wakeline.compute.device import prepare_cpu
    from wakeline.compute.transition_table import TransitionTable
    from wakeline.policies.learner import Config, Member
    from wakeline.policies.learners import built_in

    prepare_cpu(torch.get_num_threads())
    table = TransitionTable.from_arrays(log.state, log.action, log.reward, log.next_state, np.zeros(ROWS), log.action)
    table = TransitionTable(table.table.to(device), table.states, table.actions)
    shape = {
        "hidden_units": sizes.hidden,
        "batch_size": sizes.batch,
        "settings": {"sampled_actions": sizes.sampled_actions},
    }
    members = [Member(1e-3, 1e-3, 1.0)] * who.population
    learner = built_in(algorithm)[0](Config(3, 1, precision=who.precision, **shape), members, 0, torch.device(device))
    return learner.captured_update(table)


def calls_per_second(call: Callable[[], object], device: str, seconds: float) -> float:
    started, calls, burst = time.perf_counter(), 0, 20 if device == "cuda" else 2  # d3rlpy's TD3+BC alternates.
    while time.perf_counter() - started < seconds:
        for _ in range(burst):
            call()
        torch.get_device_module(device).synchronize()
        calls += burst
    return calls / (time.perf_counter() - started)


def measure(who: Contestant, algorithm: str, sizes: Sizes, device: str, launched: float) -> dict[str, float]:
    update, each = update_of(who, algorithm, sizes, device), UPDATES_PER_CALL if who.library == "jax-corl" else 1
    built = time.time()
    for _ in range(WARM_UP_UPDATES):
        update()
    torch.get_device_module(device).synchronize()
    warm, rate = time.time(), calls_per_second(update, device, SECONDS)
    # Not ru_maxrss, which a process inherits from the one that started it.
    kibibytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return {
        "rate": rate * who.population * each,
        "start": built - launched,
        "compile": max(0.0, warm - built - WARM_UP_UPDATES / rate),
        "memory": torch.cuda.max_memory_reserved() / 2**20 if device == "cuda" else kibibytes / 2**10,
    }


def measured_apart(who: Contestant, work: int, options: argparse.Namespace) -> dict[str, float]:
    python = sys.executable if who.library == "wakeline" else peer_python(who.library)
    task = json.dumps([vars(who), work, time.time()])
    command = [python, __file__, "--device", options.device, "--threads", str(options.threads), "--measure", task]
    done = subprocess.run(command, capture_output=True, text=True, env=peer_environment(options.threads))
    if done.returncode or "could not be captured" in done.stderr:
        sys.exit(f"{who} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def installed(library: str) -> bool:
    if library == "jax-corl" and VARIABLE not in os.environ:
        return False
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({PEER_MODULES[library]!r}))"
    return not subprocess.run([peer_python(library), "-c", probe]).returncode


def matmul_rates(device: str) -> dict[str, float]:
    """Operations a second for each precision: the best that torch, oneDNN, NumPy or Wakeline reaches at any size."""
    from threadpoolctl import threadpool_limits

    from wakeline.compute.capture import Captured
    from wakeline.compute.precision import has_bfloat16

    best = {}
    for precision in ["float32", *["bfloat16"] * has_bfloat16(torch.device(device))]:
        for side in (8192,) if device == "cuda" else (256, 1024):
            x, y = torch.randn(2, side, side, device=device).to(getattr(torch, precision))
            calls = [partial(torch.mm, x, y)]
            if device == "cpu":
                calls += [
                    partial(torch.ops.mkldnn._linear_pointwise, x, y, None, "none", [], ""),
                    Captured(calls[0], x.device),
                ]
                calls += [partial(np.matmul, x.numpy(), y.numpy())] if precision == "float32" else []
            with threadpool_limits(torch.get_num_threads()):
                rate = max(calls_per_second(call, device, 0.2) for call in calls * 2)
            best[precision] = max(best.get(precision, 0), 2 * side**3 * rate)
    return best


def operations(algorithm: str, sizes: Sizes) -> float:
    """In the matrix products of one of Wakeline's updates. A peer that does more gets no credit for it."""
    with mock.patch("wakeline.policies.learner.Captured", lambda step, *_: step):
        update = update_of(Contestant("wakeline"), algorithm, sizes, "cpu")
    with FlopCounterMode(display=False) as counter:
        update(), update()  # A delayed actor steps in one of the two.
    return counter.get_total_flops() / 2


def report(title: str, rounds: dict[Contestant, list[dict[str, float]]], limits: dict[str, float]) -> None:
    """Ratios are over the first contestant, round by round."""
    base = next(iter(rounds.values()))
    for who, own in rounds.items():
        middle = {name: statistics.median(figures[name] for figures in own) for name in own[0]}
        ratios = [ours["rate"] / theirs["rate"] for ours, theirs in zip(own, base, strict=True)]
        print(
            f"| {title} | {who} | {middle['rate']:,.1f} "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) | "
            f"{middle['rate'] / limits.get(who.precision, limits['float32']):.0%} "
            f"| {middle['memory']:.0f} | {middle['start']:.1f} | {middle['compile']:.2f} |",
            flush=True,
        )
        title = ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--learners", nargs="+", default=["cql", "iql", "td3bc"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU, so nothing was measured.")
    if options.measure:
        # XLA takes every core that it is allowed.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.threads :])
        who, work, launched = options.measure
        print(json.dumps(measure(Contestant(**who), *works(options.device)[work][:2], options.device, launched)))
        return

    missing = [library for library in PEER_MODULES if not installed(library)]
    if missing:
        print(f"Left out: {', '.join(missing)}. `make peers` installs them, and {VARIABLE} names a checkout.")
    machine = matmul_rates(options.device)
    print(f"The best products here: {', '.join(f'{x / 1e9:,.0f} GFLOP/s in {name}' for name, x in machine.items())}.\n")
    print(
        "| Work | Trainer | Updates a second | Over the first (lowest to highest round) | Share of the limit "
        "| Peak MiB | Start-up, s | Compiling, s |\n" + "|---" * 8 + "|"
    )
    for work, (algorithm, sizes, contestants) in enumerate(works(options.device)):
        if algorithm not in options.learners:
            continue
        rounds: dict[Contestant, list[dict[str, float]]] = {
            who: [] for who in contestants if who.library not in missing
        }
        for _ in range(options.rounds):
            for who, figures in rounds.items():
                figures.append(measured_apart(who, work, options))
        needed = operations(algorithm, sizes)
        report(f"{algorithm}, 2x{sizes.hidden}", rounds, {name: rate / needed for name, rate in machine.items()})


if __name__ == "__main__":
    main()
