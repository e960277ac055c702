"""What logs save DQN on CartPole-v1: online steps to a fixed return, and the area under the validation curve.

Every arm takes the same online steps and validation episodes, with the defaults. A run that never reaches the
return counts as taking all its steps. Differences from the cold start are paired by seed.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from wakeline import collect, load_job, train

TARGET, ROUNDS, SEEDS = 450, 20, (1, 2, 3, 4, 5)
T_95 = 2.776  # Student's t, two-sided, for five pairs.
JOB = """
[simulator]
environment = "CartPole-v1"
validation_episodes = 10
test_episodes = 2

[train]
algorithm = "dqn"
"""


class Curve(NamedTuple):
    steps_to_target: int
    reached: bool
    area: float  # The mean validation return over the online rounds.
    dip: float  # From the end of the offline phase to the worst of the first three rounds.


def curve_of(job: Path, settings: list[str]) -> Curve:
    with tempfile.TemporaryDirectory() as out:
        online = train(
            load_job(job, [*settings, f"online.rounds={ROUNDS}", f"online.checkpoint_every={ROUNDS}"]), out
        ).online
    offline, rounds = online.validations[:-ROUNDS], [mean for _, mean in online.validations[-ROUNDS:]]
    # The offline phase counts as it ends, not at its luckiest.
    reached = [steps for steps, mean in [*offline[-1:], *online.validations[-ROUNDS:]] if mean >= TARGET]
    dip = max(0, offline[-1][1] - min(rounds[:3])) if offline else 0
    return Curve(reached[0] if reached else online.steps, bool(reached), statistics.fmean(rounds), dip)


def paired(own: list[float], cold: list[float]) -> str:
    differences = [a - b for a, b in zip(own, cold, strict=True)]
    return f"{statistics.fmean(differences):+,.0f} ± {T_95 * statistics.stdev(differences) / len(own) ** 0.5:,.0f}"


def arms_in(folder: Path, job: Path, rllib: Path) -> dict[str, list[str]]:
    teacher = load_job(job, ["train.seed=100", "online.stop_at_return=400"])
    train(teacher, folder / "teacher")
    good = collect(teacher, folder / "good", folder / "teacher", episodes=50, epsilon=0.4)
    poor = collect(teacher, folder / "poor", episodes=200)
    arms = {
        "Cold": [],
        "Cold, with the warm start's exploration": ["online.exploration_start=0.1"],
        f"A noisy policy's logs (return {statistics.fmean(good):.0f})": ["logs.path=good"],
        f"Random logs (return {statistics.fmean(poor):.0f})": ["logs.path=poor"],
    }
    return arms | ({"RLlib's logs": [f"logs.path={rllib.absolute()}"]} if rllib.exists() else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=Path("../shared/data/rllib-cartpole/large.json"))
    options = parser.parse_args()
    print(
        f"| Start | Reached {TARGET} | Mean steps | Share of cold | Less cold's (95%) | Area | Less cold's (95%) | "
        "Dip |\n" + "|---" * 8 + "|"
    )
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor() as pool:
        (job := Path(name, "job.toml")).write_text(JOB)
        arms, cold = pool.submit(arms_in, Path(name), job, options.logs).result(), None
        runs = {
            arm: [pool.submit(curve_of, job, [*own, f"train.seed={s}"]) for s in SEEDS] for arm, own in arms.items()
        }
        for arm, futures in runs.items():
            steps, reached, areas, dips = zip(*(future.result() for future in futures), strict=True)
            cold = cold or (steps, areas)
            print(
                f"| {arm} | {sum(reached)} of {len(SEEDS)} | {statistics.fmean(steps):,.0f} | "
                f"{sum(steps) / sum(cold[0]):.2f} "
                f"| {paired(steps, cold[0])} | {statistics.fmean(areas):.0f} | {paired(areas, cold[1])} "
                f"| {statistics.fmean(dips):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
