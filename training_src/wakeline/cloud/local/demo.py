"""Runs `wakeline demo --service`: from an event to a served action, and then a second run from the first's policy."""

import logging
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from wakeline.cloud.local.server import job_file, running
from wakeline.cloud.remote.runs import follow
from wakeline.commands.demo import write_new
from wakeline.simulators.plants.mechanical import SwingUp
from wakeline.training.results import write_files
from wakeline_core.aws.artifact import Artifact
from wakeline_core.aws.deployment import Deployment
from wakeline_core.errors import WakelineError
from wakeline_core.policy import POLICY_FILE, Policy
from wakeline_core.result import RESULT_FILE

PLANT, EPISODES, NOISE, SEED = SwingUp(), 300, 0.5, 0
HANGING = [-1.0, 0.0, 0.0]
SETTINGS = {"TRAINING_ITERATIONS": "10", "MAX_TUNING_JOBS": "2", "MAX_PARALLEL_JOBS": "2"}
# The closing job's own search is kept small, so that two runs fit in a few minutes.
TUNING = "\n[tune]\ncandidates = 2\n"

log = logging.getLogger(__name__)


def write_demo_job(folder: Path) -> Path:
    def write(scratch: Path) -> None:
        job = PLANT.write_job(scratch, PLANT.controller(0, NOISE), EPISODES, SEED)
        job.write_text(job.read_text() + TUNING)

    return write_new(folder, write)


def demo(out: Path, overrides: Sequence[str]) -> str:
    """Returns what to print at the end."""
    job = write_demo_job(out)
    log.info("Logged %d episodes of a pendulum under a PD controller, which is too weak to lift it.", EPISODES)
    content, settings, logs = job_file(job, overrides), SETTINGS | dict(os.environ), out / "logs.csv"
    with running("http://127.0.0.1:0", out / "jobs", Path(sys.executable), logs, content, settings) as stack:
        log.info("1. An event starts the tuner, which searches the critic's learning rate.")
        _run(stack, {})
        number, first = _serving(stack)
        log.info("2. The serving function is asked what to do with a pendulum that hangs still.")
        log.info("%s", stack.ask(stack.settings.serve_function, {"inputs": [HANGING]}))
        log.info("3. A second event starts from version %d.", number)
        _run(stack, {"input_model_uri": first.uri})
        number, served = _serving(stack)
    others = {name: file for name, file in served.files.items() if name not in (POLICY_FILE, RESULT_FILE)}
    write_files(out, served.result, None, served.files[POLICY_FILE], others)
    policy, result = Policy(out), served.result
    score = PLANT.policy_return(policy.act)
    return "\n".join(
        [
            f"Version {number} serves. Its policy, result and report are in {out}.",
            f"Verdict: {result.verdict}, {result.gain_text}.",
            f"True score, on the pendulum that the service never saw: {score:.0f}, against {result.logged_return:.0f} "
            "in the log.",
        ]
    )


def _run(stack: Deployment, event: dict[str, str]) -> None:
    started, name = time.monotonic(), stack.ask(stack.settings.launch_function, event)["TuningJobName"]
    follow(stack, name, lambda line: log.info("  %3.0f s  %s", time.monotonic() - started, line))


def _serving(stack: Deployment) -> tuple[int, Artifact]:
    assert stack.registry
    version, artifact, _ = stack.registry.serving()
    if not (version and artifact):
        raise WakelineError("The run gave no version that could be approved. The lines above say why.")
    return version.number, artifact
