"""Holds what a job with a simulator reads, checked before it trains or writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wakeline.compute.encoder import Encoder
from wakeline.logs import Dataset
from wakeline.online.tasks.collecting import with_demonstrations
from wakeline.online.tasks.matching import matched, require_supported
from wakeline.online.tasks.simulator import Simulator
from wakeline.online.tasks.task import open_task
from wakeline.policies.registry import encoder_for
from wakeline.training.inputs import Described, Inputs, PathLike, inputs_from, ready_device
from wakeline_core.job import Job
from wakeline_core.job.checks import PPO_KEYS
from wakeline_core.policy import Lineage

_IDENTITY: dict[str, Any] = {
    "include": {
        "simulator": True,
        "online": True,
        "train": PPO_KEYS | {"network", "teacher_weight"},
    },
    "exclude": {
        "simulator": {"path", "data", "test_episodes", "test_seed"},
        "online": {"rounds", "checkpoint_every", "stop_at_return", "patience", "least_steps", "workers"}
        | {"keep_rounds"},
    },
    "exclude_defaults": True,
}


@dataclass(frozen=True)
class SimulatedInputs(Inputs):
    """`job` has the actions that the simulator declares. With no logs, `log` is a few episodes that set the scaling."""

    simulator: Simulator

    @property
    def encoder(self) -> Encoder:
        return encoder_for(self.job.train, self.log.transitions.states, self.simulator.task.history)

    @property
    def lineage(self) -> Lineage:
        return self.simulator.task.lineage(self.model.info.lineage if self.model else None)

    @property
    def identity(self) -> list[object]:
        job, data = self.job, self.provenance.data
        offline = [job.offline_iterations] if job.train.algorithm != "bc" else []
        return [job.model_dump(**_IDENTITY), *offline, *([name, [f.sha256 for f in data[name]]] for name in data)]


def read_simulated_inputs(
    declared: Job,
    out: Path,
    start_from: PathLike | None,
    dataset: Dataset | None,
    rivals: Sequence[Described],
    cold_if_unfit: bool,
    record_in: Path | None,
    searches: bool = False,
) -> SimulatedInputs:
    device = ready_device(declared, out)
    job, dataset, simulator = _with_its_simulator(declared, dataset, record_in)
    inputs = inputs_from(job, declared, device, dataset, start_from, rivals, cold_if_unfit, searches)
    task, audit, model = simulator.task, inputs.log.audit, inputs.model
    # The audit advises on sensors and exports, and demonstrations came from neither.
    own = [] if declared.demonstrations and record_in else audit.findings
    audit.findings = [*task.findings, *own, *task.doubts_about(model.info.lineage if model else None)]
    inputs.provenance.data = dict(task.sources)
    return SimulatedInputs(inputs.job, inputs.log, model, device, inputs.provenance, job, simulator)


def _with_its_simulator(job: Job, dataset: Dataset | None, record_in: Path | None) -> tuple[Job, Dataset, Simulator]:
    assert job.simulator
    require_supported(job, task := open_task(job.simulator))
    return matched(
        with_demonstrations(job, task, record_in) if job.demonstrations and record_in else job, dataset, task
    )
