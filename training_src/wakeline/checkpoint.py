"""A run's whole state as a NumPy archive: arrays and one JSON record, no pickle."""

import hashlib
import io
import json
import logging
import zipfile
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from wakeline.learners.cql import Weights
from wakeline.logs.dataset import Dataset
from wakeline.run import Outcome, Run
from wakeline.warm_start import SavedModel
from wakeline_core.errors import Refusal
from wakeline_core.files import write_atomically
from wakeline_core.job import Job
from wakeline_core.result import Candidate

FORMAT_VERSION = 1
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
    updates: int
    candidate: Candidate
    metrics: dict[str, int | float]


def checkpoint_path(folder: Path, job: Job, dataset: Dataset, model: SavedModel | None, device: torch.device) -> Path:
    """Named for all that decides what is learned, so that no job resumes from or overwrites another's."""
    identity = [
        job.model_dump(include=_IDENTITY),
        dataset.transitions.digest(),
        [array.tolist() for array in (dataset.action_min, dataset.action_max, dataset.external)],
        model and model.digest,
        device.type,  # The two have different random generators.
    ]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return folder / f"checkpoint-{digest[:16]}.npz"


def save(path: Path, run: Run, metrics: dict[str, float]) -> None:
    (outcome,) = run.outcomes
    assert outcome.weights
    record = _Record(updates=run.updates, candidate=outcome.candidate, metrics=metrics)
    kept = [*outcome.weights.actor, *outcome.weights.critics, outcome.weights.log_temperature]
    tensors = run.learner.state() | {f"kept.{index}": tensor for index, tensor in enumerate(kept)}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, record=np.array(record.model_dump_json()), **arrays)
    write_atomically(path, buffer.getvalue())


def restore(path: Path, run: Run) -> dict[str, float] | None:
    """Continue `run` from its checkpoint and return its last metrics, or None if there is none to use."""
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        written = json.loads(arrays.pop("record").item())
        if written["format_version"] > FORMAT_VERSION:
            raise Refusal(f"{path} was written by a later Wakeline. Upgrade, or train into another folder.")
        record = _Record.model_validate(written)
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        depth = len(run.learner.actor)
        kept = [tensors[f"kept.{index}"] for index in range(2 * depth + 1)]
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        log.warning("The checkpoint %s is damaged, so training starts again.", path)
        return None
    run.learner.restore(tensors)
    run.updates = record.updates
    run.outcomes = [Outcome(record.candidate, Weights(kept[:depth], kept[depth:-1], kept[-1]))]
    return record.metrics
