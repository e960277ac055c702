"""Everything a run reads, checked before it trains or writes."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import torch

from wakeline.logs import Dataset, read_logs
from wakeline.problem import choose_device
from wakeline.warm_start import SavedModel
from wakeline_core.files import require_writable_folder
from wakeline_core.job import Job

PathLike = str | os.PathLike[str]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    model: SavedModel | None
    device: torch.device


def read_inputs(job: Job, out: Path, start_from: PathLike | None, dataset: Dataset | None = None) -> Inputs:
    job.require_trainable()
    require_writable_folder(out)
    device = choose_device(job)
    model = SavedModel.load(Path(start_from)) if start_from else None
    dataset = dataset or read_logs(job)
    dataset.require_usable()
    if model:
        model.require_fit(dataset, job.train)
    log.info(
        "Read %s transitions in %s episodes, with a mean return of %.6g.",
        f"{len(dataset.transitions):,}",
        f"{len(dataset.returns):,}",
        dataset.returns.mean(),
    )
    for finding in dataset.findings:
        log.info("%s: %s", finding.severity.capitalize(), finding.message)
    if model:
        log.info("Warm start from %s.", model.origin)
    return Inputs(dataset, model, device)
