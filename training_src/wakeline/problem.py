"""A dataset made ready to learn from: split, scaled, and with its judge."""

import math
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from wakeline.judge.plant import fit_plant
from wakeline.judge.rollouts import Judge
from wakeline.judge.scenarios import logged_scenarios
from wakeline.learners.cql import CQLConfig, Weights
from wakeline.learners.device import prepare_cpu
from wakeline.learners.replay import Batch, Replay
from wakeline.learners.scaling import Scaling
from wakeline.logs.dataset import Dataset
from wakeline.warm_start import SavedModel
from wakeline_core.errors import Refusal
from wakeline_core.job import Job

MOST_VALIDATION_ROWS = 2048

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    config: CQLConfig
    scaling: Scaling
    replay: Replay
    validation: Batch
    judge: Judge
    start: Weights | None


def choose_device(job: Job) -> torch.device:
    if job.train.device == "cuda" and not torch.cuda.is_available():
        raise Refusal('[train] device is "cuda", but PyTorch finds no GPU. Set it to "auto".')
    return torch.device("cuda" if job.train.device != "cpu" and torch.cuda.is_available() else "cpu")


def prepare(job: Job, dataset: Dataset, model: SavedModel | None, deadline: float = math.inf) -> Problem:
    """On one CPU thread, so that the judge is the same whatever the job then trains on."""
    prepare_cpu(threads=1)
    shared = job.train.model_dump(include=set(CQLConfig.__annotations__))
    config = CQLConfig(len(dataset.state_names), len(dataset.action_names), **shared)

    data, held_out = dataset.transitions, dataset.transitions.held_out()
    kept = ~held_out
    limits = dataset.action_min, dataset.action_max
    scaling = Scaling.fit(data.state[kept], data.reward[kept], data.terminal[kept], *limits, config.discount)
    state = scaling.states(data.state).astype(np.float32)
    next_state = np.where(data.terminal[:, None], state, scaling.states(data.next_state).astype(np.float32))
    action = scaling.actions(data.action)

    def replay(rows: np.ndarray, reward: np.ndarray) -> Replay:
        return Replay.from_arrays(state[rows], action[rows], reward[rows], next_state[rows], data.terminal[rows])

    external = torch.from_numpy(dataset.external)
    plant = fit_plant(replay(kept, data.reward), external, job.judge.model_updates, deadline)
    reward = scaling.rewards(data.reward, data.terminal)
    validation = Batch(*(x.clone() for x in replay(held_out, reward).spread_evenly(MOST_VALIDATION_ROWS)))
    judge = Judge(plant, logged_scenarios(dataset, scaling), plant.residuals(validation), external)
    training = replay(kept, reward)
    start = model.in_units_of(scaling, training) if model else None
    return Problem(config, scaling, training, validation, judge, start)


def on_device(value: T, device: torch.device) -> T:
    """A copy of a Problem, or of any part of one, with every tensor on `device`."""
    moved: Any = value
    if isinstance(value, torch.Tensor):
        moved = value.to(device)
    elif isinstance(value, list):
        moved = [on_device(item, device) for item in value]
    elif isinstance(value, tuple):
        moved = type(value)(*(on_device(item, device) for item in value))
    elif is_dataclass(value):
        moved = type(moved)(*(on_device(getattr(value, field.name), device) for field in fields(value)))
    return moved
