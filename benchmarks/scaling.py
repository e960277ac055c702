"""How much more `wakeline tune` gets done on two cores than on one, from process start to exit. Needs Linux.

The work is a fixed count of candidates. Which of them go on depends on the number of workers, so the figure is
the candidates' updates per second of wall time.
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_logs_option(parser)
    parser.add_argument("--candidates", type=int, default=32)
    options = parser.parse_args()
    print("| Cores | Seconds | Updates | Updates a second | Over one core |\n" + "|---" * 5 + "|")
    rates = []
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            job = write_job(Path(folder), options.logs / MEDIUM)
            command = [sys.executable, "-m", "wakeline", "tune", str(job), "--out", folder]
            pin = functools.partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:count])
            started = time.monotonic()
            subprocess.run(
                [*command, f"--set=tune.candidates={options.candidates}"],
                check=True,
                capture_output=True,
                preexec_fn=pin,
            )
            seconds, result = time.monotonic() - started, json.loads(Path(folder, "result.json").read_text())
        updates = sum(candidate["updates"] for candidate in result["candidates"])
        rates.append(updates / seconds)
        print(f"| {count} | {seconds:.0f} | {updates:,} | {rates[-1]:.0f} | {rates[-1] / rates[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
