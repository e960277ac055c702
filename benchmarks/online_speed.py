"""DQN's simulator steps per second on CartPole-v1, Wakeline beside Stable-Baselines3, on one thread.

Both have 2x32 networks, batch 256, one update a step, a hard target copy every 100, plain (not double) Q and the
same exploration. Wakeline's time includes a validation episode, a checkpoint and TensorBoard every 1,000 steps.
Each measurement is a fresh process, timed after its first 1,000 steps, and the two take turns.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

from contestants import ROOT, peer_environment, peer_python

ROUND, ROUNDS, HIDDEN, BATCH, EXPLORATION = 1000, 5, 32, 256, 0.1


def wakeline_seconds() -> float:
    from wakeline import load_job, train

    settings = [
        f"train.{s}" for s in (f"hidden_units={HIDDEN}", f"batch_size={BATCH}", "dueling=false", "double_q=false")
    ]
    settings += [f"online.exploration_{end}={EXPLORATION}" for end in ("start", "end")]
    settings += [f"online.rounds={1 + ROUNDS}", "online.stop_at_return=1e9", "simulator.validation_episodes=1"]
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        job = load_job(ROOT / "examples/dqn-cartpole/job.toml", [*settings, "simulator.test_episodes=2"])
        train(job, folder, on_metrics=lambda _: times.append(time.perf_counter()))
    return times[-1] - times[0]


def sb3_seconds() -> float:
    from stable_baselines3 import DQN

    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=1e-3,
        learning_starts=BATCH,
        batch_size=BATCH,
        train_freq=1,
        target_update_interval=100,
        exploration_initial_eps=EXPLORATION,
        exploration_final_eps=EXPLORATION,
        policy_kwargs={"net_arch": [HIDDEN, HIDDEN]},
        device="cpu",
        seed=1,
    ).learn(ROUND)
    started = time.perf_counter()
    model.learn(ROUND * ROUNDS, reset_num_timesteps=False)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", choices=["wakeline", "sb3"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(ROUND * ROUNDS / (wakeline_seconds() if options.measure == "wakeline" else sb3_seconds()))
        return
    rates: dict[str, list[float]] = {"sb3": [], "wakeline": []}
    for _ in range(options.rounds):
        for name, own in rates.items():
            command = [peer_python(name) if name == "sb3" else sys.executable, __file__, "--measure", name]
            done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=peer_environment(threads=1))
            own.append(float(done.stdout.split()[-1]))
    ratios = [ours / theirs for ours, theirs in zip(rates["wakeline"], rates["sb3"], strict=True)]
    print("| Stable-Baselines3 | Wakeline | Ratio (lowest to highest round) |\n|---|---|---|")
    print(
        f"| {statistics.median(rates['sb3']):,.0f} | {statistics.median(rates['wakeline']):,.0f} "
        f"| {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f}) |"
    )


if __name__ == "__main__":
    main()
