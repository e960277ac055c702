"""How good the policy of `wakeline tune` is on closed-loop logs, beside what an engineer would use instead.

Each process is logged under its own controller, with no test signal. The command runs as a user would run it, with a
ceiling of two minutes. Only afterwards is anything scored on the true process.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from loop_peers import d3rlpy_return, simc
from loop_truth import truth_of
from wakeline.simulators.processes import LOOPS
from wakeline.simulators.processes.operators import Pid
from wakeline_core.result import PidSettings, Result

MINUTE = 60  # A row's period, in the unit of the settings.


def typed_in(result: Result) -> Pid | None:
    """The proposed settings in a plant's own PID, which has no filter on its derivative."""
    settings = [loop.proposed for loop in result.loops if isinstance(loop.proposed, PidSettings)]
    terms = [
        (s.gain, s.integral_time / MINUTE, (s.derivative_time or 0) / MINUTE, s.feed_forward.get("load", 0))
        for s in settings
    ]
    return Pid(*np.transpose(terms)) if terms else None


def row_of(name: str, options: argparse.Namespace) -> list[float]:
    truth = truth_of(name)
    process, logged = truth.loop
    shape = (1, 10_080) if options.week else (19_200 // truth.steps, truth.steps)
    trend = process.run(logged(), *shape, options.seed)
    with tempfile.TemporaryDirectory() as folder:
        job, started = process.write_job(Path(folder), trend), time.monotonic()
        command = [sys.executable, "-m", "wakeline", "tune", job, "--out", folder, "--set", "tune.minutes=2"]
        subprocess.run(command, check=True, capture_output=True)
        seconds, result = (
            time.monotonic() - started,
            Result.model_validate_json(Path(folder, "result.json").read_bytes()),
        )
        returns = [truth.policy_return(Path(folder))]
    returns += [truth.mean_return(pid) if pid else np.nan for pid in (typed_in(result), simc(process, trend))]
    returns.append(d3rlpy_return(truth, trend) if options.d3rlpy else np.nan)
    scores, point = [truth.score(value) for value in returns], truth.point * (shape[1] - 1) / (truth.steps - 1)
    gain = f"{result.gain.low / point:.0f} to {result.gain.high / point:.0f}" if result.gain else result.cause
    picked = next(candidate.algorithm for candidate in result.candidates if candidate.picked).replace("_", " ")
    cells = [name, picked, result.verdict, gain, *(f"{value:.0f}".replace("nan", "") for value in (seconds, *scores))]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return [seconds, *scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", default=list(LOOPS), choices=list(LOOPS))
    parser.add_argument("--seed", type=int, default=200)
    parser.add_argument("--week", action="store_true", help="One run of 10,080 rows, in place of 19,200 in many.")
    parser.add_argument("--d3rlpy", action="store_true", help="Also train d3rlpy. It needs `make peers`.")
    options = parser.parse_args()
    print("| Process | Picked | Verdict | Its interval | Seconds | Policy | Proposed settings | SIMC | d3rlpy |")
    print("|---" * 9 + "|")
    rows = np.ma.masked_invalid([row_of(name, options) for name in options.plants])
    print("| Mean | | | |", *(f"{value:.0f} |".replace("nan", "") for value in rows.mean(axis=0).filled(np.nan)))


if __name__ == "__main__":
    main()
