"""Trains with a simulator, from the run to its one test and the files."""

import logging
from dataclasses import replace
from pathlib import Path

from wakeline.compute.device import on_device, prepare_cpu
from wakeline.online.inputs import SimulatedInputs
from wakeline.online.judging import tested
from wakeline.online.problem import simulated_problem
from wakeline.online.run import OnlineRun, saved_scaling
from wakeline.training.candidates import CandidateState
from wakeline_core.result import STOP_REASONS, Result

logger = logging.getLogger(__name__)


class OnlineTrainer:
    def __init__(self, inputs: SimulatedInputs, population: list[CandidateState], board: Path) -> None:
        if saved := population[0].state:
            inputs = replace(inputs, log=replace(inputs.log, scaling=saved_scaling(inputs.log.scaling, saved)))
        self.inputs, job = inputs, inputs.job
        prepare_cpu(job.train.threads or 1)  # Between single steps, more threads only wait for each other.
        problem = simulated_problem(inputs)
        self.run = OnlineRun(job, on_device(problem, inputs.device), population, board)

    def conclude(self, out: Path) -> Result:
        inputs, run = self.inputs, self.run
        if run.stopped:
            logger.info(STOP_REASONS[run.stopped])
        logger.info("Testing the best policy in the simulator.")
        verdict, result = tested(inputs, run.outcomes)
        assert verdict.measured
        run.scalars.write_test(verdict.measured, run.progress.steps)
        result.online = run.progress.record(run.stopped)
        return verdict.write(out, result)

    def record(self, metrics: dict[str, float]) -> None:
        """The run has written its own curves, by simulator step."""

    def close(self) -> None:
        self.run.close()
