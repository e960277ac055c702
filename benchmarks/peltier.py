"""Forecasts against a real rig: fitted to seven of its tunings, the error that each of the others had when it was run.

Each tuning is written as a plain PID file and given to `wakeline.evaluate`. The figure is the sum of the absolute error
in the second minute, since the runs start from different temperatures.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from wakeline import audit_logs, evaluate, load_job, read_logs

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from pid_policy import save_pid  # noqa: E402
from support import DATA  # noqa: E402

RUNS, COUNTS = DATA / "closed-loop/peltier-40-tunings", 11.4  # The law works in ADC counts: this many to the degree.
SECOND_MINUTE = "logs.reward=-abs(oven_c - set_c) * (set_c > 25.5)"
# P, I and D of runs 10 to 39, as their source states them. The rest had another supply, limit or length.
TUNINGS = dict(
    enumerate(
        [(p, 0, 0) for p in (4, 8, 16)]
        + [(16, i, 0) for i in (0.1, 0.25, 0.5, 1, 2)]
        + [(16, 2, 0.1 * 2**doubling) for doubling in range(10)]
        + [(32, 0, d) for d in (0, 2, 4, 8, 16, 32, 64)]
        + [(32, 0.125 * 2**doubling, 32) for doubling in range(5)],
        start=10,
    )
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fitted", nargs="+", type=int, default=list(range(17, 24)), choices=list(TUNINGS))
    fitted, job, within = parser.parse_args().fitted, ROOT / "examples/peltier-rig/job.toml", []
    print("| Run | P, I, D | Measured | Forecast | Verdict |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for run in fitted:
            shutil.copytree(RUNS / f"run{run}", Path(folder, "logs", f"run{run}"))
        known = load_job(job, [f"logs.path={folder}/logs", SECOND_MINUTE])
        for run, settings in TUNINGS.items():
            if run in fitted:
                continue
            measured = -audit_logs(read_logs(load_job(job, [f"logs.path={RUNS}/run{run}", SECOND_MINUTE]))).mean_return
            terms = (COUNTS * term for term in settings)
            law = save_pid(Path(folder, "law.onnx"), *terms, states=3, limits=(0, 205), bumpless=False)
            result = evaluate(known, law, folder)
            forecast = -(result.baseline_return + result.gain.estimate) if result.gain else float("nan")
            within.append(abs(forecast / measured - 1) <= 0.15)
            print(f"| {run} | {settings} | {measured:.1f} | {forecast:.1f} | {result.verdict} |", flush=True)
    print(f"\n{sum(within)} of {len(within)} forecasts are within 15%.")


if __name__ == "__main__":
    main()
