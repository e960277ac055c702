"""How much more `wakeline tune` gets done on two cores than on one, from process start to exit. Needs Linux.

The figure is the candidates' updates per second of wall time. Under a time limit, the mix of learners would depend on
the number of cores, and their updates differ in cost, so that case searches CQL alone.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pendulum_task import MEDIUM, add_logs_option, write_job

BUDGETS = {"2 minutes": ["tune.minutes=2", "tune.algorithms=cql"], "32 candidates": ["tune.candidates=32"]}


def tuned(log: Path, settings: list[str], cores: int) -> tuple[float, int]:
    """Seconds and updates."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "wakeline", "tune", str(write_job(Path(folder), log)), "--out", folder]
        pin = functools.partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
        started = time.monotonic()
        subprocess.run([*command, *(f"--set={s}" for s in settings)], check=True, capture_output=True, preexec_fn=pin)
        seconds, result = time.monotonic() - started, json.loads(Path(folder, "result.json").read_text())
    return seconds, sum(candidate["updates"] for candidate in result["candidates"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_logs_option(parser)
    parser.add_argument("--budgets", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    options = parser.parse_args()
    print("| Budget | Cores | Seconds | Updates | Updates a second | Over one core |\n" + "|---" * 6 + "|")
    for budget in options.budgets:
        rates = []
        for cores in (1, 2):
            seconds, updates = tuned(options.logs / MEDIUM, BUDGETS[budget], cores)
            rates.append(updates / seconds)
            figures = f"{seconds:.0f} | {updates:,} | {rates[-1]:,.0f} | {rates[-1] / rates[0]:.2f}"
            print(f"| {budget} | {cores} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
