"""What a run needs, in a form that can go to a worker process or a GPU."""

import math
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeVar

import torch

from wakeline.judge.picking import VALIDATION_ROWS, picking_simulation
from wakeline.judge.rollouts import Simulation
from wakeline.learners.device import prepare_cpu
from wakeline.learners.population import Config
from wakeline.learners.replay import Batch, Replay
from wakeline.learners.scaling import Scaling
from wakeline.scaled_log import ScaledLog
from wakeline.warm_start import SavedModel, Start
from wakeline_core.job import Job

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    config: Config
    scaling: Scaling
    replay: Replay
    validation: Batch  # Only reported: the pick never goes by it.
    simulation: Simulation
    start: Start | None


def config_of(job: Job, log: ScaledLog) -> Config:
    shared = job.train.model_dump(include=set(Config.__annotations__))
    return Config(log.replay.states, log.replay.actions, job.discrete, **shared)


def prepare(job: Job, log: ScaledLog, model: SavedModel | None, deadline: float = math.inf) -> Problem:
    """On one CPU thread, so that the judge is the same whatever the job then trains on."""
    prepare_cpu(threads=1)
    training, validation = log.for_learners(~log.held_out), log.for_learners(log.held_out).some(VALIDATION_ROWS)
    simulation = picking_simulation(log, job.judge.model_updates, deadline)
    start = model.in_units_of(log.scaling, training) if model else None
    return Problem(config_of(job, log), log.scaling, training, validation, simulation, start)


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
