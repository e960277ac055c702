"""What a run needs, in a form that can go to a worker process or a GPU."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeVar

import torch

from wakeline.compute.device import prepare_cpu
from wakeline.compute.scaling import Scaling
from wakeline.compute.transition_table import Batch, TransitionTable
from wakeline.plant.picking import VALIDATION_ROWS, picking_simulation
from wakeline.plant.rollouts import Simulation
from wakeline.plant.scaled_log import ScaledLog
from wakeline.policies.files.warm_start import SavedModel, Start
from wakeline.policies.learners.population import Config, Learner, Metrics, act
from wakeline_core.job import Job

T = TypeVar("T")


@dataclass(frozen=True)
class TrainingProblem(ABC):
    """What to learn from, and a way to rate what is learned."""

    config: Config
    scaling: Scaling
    transitions: TransitionTable
    start: Start | None

    @abstractmethod
    def rater(self, learner: Learner) -> Callable[[], Metrics]:
        """Gives each member's `rating`, a return that it is kept and ranked by, and whatever else is measured."""


@dataclass(frozen=True)
class Problem(TrainingProblem):
    """With no simulator, policies are rated in a model of the plant."""

    validation: Batch  # Only reported: the pick never goes by it.
    simulation: Simulation

    def rater(self, learner: Learner) -> Callable[[], Metrics]:
        rate = self.simulation.rater(functools.partial(act, learner.actor, discrete=self.config.discrete), learner.size)

        def measure() -> Metrics:
            losses = {f"validation_{name}": value for name, value in learner.validate(self.validation).items()}
            return losses | dict(zip(("rating", "model_spread"), rate(), strict=True))

        return measure


def config_of(job: Job, log: ScaledLog) -> Config:
    shared = job.train.model_dump(include=set(Config.__annotations__))
    return Config(log.transitions.states, log.transitions.actions, log.dataset.choices is not None, **shared)


def prepare(job: Job, log: ScaledLog, model: SavedModel | None, deadline: float = math.inf) -> Problem:
    """On one CPU thread, so that the judge is the same whatever the job then trains on."""
    prepare_cpu(threads=1)
    training, validation = log.for_learners(~log.held_out), log.for_learners(log.held_out).some(VALIDATION_ROWS)
    simulation = picking_simulation(log, job.judge.model_updates, deadline)
    start = model.in_units_of(log.scaling, training) if model else None
    return Problem(config_of(job, log), log.scaling, training, start, validation, simulation)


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
