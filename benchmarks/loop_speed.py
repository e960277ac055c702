"""Seconds from a loop's log to its report, and for a site's survey, beside an earlier checkout in the same run.

python benchmarks/loop_speed.py EARLIER_CHECKOUT [--loops 12] [loop ...]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from wakeline import Policy
from wakeline.simulators.processes import LOOPS
from wakeline.simulators.processes.site import FAULTS, write_site

ROOT = Path(__file__).parents[1]


def seconds(checkout: Path, *arguments: object) -> float:
    path = os.pathsep.join(str(checkout / part) for part in ("training_src", "layers/core"))
    command, started = [sys.executable, "-m", "wakeline", *map(str, arguments)], time.monotonic()
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True, capture_output=True)
    return time.monotonic() - started


def true_return(name: str, run: Path) -> float:
    (process, logged), controller = LOOPS[name], Policy(run).controller()
    trend = process.run(logged(), 100, 480, 1, lambda state, last_action, _: controller.step(state, last_action))
    return float(process.returns(trend).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("names", nargs="*", default=["heat-exchanger", "conveyor", "tank-level"])
    parser.add_argument("--loops", type=int, default=12, help="In the survey.")
    parser.add_argument("--rounds", type=int, default=3, help="Of each but the survey. Their medians are compared.")
    options = parser.parse_args()
    checkouts = options.earlier.absolute(), ROOT

    def timed(*commands: Sequence[object], rounds: int = options.rounds) -> list[float]:
        took = [[seconds(own, *words) for own, words in zip(checkouts, cycle(commands))] for _ in range(rounds)]
        return [statistics.median(own) for own in zip(*took, strict=True)]

    def row(name: str, took: list[float], rest: str = "") -> None:
        print(f"| {name} | {took[0]:.1f} | {took[1]:.1f} | {took[0] / took[1]:.2f} | {rest} |", flush=True)

    print("| Command | Earlier, s | Now, s | Times as fast | True return, earlier and now |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            process, logged = LOOPS[name]
            job = process.write_job(folder := Path(scratch, name), process.run(logged(), 40, 480, 0))
            runs = [folder / "earlier", folder / "now"]
            took = timed(*(["tune", job, "--out", run] for run in runs))
            row(f"tune {name}", took, ", ".join(f"{true_return(name, run):.0f}" for run in runs))
        row("audit", timed(["audit", job]))
        row("--help", timed(["--help"]))
        write_site(site := Path(scratch, "site.csv"), [(*FAULTS, "")[n % 4] for n in range(options.loops)], 10_080, 0)
        outs = (Path(scratch, f"survey-{number}") for number in range(2))
        row(f"survey, {options.loops} loops", timed(*(["survey", site, "--out", out] for out in outs), rounds=1))


if __name__ == "__main__":
    main()
