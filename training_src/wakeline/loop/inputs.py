"""Everything a command reads, checked before it trains or writes."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch

from wakeline.learners.device import freest_gpu
from wakeline.logs import Dataset, read_logs
from wakeline.logs.marks import MARKS_KEY, NO_MARKS, decoded
from wakeline.policy_files.warm_start import SavedModel
from wakeline.scaled_log import ScaledLog
from wakeline_core.aws.bundle import code_digest
from wakeline_core.errors import Refusal
from wakeline_core.files import require_writable_folder
from wakeline_core.job import Job
from wakeline_core.policy import Lineage
from wakeline_core.result import Finding, Provenance

if TYPE_CHECKING:
    from wakeline.worlds.simulator import Simulator

PathLike = str | os.PathLike[str]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    job: Job  # With the actions that a simulator declares for it.
    log: ScaledLog  # For a job with no logs, a few episodes that set the scaling.
    model: SavedModel | None
    device: torch.device
    provenance: Provenance
    simulator: "Simulator | None" = None

    @property
    def lineage(self) -> Lineage | None:
        """Of the policy that these train."""
        return self.simulator.world.lineage(self.model.info.lineage if self.model else None) if self.simulator else None


class Described(Protocol):
    @property
    def metadata(self) -> Mapping[str, str]: ...


def read_inputs(
    job: Job,
    out: Path,
    start_from: PathLike | None = None,
    dataset: Dataset | None = None,
    most_transitions: float = math.inf,
    rivals: Sequence[Described] = (),
    cold_if_unfit: bool = False,
    record_in: Path | None = None,
) -> Inputs:
    """The held-out episodes are none that `start_from`, or one of the policies in `rivals`, was trained on.

    A command that trains gives a folder to `record_in`, for the job's demonstrations.
    """
    job.require_trainable()
    require_writable_folder(out)
    if job.train.device == "cuda" and not torch.cuda.is_available():
        raise Refusal('[train] device is "cuda", but PyTorch finds no GPU. Set it to "auto".')
    device = freest_gpu() if job.train.device != "cpu" and torch.cuda.is_available() else torch.device("cpu")
    paths = {"logs": {"path"}, "simulator": {"path", "data"}}
    declared, simulator = job.model_dump(mode="json", exclude_unset=True, exclude=paths), None
    if job.simulator:
        job, dataset, simulator = _with_its_simulator(job, dataset, record_in)
    dataset = dataset or read_logs(job)
    dataset.require_usable()
    model = _fitting_model(Path(start_from), job, dataset, cold_if_unfit) if start_from else None
    try:
        marks = [decoded(policy.metadata.get(MARKS_KEY, "")) for policy in filter(None, [model, *rivals])]
    except ValueError:
        raise Refusal(f"The policy's {MARKS_KEY} metadata is damaged. Copy the file again.") from None
    log = ScaledLog.of(
        dataset, job.train.discount, most_transitions, np.concatenate([NO_MARKS, *marks]), hold_out=not simulator
    )
    if simulator:
        log.audit.findings = [*simulator.world.findings, *log.audit.findings]
        log.audit.findings += simulator.world.doubts_about(model.info.lineage if model else None)
    provenance = Provenance(
        logs=dataset.sources,
        data=dict(simulator.world.sources) if simulator else {},
        job=declared,
        code_sha256=code_digest(),
        started_from_sha256=model.digest if model else None,
    )
    return Inputs(job, log, model, device, provenance, simulator)


def _with_its_simulator(job: Job, dataset: Dataset | None, record_in: Path | None) -> tuple[Job, Dataset, "Simulator"]:
    from wakeline.worlds.collecting import with_demonstrations
    from wakeline.worlds.matching import matched, require_supported
    from wakeline.worlds.world import open_world

    assert job.simulator
    require_supported(job, world := open_world(job.simulator))
    if not (job.demonstrations and record_in):
        return matched(job, dataset, world)
    job, dataset, simulator = matched(with_demonstrations(job, world, record_in), dataset, world)
    dataset.findings.clear()  # They are advice on sensors and exports, and these logs came from neither.
    return job, dataset, simulator


def _fitting_model(path: Path, job: Job, dataset: Dataset, cold_if_unfit: bool) -> SavedModel | None:
    try:
        model = SavedModel.load(path)
        model.require_fit(dataset, job.train)
    except Refusal as refusal:
        if not cold_if_unfit:
            raise
        message = f"Training starts cold, because the approved policy no longer fits. {refusal}"
        dataset.findings.append(Finding(severity="info", message=message, kind="cold_start"))
        return None
    return model


def announce(inputs: Inputs) -> None:
    audit = inputs.log.audit
    counts = f"{audit.usable_transitions:,} transitions in {audit.episodes:,} episodes"
    if inputs.job.has_logs:
        logger.info("Read %s, with a mean return of %.6g. The first:", counts, audit.mean_return)
        for preview in audit.preview:
            logger.info("  %s", preview)
    else:
        logger.info("There are no logs. The scaling comes from %s in the simulator.", counts)
    for finding in audit.findings:
        logger.info("%s: %s", finding.severity.capitalize(), finding.message)
    if inputs.model:
        logger.info("Warm start from %s.", inputs.model.origin)
