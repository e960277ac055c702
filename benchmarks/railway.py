"""The railway example's clone, driving alone on 50 unseen maps. Each seed has demonstrations of its own."""

from seeds import SEEDS, spread, written

DRIVERS = {"The clone": "", "The expert": "expert_", "Always forward": "forward_", "Random": "random_"}
OTHERS = ("share_of_expert", "forward_margin_low", "random_margin_low", "imitation_loss", "switch_accuracy")
OTHERS += ("stop_accuracy", "go_accuracy")


def main() -> None:
    runs = [written("flatland/job.toml", [f"train.seed={seed}"]) for seed in SEEDS]

    def figure(name: str, form: str) -> str:
        return spread([run["measured"]["figures"][name] for run in runs], form)

    print("| Driver | Arrivals | Deadlocks | Score |\n|---|---|---|---|")
    for name, own in DRIVERS.items():
        cells = figure(f"{own}arrivals", ".1%"), figure(f"{own}deadlocks", ".1%"), figure(f"{own}score", ".3f")
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nseconds: {spread([run['seconds'] for run in runs], '.0f')}")
    for name in OTHERS:
        print(f"{name}: {figure(name, '.3f')}")


if __name__ == "__main__":
    main()
