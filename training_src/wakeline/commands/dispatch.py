"""Makes the choice between logs and a simulator. What a simulator needs is imported only for a job that has one."""

from collections.abc import Sequence
from pathlib import Path

from wakeline.exporting.driving import FileDriver
from wakeline.logs import Dataset
from wakeline.training.candidates import CandidateState
from wakeline.training.inputs import Described, Inputs, PathLike, read_inputs
from wakeline.training.judging import Judged, judged_by_logs
from wakeline.training.loop import OfflineTrainer, Trainer
from wakeline_core.job import Job


def inputs_for(
    job: Job,
    out: Path,
    start_from: PathLike | None = None,
    dataset: Dataset | None = None,
    rivals: Sequence[Described] = (),
    cold_if_unfit: bool = False,
    record_in: Path | None = None,
    searches: bool = False,
) -> Inputs:
    """A command that trains gives a folder to `record_in`, for the job's demonstrations."""
    if not job.simulator:
        return read_inputs(job, out, start_from, dataset, rivals, cold_if_unfit, searches)
    from wakeline.online.inputs import read_simulated_inputs

    return read_simulated_inputs(job, out, start_from, dataset, rivals, cold_if_unfit, record_in, searches)


def trainer_for(inputs: Inputs, population: list[CandidateState], board: Path) -> Trainer:
    if not inputs.job.simulator:
        return OfflineTrainer(inputs, population, board)
    from wakeline.online.inputs import SimulatedInputs
    from wakeline.online.trainer import OnlineTrainer

    assert isinstance(inputs, SimulatedInputs)
    return OnlineTrainer(inputs, population, board)


def judged(inputs: Inputs, driver: FileDriver, policy: bytes) -> Judged:
    """`driver` runs the `policy`."""
    if not inputs.job.simulator:
        return judged_by_logs(inputs, driver, policy)
    from wakeline.online.inputs import SimulatedInputs
    from wakeline.online.judging import judged_in_simulator

    assert isinstance(inputs, SimulatedInputs)
    return judged_in_simulator(inputs, driver.act, policy)
