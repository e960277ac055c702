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
from wakeline.scaled_log import ScaledLog
from wakeline.warm_start import SavedModel
from wakeline_core.aws.bundle import code_digest
from wakeline_core.errors import Refusal
from wakeline_core.files import require_writable_folder
from wakeline_core.job import Job
from wakeline_core.result import Provenance

if TYPE_CHECKING:
    from wakeline.online.simulator import Simulator

PathLike = str | os.PathLike[str]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    job: Job  # With the actions that a simulator declares for it.
    log: ScaledLog  # For a job with no logs, a few random episodes, which set the scaling.
    model: SavedModel | None
    device: torch.device
    provenance: Provenance
    simulator: "Simulator | None" = None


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
) -> Inputs:
    """The held-out episodes are none that `start_from`, or one of the policies in `rivals`, was trained on."""
    job.require_trainable()
    require_writable_folder(out)
    if job.train.device == "cuda" and not torch.cuda.is_available():
        raise Refusal('[train] device is "cuda", but PyTorch finds no GPU. Set it to "auto".')
    device = freest_gpu() if job.train.device != "cpu" and torch.cuda.is_available() else torch.device("cpu")
    model = SavedModel.load(Path(start_from)) if start_from else None
    declared, simulator = (
        job.model_dump(mode="json", exclude_unset=True, exclude={"logs": {"path"}, "simulator": {"path"}}),
        None,
    )
    if job.simulator:
        from wakeline.online.matching import matched

        job, dataset, simulator = matched(job, dataset)
    dataset = dataset or read_logs(job)
    dataset.require_usable()
    if model:
        model.require_fit(dataset, job.train)
    try:
        marks = [decoded(policy.metadata.get(MARKS_KEY, "")) for policy in filter(None, [model, *rivals])]
    except ValueError:
        raise Refusal(f"The policy's {MARKS_KEY} metadata is damaged. Copy the file again.") from None
    log = ScaledLog.of(
        dataset, job.train.discount, most_transitions, np.concatenate([NO_MARKS, *marks]), hold_out=not simulator
    )
    provenance = Provenance(
        logs=dataset.sources,
        job=declared,
        code_sha256=code_digest(),
        started_from_sha256=model.digest if model else None,
    )
    return Inputs(job, log, model, device, provenance, simulator)


def announce(inputs: Inputs) -> None:
    audit = inputs.log.audit
    counts = f"{audit.usable_transitions:,} transitions in {audit.episodes:,} episodes"
    if inputs.job.has_logs:
        logger.info("Read %s, with a mean return of %.6g. The first:", counts, audit.mean_return)
        for preview in audit.preview:
            logger.info("  %s", preview)
    else:
        logger.info("There are no logs. The scaling comes from %s of random actions.", counts)
    for finding in audit.findings:
        logger.info("%s: %s", finding.severity.capitalize(), finding.message)
    if inputs.model:
        logger.info("Warm start from %s.", inputs.model.origin)
