"""Runs `wakeline demo`: log a sluggish loop, tune on the log alone, then try the policy on the true process."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from wakeline.simulators.processes import LOOPS
from wakeline_core.errors import Refusal
from wakeline_core.files import require_writable_folder, write_together
from wakeline_core.policy import Policy

PROCESS, LOGGED = LOOPS["heat-exchanger"]
RUNS, STEPS, SEED = 40, 480, 0  # As in the loops' benchmark, so that its figures hold for the demo.
MINUTES = 2  # A ceiling. The search stops by itself before it.


def write_demo_job(folder: Path) -> Path:
    return write_new(folder, lambda scratch: PROCESS.write_job(scratch, PROCESS.run(LOGGED(), RUNS, STEPS, SEED)))


def write_new(folder: Path, write: Callable[[Path], object]) -> Path:
    """Puts a demo's log and job file into `folder`, unless others of those names are there. Returns the job file."""
    require_writable_folder(folder)
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        files = {path.name: path.read_bytes() for path in Path(scratch).iterdir()}
    for name, content in files.items():
        if (path := folder / name).exists() and path.read_bytes() != content:
            raise Refusal(f"{path} is not the demo's own, and the demo would overwrite it. Give --out another folder.")
    write_together(folder, files)
    return folder / "job.toml"


def true_return(policy: Policy) -> float:
    """Returns the policy's mean return on the true process, under the same set points, loads and noise as the log."""
    controller = policy.controller()
    trend = PROCESS.run(LOGGED(), RUNS, STEPS, SEED, lambda state, last_action, _: controller.step(state, last_action))
    return float(PROCESS.returns(trend).mean())
