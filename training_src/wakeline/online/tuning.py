"""Runs `tune` with a simulator: the learners train on the logs, and the simulator picks among them."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from wakeline.compute.device import prepare_cpu
from wakeline.online.inputs import SimulatedInputs
from wakeline.online.judging import tested
from wakeline.online.problem import simulated_problem
from wakeline.search.journal import with_its_journal
from wakeline.search.plan import Timetable
from wakeline.search.tuning import pool_for, search
from wakeline.training.curves import TENSORBOARD_FOLDER, write_candidates
from wakeline.training.inputs import announce
from wakeline_core.result import Result

logger = logging.getLogger(__name__)


def tune_in_simulator(
    inputs: SimulatedInputs, out: Path, started: float, on_progress: Callable[[float], None], ray: str | None
) -> Result:
    announce(inputs)
    prepare_cpu(threads=1)
    journal, timetable = with_its_journal(out / "checkpoints", inputs)[1], Timetable.of(inputs, started)
    problem = simulated_problem(inputs)
    with contextlib.closing(pool_for(inputs, ray)) as pool:
        outcomes = search(inputs, problem, pool, journal, timetable, on_progress)
    logger.info("Testing the best policy in the simulator.")
    verdict, result = tested(inputs, outcomes)
    result = verdict.write(out, result)
    write_candidates(out / TENSORBOARD_FOLDER, result.candidates)
    journal.remove()
    return result
