"""Holds everything a command reads, checked before it trains or writes."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import torch

from wakeline.compute.device import CPU, freest_gpu
from wakeline.compute.encoder import Encoder
from wakeline.compute.precision import chosen_precision
from wakeline.control.analysed_log import AnalysedLog
from wakeline.control.analysis import analyse_loops
from wakeline.exporting.warm_start import SavedModel
from wakeline.logs import Dataset, read_logs
from wakeline.logs.fingerprints import FINGERPRINTS_KEY, NO_FINGERPRINTS, decoded
from wakeline.logs.splitting import Split
from wakeline.plant.scaled_log import ScaledLog
from wakeline.policies.architecture import Architecture
from wakeline.policies.registry import encoder_for, learner_for, settings_of
from wakeline.training.own_code import require_working_code
from wakeline.training.sizing import sized
from wakeline_core.aws.bundle import code_digest
from wakeline_core.errors import Refusal
from wakeline_core.files import require_writable_folder
from wakeline_core.job import Job
from wakeline_core.job.checks import require_trainable
from wakeline_core.policy import Lineage, Policy
from wakeline_core.result import Candidate, Finding, Provenance
from wakeline_core.user_code import own_module

PathLike = str | os.PathLike[str]
TRANSITIONS_PER_MINUTE = 500_000  # More than a candidate of a search draws in that time.
_PATHS = {
    "logs": {"path", "more_paths"},
    "simulator": {"path", "data"},
    "train": {"code_path"},
}  # Kept out of a result.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    job: Job
    log: ScaledLog
    model: SavedModel | None
    device: torch.device
    provenance: Provenance
    unsized: Job  # Before the keys that it leaves open were sized.
    # In a closing job: each winning trial's policies, which compete as they are; and the version that serves.
    entrants: Sequence[Sequence[tuple[Candidate, bytes]]] = field(default=(), kw_only=True)
    serving: tuple[int, Policy] | None = field(default=None, kw_only=True)

    def as_trained(self, job: Job, split: Split, screened: bool) -> Self:
        """Returns the inputs as they were for a stored run."""
        return replace(self, job=job, log=self.log.as_trained(job.train.discount, split, screened))

    @property
    def encoder(self) -> Encoder:
        return encoder_for(self.job.train, self.log.transitions.states)

    def architecture_of(self, algorithm: str) -> Architecture:
        discrete = self.log.dataset.choices is not None
        return learner_for(algorithm, discrete, self.job.train.code_path).architecture_with(self.encoder, discrete)

    @property
    def lineage(self) -> Lineage | None:
        """Gives the lineage of the policy that these train. One that learns from logs alone has none."""
        return None

    @property
    def identity(self) -> list[object]:
        """Returns what else decides what is learned, for a checkpoint's name."""
        return []


class Described(Protocol):
    @property
    def metadata(self) -> Mapping[str, str]: ...


def read_inputs(
    job: Job,
    out: Path,
    start_from: PathLike | None = None,
    dataset: Dataset | None = None,
    rivals: Sequence[Described] = (),
    cold_if_unfit: bool = False,
    searches: bool = False,
) -> Inputs:
    """The held-out episodes are none that `start_from`, or one of the policies in `rivals`, was trained on."""
    device = ready_device(job, out)
    return inputs_from(job, job, device, dataset, start_from, rivals, cold_if_unfit, searches)


def try_own_code(job: Job) -> None:
    """Refuses faults in a job's own code: all that a first update shows, or with no logs at hand, those of loading."""
    settings_of(job)
    if job.has_logs and not (job.simulator or "://" in job.logs.path):
        inputs_from(job, job, CPU, None, None, (), False, False)
    elif job.train.encoder:
        own_module(job.train.encoder, job.train.code_path, "[train] encoder")


def ready_device(job: Job, out: Path) -> torch.device:
    """Refuses what can be refused before anything is read."""
    require_trainable(job)
    require_writable_folder(out)
    settings_of(job)
    if job.train.device == "cuda" and not torch.cuda.is_available():
        raise Refusal('[train] device is "cuda", but PyTorch finds no GPU. Set it to "auto".')
    return freest_gpu() if job.train.device != "cpu" and torch.cuda.is_available() else CPU


def inputs_from(
    job: Job,
    declared: Job,
    device: torch.device,
    dataset: Dataset | None,
    start_from: PathLike | None,
    rivals: Sequence[Described],
    cold_if_unfit: bool,
    searches: bool,
) -> Inputs:
    """`declared` is the job as its user wrote it, before anything was filled in."""
    dataset = dataset or read_logs(job)
    dataset.require_usable()
    # In a simulator returns are measured, so no loop is analysed and nothing is held out.
    dataset = AnalysedLog.of(dataset) if job.simulator else analyse_loops(dataset)
    model = _fitting_model(Path(start_from), job, dataset, cold_if_unfit) if start_from else None
    unsized, job = job, sized(job, dataset, device, model.shape if model else {}, searches)
    minutes = job.tune.time_limit_minutes if searches else None
    try:
        fingerprints = [decoded(policy.metadata.get(FINGERPRINTS_KEY, "")) for policy in filter(None, [model, *rivals])]
    except ValueError:
        raise Refusal(f"The policy's {FINGERPRINTS_KEY} metadata is damaged. Copy the file again.") from None
    log = ScaledLog.of(
        dataset,
        job.train.discount,
        TRANSITIONS_PER_MINUTE * max(1, minutes or math.inf),
        np.concatenate([NO_FINGERPRINTS, *fingerprints]),
        hold_out=not job.simulator,
        shows_every_state=bool(job.train.encoder),
    )
    if job.own_code:
        require_working_code(job, log.transitions, dataset.choices is not None)
    provenance = Provenance(
        logs=dataset.sources,
        job=declared.model_dump(mode="json", exclude_unset=True, exclude=_PATHS),
        code_sha256=code_digest(),
        started_from_sha256=model.digest if model else None,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU",
    )
    return Inputs(job, log, model, device, provenance, unsized)


def _fitting_model(path: Path, job: Job, dataset: Dataset, cold_if_unfit: bool) -> SavedModel | None:
    try:
        model = SavedModel.load(path)
        open_keys = {key: size for key, size in model.shape.items() if key not in job.train.model_fields_set}
        model.require_fit(dataset, job.with_train(**({} if job.simulator else open_keys)).train)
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
    train, device = inputs.job.train, inputs.device
    if filled := sorted(train.model_fields_set - inputs.unsized.train.model_fields_set):
        logger.info("Sized for this log: %s.", ", ".join(f"{key} = {getattr(train, key)}" for key in filled))
    if (ignored := np.count_nonzero(~inputs.log.relevant)) and not train.encoder:
        logger.info("%d of the %d states are not seen to matter, and are ignored.", ignored, len(inputs.log.relevant))
    precision = chosen_precision(train.precision, train.hidden_units, device)
    logger.info("Computing on %s, in %s.", inputs.provenance.device, precision)
    if inputs.model:
        logger.info("Warm start from %s%s.", "" if inputs.model.tensors else "a clone of ", inputs.model.origin)
