"""Holds a run's whole state as a NumPy archive: arrays and one JSON record, no pickle."""

import hashlib
import io
import json
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel

from wakeline.exporting.candidate import Network
from wakeline.logs.splitting import Split
from wakeline.plant.scaled_log import ScaledLog
from wakeline.policies.architecture import Weights
from wakeline.training.candidates import CandidateState
from wakeline.training.inputs import Inputs
from wakeline_core.errors import Refusal
from wakeline_core.files import write_atomically
from wakeline_core.result import Candidate
from wakeline_core.user_code import source_digest

FORMAT_VERSION = 4
DAMAGE = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)
# Spelled out, so that a key added to the job spec does not orphan stored checkpoints.
_IDENTITY = {
    "train": {
        "algorithm",
        "updates_per_iteration",
        "batch_size",
        "number_of_layers",
        "hidden_units",
        "sampled_actions",
        "actor_learning_rate",
        "critic_learning_rate",
        "conservative_weight",
        "lagrange_gap",
        "expectile",
        "dueling",
        "discount",
        "target_update_rate",
        "seed",
    },
    "tune": {"objective"},
    "judge": {"model_updates"},
}

logger = logging.getLogger(__name__)


class _Record(BaseModel):
    format_version: int = FORMAT_VERSION
    candidate: Candidate
    neighbours: list[Candidate]
    metrics: dict[str, int | float]
    split: Split
    screened: bool


class Saved(NamedTuple):
    population: list[CandidateState]
    metrics: dict[str, float]
    split: Split  # These two are as `ScaledLog` had them.
    screened: bool


def _migrated(record: dict[str, Any]) -> dict[str, Any]:
    """Returns a record of any earlier version as today's. The arrays have never changed."""
    if record["format_version"] < 2:
        record["neighbours"] = []
    if record["format_version"] < 3:
        record["random_split"] = True
    if record["format_version"] < 4:
        record |= {"split": "random" if record.pop("random_split") else "blocks", "screened": False}
    return record


def checkpoint_path(folder: Path, inputs: Inputs, population: Sequence[CandidateState]) -> Path:
    """Returns a path that is named for all that decides what is learned, so that no job resumes from or overwrites
    another's.
    """
    job, dataset, model, device = inputs.job, inputs.log.dataset, inputs.model, inputs.device
    identity = [
        job.model_dump(include=_IDENTITY),
        job.has_logs and dataset.transitions.digest(),
        [array.tolist() for array in (dataset.action_min, dataset.action_max, dataset.external)],
        [dataset.external_is_declared, None if dataset.choices is None else dataset.choices.tolist()],
        model and model.digest,
        device.type,  # The two have different random generators.
        # These count only where they are used, so that checkpoints stored without them keep their names.
        *(outcome.candidate.settings for outcome in population[1:]),
        *([dataset.memory] if job.has_memory else []),
        *([job.train.precision] if job.train.precision == "bfloat16" else []),
        *job.train.model_dump(include={"double_q", "target_every"}, exclude_defaults=True).items(),
        *([dataset.mixed_choices.tolist()] if dataset.mixed_choices is not None else []),
        *([limit.text, limit.spec.model_dump()] for limit in dataset.limits),
        *([job.tune.bad_days, sorted(dataset.min_hold.items())] if job.tune.bad_days or dataset.min_hold else []),
        *job.train.model_dump(
            include={"best_share", "start_from_clone", "critic_penalty"}, exclude_defaults=True
        ).items(),
        *inputs.unsized.train.model_dump(include={"schedule"}, exclude_defaults=True).items(),
        *sorted(dataset.masks.items()),
        *([name, source_digest(name, job.train.code_path)] for name in job.own_code),
        *sorted(job.train.settings.items()),
        *inputs.identity,
    ]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return folder / f"checkpoint-{digest[:16]}.npz"


def _prefix(candidate: Candidate) -> str:
    return f"neighbour{candidate.id}." if candidate.id else ""


def save(path: Path, outcomes: Sequence[CandidateState], metrics: dict[str, float], log: ScaledLog) -> None:
    first, *neighbours = (outcome.candidate for outcome in outcomes)
    record = _Record(
        candidate=first, neighbours=neighbours, metrics=metrics, split=log.split or "blocks", screened=log.screened
    )
    write_archive(path, record, {name: array for outcome in outcomes for name, array in arrays_of(outcome).items()})


def arrays_of(outcome: CandidateState) -> dict[str, np.ndarray]:
    if not outcome.weights:  # It has diverged, or is no learner.
        return {}
    actor, critics, log_temperature, _ = outcome.weights
    tensors = {f"state.{name}": tensor for name, tensor in (outcome.state or {}).items()}
    tensors["log_temperature"] = log_temperature
    for name, layers in (("actor", actor), ("critics", critics)):
        tensors |= {f"{name}.{index}": layer for index, layer in enumerate(layers)}
    return {_prefix(outcome.candidate) + name: tensor.numpy() for name, tensor in tensors.items()}


def write_archive(path: Path, record: BaseModel, arrays: dict[str, np.ndarray]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, record=np.array(record.model_dump_json()), **arrays)
    write_atomically(path, buffer.getvalue())


def load(path: Path, inputs: Inputs) -> Saved | None:
    """Returns the checkpoint, or None if there is none to use."""
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        written = json.loads(arrays.pop("record").item())
        if written["format_version"] > FORMAT_VERSION:
            raise Refusal(f"{path} was written by a later Wakeline. Upgrade, or train into another folder.")
        record = _Record.model_validate(_migrated(written))
        return Saved(
            [outcome_from(candidate, arrays, inputs) for candidate in (record.candidate, *record.neighbours)],
            record.metrics,
            record.split,
            record.screened,
        )
    except DAMAGE:
        logger.warning("The checkpoint %s is damaged, so training starts again.", path)
        return None


def outcome_from(candidate: Candidate, arrays: dict[str, np.ndarray], inputs: Inputs) -> CandidateState:
    prefix = _prefix(candidate)
    if candidate.status == "diverged":
        return CandidateState(candidate)
    actor, critics, state = (
        {name.removeprefix(part): torch.from_numpy(array) for name, array in arrays.items() if name.startswith(part)}
        for part in (f"{prefix}actor.", f"{prefix}critics.", f"{prefix}state.")
    )
    log_temperature = torch.from_numpy(arrays[f"{prefix}log_temperature"])
    weights = Weights(
        [*actor.values()], [*critics.values()], log_temperature, inputs.architecture_of(candidate.algorithm)
    )
    return CandidateState(candidate, Network(weights), state)
