"""Orders a second through the execution simulator under TWAP, on one core: many at once, and one at a time."""

import time

from seeds import EXAMPLES, spread
from wakeline import load_job
from wakeline.online.tasks.matching import matched
from wakeline.online.tasks.simulator import scores_of
from wakeline.online.tasks.task import Purpose

ROUNDS = 5


def orders_per_second(copies: int, observed: bool, orders: int) -> list[float]:
    settings = [f"simulator.copies={copies}", "simulator.arguments.volume_cap=0.1"]
    _, _, simulator = matched(load_job(EXAMPLES / "order-execution/job.toml", settings))
    rates = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        scores = scores_of(simulator.follow("twap", Purpose.COLLECTION, orders, record=observed))
        rates.append(len(scores.returns) / (time.perf_counter() - started))
    return rates


def main() -> None:
    print("| Orders at once | Observations | Orders a second |\n|---|---|---|")
    for copies, observed, orders in ((256, False, 50_000), (256, True, 50_000), (1, True, 500)):
        rates = orders_per_second(copies, observed, orders)
        print(f"| {copies} | {'built' if observed else 'not built'} | {spread(rates, ',.0f')} |", flush=True)


if __name__ == "__main__":
    main()
