"""How often `wakeline watch` raises an alarm on 1,500 fresh rows: of the same plant, and of one that has changed."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from wakeline import load_job, train, watch
from wakeline.simulators.processes import LOOPS
from wakeline.simulators.processes.operators import Pid
from wakeline.simulators.processes.process import LOAD, Process

ROWS = 1500
CHANGES = {"The same": (1, 0), "A quarter less gain": (0.75, 0), "Five steps more dead time": (1, 5)}


def changed(process: Process, gain: float, delay: int) -> Process:
    def altered(response):
        return (
            response
            if response.source == LOAD
            else response._replace(gain=gain * response.gain, dead_time=response.dead_time + delay)
        )

    return replace(process, responses=tuple(map(altered, process.responses)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", default=list(LOOPS), choices=list(LOOPS))
    parser.add_argument("--seeds", type=int, default=4, help="Every other one is under a PID with twice the gain.")
    options = parser.parse_args()
    print("| Process |", " | ".join(CHANGES), "| Too little data |\n" + "|---" * 5 + "|")
    for name in options.plants:
        process, logged = LOOPS[name]
        with tempfile.TemporaryDirectory() as folder:
            steps = round(4 * process.set_point_steps)
            job = process.write_job(run := Path(folder), process.run(logged(), 19_200 // steps, steps, 200))
            train(load_job(job, ["train.algorithm=bc", "train.training_iterations=1"]), run)
            statuses = np.empty((len(CHANGES), options.seeds), object)
            for place, seed in np.ndindex(statuses.shape):
                plant, controller = changed(process, *list(CHANGES.values())[place]), logged()
                if (
                    seed % 2 and isinstance(controller, Pid) and name not in ("four-lags", "noisy-flow")
                ):  # Those ring already.
                    controller.gain = 2 * np.array(controller.gain)
                fresh = plant.write_job(run / "fresh", plant.run(controller, 1, ROWS, seed))
                statuses[place, seed] = watch(load_job(fresh), run).status
        alarms = (f"{count} of {options.seeds}" for count in (statuses == "changed").sum(axis=1))
        print(f"| {name} |", " | ".join(alarms), f"| {(statuses == 'too_little_data').sum()} |", flush=True)


if __name__ == "__main__":
    main()
