"""CQL updates per second on one thread, Wakeline beside d3rlpy.

Both sample batches of 128 from the same 10,000 transitions of a pendulum's shape, and train 2x64 networks,
twin critics, a tuned temperature and 2 sampled actions. d3rlpy's Lagrange step is off, as Wakeline's is.
Each measurement is a fresh process, and the contestants take turns.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import torch

ROWS, BATCH, HIDDEN, SAMPLED_ACTIONS = 10_000, 128, 64, 2
WARM_UP_UPDATES, SECONDS = 30, 4


def transitions() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    state, action, reward = random.normal(size=(ROWS, 3)), random.uniform(-1, 1, (ROWS, 1)), random.normal(size=ROWS)
    return state.astype(np.float32), action.astype(np.float32), reward.astype(np.float32)


def wakeline_update(population: int) -> Callable[[], object]:
    from wakeline.learners.cql import CQL
    from wakeline.learners.device import prepare_cpu
    from wakeline.learners.population import Config, Member
    from wakeline.learners.replay import Replay

    prepare_cpu(threads=1)
    state, action, reward = transitions()
    replay = Replay.from_arrays(state, action, reward, np.roll(state, -1, axis=0), np.zeros(ROWS), action)
    config = Config(3, 1, hidden_units=HIDDEN, batch_size=BATCH, sampled_actions=SAMPLED_ACTIONS)
    learner = CQL(config, [Member(1e-3, 1e-3, 1.0)] * population, 0, torch.device("cpu"))
    return lambda: learner.update(replay)


def d3rlpy_update() -> Callable[[], object]:
    import d3rlpy

    torch.set_num_threads(1)
    logs = d3rlpy.dataset.MDPDataset(*transitions(), np.zeros(ROWS), timeouts=np.arange(ROWS) % 200 == 199)
    network = d3rlpy.models.VectorEncoderFactory([HIDDEN, HIDDEN])
    learner = d3rlpy.algos.CQLConfig(
        actor_encoder_factory=network,
        critic_encoder_factory=network,
        batch_size=BATCH,
        n_action_samples=SAMPLED_ACTIONS,
        conservative_weight=1.0,
        alpha_learning_rate=0.0,
    ).create(device="cpu:0")
    learner.build_with_dataset(logs)
    return lambda: learner.update(logs.sample_transition_batch(BATCH))


def rate(update: Callable[[], object]) -> float:
    for _ in range(WARM_UP_UPDATES):
        update()
    started, updates = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        update()
        updates += 1
    return updates / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has d3rlpy")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--measure", type=int, help=argparse.SUPPRESS)  # A population's size, or 0 for d3rlpy.
    options = parser.parse_args()
    if options.measure is not None:
        print(options.measure * rate(wakeline_update(options.measure)) if options.measure else rate(d3rlpy_update()))
        return

    contestants = {"d3rlpy": 0, "Wakeline, one learner": 1, "Wakeline, per candidate of 4": 4}
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(options.rounds):
        for name, size in contestants.items():
            command = [sys.executable if size else options.peer_python, __file__, "--measure", str(size)]
            rates[name].append(float(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1]))
    print("| Trainer | Updates per second | Over d3rlpy (lowest to highest round) |\n|---|---|---|")
    for name, measured in rates.items():
        ratios = [ours / peer for ours, peer in zip(measured, rates["d3rlpy"], strict=True)]
        spread = f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"| {name} | {statistics.median(measured):.0f} | {spread} |")


if __name__ == "__main__":
    main()
