"""What the export of `wakeline tune` costs where the log says nothing, misleads, or has nothing left to gain.

The cost is that of the policy on the true process, over that of the logged feedback law without any operator.
"""

import argparse
import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

from loop_truth import MISLEADING_LOGS, situation, truth_of
from wakeline import load_job, tune
from wakeline.simulators.processes import LOOPS

TUNED = "tuned already"


def cell(name: str, kind: str, history: int | str, options: argparse.Namespace) -> str:
    truth, runs, steps = situation(name, kind)
    law = truth_of(name).best if kind == TUNED else LOOPS[name].logged
    process, logged = truth.loop.process, law if kind == TUNED else truth.loop.logged
    truth = replace(truth, loop=truth.loop._replace(logged=law))
    with tempfile.TemporaryDirectory() as folder:
        job = process.write_job(Path(folder), process.run(logged(), runs, steps, options.seed), history)
        result = tune(load_job(job, [f"tune.minutes={options.minutes}"]), folder)
        extra = truth.policy_return(Path(folder)) / truth.logged_return - 1
    picked = next(candidate.algorithm for candidate in result.candidates if candidate.picked).replace("_", " ")
    return f"{extra:+.0%} ({picked}, {result.verdict})"


def main() -> None:
    kinds = [*MISLEADING_LOGS, TUNED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", default=["heat-exchanger", "tank-level"], choices=list(LOOPS))
    parser.add_argument("--logs", nargs="+", default=kinds, choices=kinds)
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--seed", type=int, default=200)
    options = parser.parse_args()
    print("| Log | Process | With a memory | With none |\n|---|---|---|---|")
    for kind, name in itertools.product(options.logs, options.plants):
        cells = (cell(name, kind, history, options) for history in ("auto", 0))
        print(f"| {kind.capitalize()} | {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
