"""A run's whole state as a NumPy archive: arrays and one JSON record, no pickle."""

import hashlib
import io
import json
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from wakeline.policies.learners.population import Weights
from wakeline.training.inputs import Inputs
from wakeline.training.run import CandidateState
from wakeline_core.errors import Refusal
from wakeline_core.files import write_atomically
from wakeline_core.result import Candidate

FORMAT_VERSION = 3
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

log = logging.getLogger(__name__)


class _Record(BaseModel):
    format_version: int = FORMAT_VERSION
    candidate: Candidate
    neighbours: list[Candidate] = []  # Version 1 had none.
    metrics: dict[str, int | float]
    random_split: bool = True  # Before version 3, episodes were held out at random.


def checkpoint_path(folder: Path, inputs: Inputs, population: Sequence[CandidateState]) -> Path:
    """Named for all that decides what is learned, so that no job resumes from or overwrites another's."""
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
        *inputs.identity,
    ]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return folder / f"checkpoint-{digest[:16]}.npz"


def _prefix(candidate: Candidate) -> str:
    return f"neighbour{candidate.id}." if candidate.id else ""


def save(path: Path, outcomes: Sequence[CandidateState], metrics: dict[str, float], random_split: bool) -> None:
    first, *neighbours = (outcome.candidate for outcome in outcomes)
    record = _Record(candidate=first, neighbours=neighbours, metrics=metrics, random_split=random_split)
    write_archive(path, record, {name: array for outcome in outcomes for name, array in arrays_of(outcome).items()})


def arrays_of(outcome: CandidateState) -> dict[str, np.ndarray]:
    if not outcome.weights:  # It has diverged, or is no learner.
        return {}
    actor, critics, log_temperature = outcome.weights
    tensors = {f"state.{name}": tensor for name, tensor in (outcome.state or {}).items()}
    tensors["log_temperature"] = log_temperature
    for name, layers in (("actor", actor), ("critics", critics)):
        tensors |= {f"{name}.{index}": layer for index, layer in enumerate(layers)}
    return {_prefix(outcome.candidate) + name: tensor.numpy() for name, tensor in tensors.items()}


def write_archive(path: Path, record: BaseModel, arrays: dict[str, np.ndarray]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, record=np.array(record.model_dump_json()), **arrays)
    write_atomically(path, buffer.getvalue())


def load(path: Path) -> tuple[list[CandidateState], dict[str, float], bool] | None:
    """The population as it was, the last metrics and whether its split was random; None if there is none to use."""
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        written = json.loads(arrays.pop("record").item())
        if written["format_version"] > FORMAT_VERSION:
            raise Refusal(f"{path} was written by a later Wakeline. Upgrade, or train into another folder.")
        record = _Record.model_validate(written)
        return (
            [outcome_from(candidate, arrays) for candidate in (record.candidate, *record.neighbours)],
            record.metrics,
            record.random_split,
        )
    except DAMAGE:
        log.warning("The checkpoint %s is damaged, so training starts again.", path)
        return None


def outcome_from(candidate: Candidate, arrays: dict[str, np.ndarray]) -> CandidateState:
    prefix = _prefix(candidate)
    if candidate.status == "diverged":
        return CandidateState(candidate)
    actor, critics, state = (
        {name.removeprefix(part): torch.from_numpy(array) for name, array in arrays.items() if name.startswith(part)}
        for part in (f"{prefix}actor.", f"{prefix}critics.", f"{prefix}state.")
    )
    log_temperature = torch.from_numpy(arrays[f"{prefix}log_temperature"])
    return CandidateState(candidate, Weights([*actor.values()], [*critics.values()], log_temperature), state)
