"""Holds the shape and the timetable of one search, fixed at its start from its budget and the size of its log."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from wakeline.compute.clock import Deadline
from wakeline.plant.log_sample import LONGEST_RUN, is_large, is_wide
from wakeline.training.inputs import Inputs
from wakeline.training.population import population_size
from wakeline.training.problem import TrainingProblem
from wakeline.training.sizing import TURNS
from wakeline_core.job.spec import TrainSpec

SECONDS_PER_UPDATE = 1.5e-3  # Of a small CQL learner on one core. It turns a budget into a count of full trainings.
CLONED_SHARES = (1.0, 0.25, 0.5, 0.1)  # Of the transitions, from the best episodes on.
LEAST_REFINING_SECONDS = 3  # In less, a network would only learn the errors of a model that was fitted in haste.
LAST_SHARE = 0.15  # Of the time. A candidate that started in it could not catch up.
# What it takes, as timed on one core, to stop the workers, judge the pick, draw the report and exit.
CLOSING_SECONDS, SECONDS_PER_STATE, SECONDS_PER_STEP, SECONDS_PER_WIDE_STEP = 2.0, 0.1, 0.004, 0.006
SPARE_SHARE, MOST_SPARE_SECONDS = 0.025, 4.0  # For judging a second entry of the shortlist.


@dataclass(frozen=True)
class Timetable:
    """Every moment in it follows from the job's one deadline."""

    started: float  # A reading of time.monotonic().
    search: Deadline
    tunings: Deadline  # Until then, a further tuning may be judged.

    @classmethod
    def of(cls, inputs: Inputs, started: float) -> Self:
        dataset, budget = inputs.log.dataset, 60 * (inputs.job.tune.time_limit_minutes or math.inf)
        steps, end = min(dataset.steps.max(), LONGEST_RUN), Deadline(started + budget)
        closing = CLOSING_SECONDS + SECONDS_PER_STATE * min(inputs.log.transitions.states, 12)
        closing += steps * (SECONDS_PER_WIDE_STEP if is_wide(dataset) else SECONDS_PER_STEP)
        closing += min(SPARE_SHARE * budget, MOST_SPARE_SECONDS)
        # The slow, the medium and the fast tuning get their time only where it is a small part of the whole.
        tunings = (1 + 0.75 * SECONDS_PER_STEP * steps) * bool(dataset.control.laws)
        return cls(started, end.sooner_by(closing + tunings * (tunings < budget / 4)), end.sooner_by(tunings))

    def after(self, spent: float) -> "Timetable":
        """Returns what is left of it where an earlier process has searched for so many seconds."""
        return Timetable(self.started - spent, self.search.sooner_by(spent), self.tunings)

    @property
    def share_spent(self) -> float:
        seconds = self.search.at - self.started
        return 1 - self.search.left / max(seconds, 1e-3) if seconds < math.inf else 0.0

    @property
    def is_closing(self) -> bool:
        return self.share_spent > 1 - LAST_SHARE


@dataclass(frozen=True)
class Plan:
    is_large: bool = False  # Each task is then a share of the time, and ends with its rates at rest.
    population: int = 1  # Candidates of one learner that train as one computation.
    # On a large log, the search opens with a clone of each of these shares, and the learners start from the best.
    cloned_shares: tuple[float, ...] = ()
    cloning_updates: int = 0  # The least that each of those is trained for.
    turn_seconds: float = math.inf  # For a first training. Each later stage has its own multiple.
    searches_laws: bool = False
    refines: bool = False
    opening_turns: float = math.inf  # How many learners have a turn before the first refining, at most.
    refining_pace: float = 1.0  # Times its usual rate. Where there is time for few steps, they must be longer.

    @classmethod
    def of(cls, inputs: Inputs, problem: TrainingProblem, seconds: float, workers: int, device: torch.device) -> Self:
        """`seconds` are those of the search itself, once the models have been fitted."""
        job, core_seconds = inputs.job, max(seconds, 1) * workers
        large = is_large(inputs.log.dataset) and job.train.schedule == "cosine"
        trainings = core_seconds / (SECONDS_PER_UPDATE * (TrainSpec() if large else job.train).length)
        population = population_size(problem.config, device)
        if job.simulator or device.type == "cpu":  # A core trains four candidates in about the time of three.
            population = 1 if job.simulator or large else int(np.clip(trainings / 4, 1, population))
        by_return, is_modelled = job.tune.objective == "estimated_return", problem.rates and not job.simulator
        shares = CLONED_SHARES if large and by_return and job.train.best_share == 1 else ()
        return cls(
            large,
            job.train.population or population,
            shares[: int(np.clip(trainings / 2, 2, len(CLONED_SHARES)))],
            problem.cloning_updates,
            core_seconds / TURNS if large else math.inf,
            searches_laws=job.searches_laws and is_modelled,
            refines=job.tune.refine and by_return and is_modelled and seconds >= LEAST_REFINING_SECONDS,
            opening_turns=max(1, trainings / 2),
            refining_pace=float(np.clip(6 / trainings, 1, 3)),
        )
