"""Runs `wakeline demo`: log a sluggish loop, tune on the log alone, then try the policy on the true process."""

from pathlib import Path

from wakeline.simulators.processes import LOOPS
from wakeline_core.files import require_writable_folder
from wakeline_core.policy import Policy

PROCESS, LOGGED = LOOPS["heat-exchanger"]
RUNS, STEPS, SEED = 40, 480, 0  # As in the loops' benchmark, so that its figures hold for the demo.
MINUTES = 2  # A ceiling. The search stops by itself before it.


def write_demo_job(folder: Path) -> Path:
    require_writable_folder(folder)
    return PROCESS.write_job(folder, PROCESS.run(LOGGED(), RUNS, STEPS, SEED))


def true_return(policy: Policy) -> float:
    """Returns the policy's mean return on the true process, under the same set points, loads and noise as the log."""
    controller = policy.controller()
    trend = PROCESS.run(LOGGED(), RUNS, STEPS, SEED, lambda state, last_action, _: controller.step(state, last_action))
    return float(PROCESS.returns(trend).mean())
