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

from wakeline.learners.population import Weights
from wakeline.logs.dataset import Dataset
from wakeline.run import Outcome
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
    metrics: dict[str, int | float]


def checkpoint_path(folder: Path, job: Job, dataset: Dataset, model: SavedModel | None, device: torch.device) -> Path:
    """Named for all that decides what is learned, so that no job resumes from or overwrites another's."""
    identity = [
        job.model_dump(include=_IDENTITY),
        dataset.transitions.digest(),
        [array.tolist() for array in (dataset.action_min, dataset.action_max, dataset.external)],
        [dataset.external_is_declared, None if dataset.choices is None else dataset.choices.tolist()],
        model and model.digest,
        device.type,  # The two have different random generators.
    ]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return folder / f"checkpoint-{digest[:16]}.npz"


def save(path: Path, outcome: Outcome, metrics: dict[str, float]) -> None:
    assert outcome.weights and outcome.state
    record = _Record(candidate=outcome.candidate, metrics=metrics)
    actor, critics, log_temperature = outcome.weights
    tensors = {f"state.{name}": tensor for name, tensor in outcome.state.items()} | {"log_temperature": log_temperature}
    for name, layers in (("actor", actor), ("critics", critics)):
        tensors |= {f"{name}.{index}": layer for index, layer in enumerate(layers)}
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, record=np.array(record.model_dump_json()), **arrays)
    write_atomically(path, buffer.getvalue())


def load(path: Path) -> tuple[Outcome, dict[str, float]] | None:
    """The candidate as it was and its last metrics, or None if there is no checkpoint to use."""
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        written = json.loads(arrays.pop("record").item())
        if written["format_version"] > FORMAT_VERSION:
            raise Refusal(f"{path} was written by a later Wakeline. Upgrade, or train into another folder.")
        record = _Record.model_validate(written)
        actor, critics, state = (
            {
                name.removeprefix(part): torch.from_numpy(array)
                for name, array in arrays.items()
                if name.startswith(part)
            }
            for part in ("actor.", "critics.", "state.")
        )
        weights = Weights([*actor.values()], [*critics.values()], torch.from_numpy(arrays["log_temperature"]))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        log.warning("The checkpoint %s is damaged, so training starts again.", path)
        return None
    return Outcome(record.candidate, weights, state), record.metrics
