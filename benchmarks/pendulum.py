"""Policy quality: `wakeline tune` with its defaults on RLlib's pendulum logs, scored afterwards in Pendulum-v1.

The simulator plays no part in tuning. Memory is the peak, over time, of the resident memory of all the
command's processes added up, which counts shared libraries once for each.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from pendulum_task import MEDIUM, add_logs_option, true_return, write_job
from wakeline import Policy

# The log, its settings, and the return to reach.
CASES = [(MEDIUM, ["tune.minutes=2"], -200), ("enormous.zip", [], -180)]


def measured(command: list[str]) -> tuple[float, float]:
    """Seconds and peak GiB."""
    started, peak = time.monotonic(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
            time.sleep(0.25)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed with status {process.returncode}.")
    return time.monotonic() - started, peak / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_logs_option(parser)
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE", help="for every job")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    print("| Log | Seed | Logged | Estimated | True | Target | Candidates | Seconds | Peak GiB |\n" + "|---" * 9 + "|")
    for name, tune, target in CASES:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                job = write_job(Path(folder), options.logs / name)
                settings = [f"--set={setting}" for setting in (f"train.seed={seed}", *tune, *options.set)]
                seconds, memory = measured(
                    [sys.executable, "-m", "wakeline", "tune", str(job), "--out", folder, *settings]
                )
                result, true = json.loads(Path(folder, "result.json").read_text()), true_return(Policy(folder).act)
            print(
                f"| {name} | {seed} | {result['logged_return']:.0f} | {result['estimated_return']:.0f} | {true:.0f} "
                f"| {target} | {len(result['candidates'])} | {seconds:.0f} | {memory:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
