"""The order-execution examples' edge on later dates. Each seed has a market and a training of its own."""

import numpy as np

from seeds import EXAMPLES, SEEDS, spread, written
from wakeline import load_job
from wakeline.judge.statistics import grouped_interval
from wakeline.online.tasks.simulator import Simulator, scores_of
from wakeline.online.tasks.task import Purpose, open_task

ARMS = {
    "DQN": ("job.toml", []),
    "PPO, recurrent": ("ppo.toml", []),
    "Offline CQL": ("offline.toml", []),
    "DQN, no signal": ("job.toml", ["simulator.arguments.generate.signal=0"]),
}
EMPTY_MARKETS = 300


def momentum(states: np.ndarray) -> np.ndarray:
    """Half of the order, if the price went against it within the last interval."""
    return np.where(states[:, -6:-5] < states[:, -21:-20], 0.5, 0)


def false_edges() -> tuple[int, int]:
    """How many intervals lie above zero, and how many below, where there is no signal."""
    above = below = 0
    for seed in range(EMPTY_MARKETS):
        settings = f'{{ generate = {{ symbols = 3, days = 330, seed = {seed} }}, test_from = "2020-02-01" }}'
        job = load_job(EXAMPLES / "order-execution/job.toml", [f"simulator.arguments={settings}"])
        task = open_task(job.simulator)
        runners = Simulator(task, np.ones(1), np.zeros(1)).play(momentum, Purpose.TEST, job.simulator.test_episodes)
        edge = scores_of(runners).figures["edge"]
        gain = grouped_interval(edge, task.groups(Purpose.TEST, len(edge)), 0.95)
        above, below = above + (gain.low > 0), below + (gain.high < 0)
    return above, below


def main() -> None:
    print("| Learner | Seconds | Edge over TWAP | Interval above zero | Over the best fixed schedule | Above zero |")
    print("|---" * 6 + "|")
    for name, (job, settings) in ARMS.items():
        seeded = ([*settings, f"train.seed={seed}", f"simulator.arguments.generate.seed={seed}"] for seed in SEEDS)
        runs = [written(f"order-execution/{job}", overrides, "res.json") for overrides in seeded]
        cells = [name, spread([run["seconds"] for run in runs], ".0f")]
        for gains in ([run["edge"] for run in runs], [run["baselines"]["best-fixed"]["margin"] for run in runs]):
            cells.append(spread([gain["estimate"] for gain in gains], "+.1f"))
            cells.append(f"{sum(gain['low'] > 0 for gain in gains)} of {len(gains)}")
        print(f"| {' | '.join(cells)} |", flush=True)
    print("\nOf {} markets with no signal, {} showed an edge and {} a loss.".format(EMPTY_MARKETS, *false_edges()))


if __name__ == "__main__":
    main()
