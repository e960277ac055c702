"""The order-execution examples' edge on later dates. Each seed has a market and a training of its own."""

from seeds import SEEDS, spread, written

ARMS = {
    "DQN": ("job.toml", []),
    "PPO, recurrent": ("ppo.toml", []),
    "Offline CQL": ("offline.toml", []),
    "DQN, no signal": ("job.toml", ["simulator.arguments.generate.signal=0"]),
}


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


if __name__ == "__main__":
    main()
