"""Holds what a run needs, in a form that can go to a worker process or a GPU."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.clock import NEVER, Deadline
from wakeline.compute.device import CPU, on_device, prepare_cpu
from wakeline.compute.networks import Layers
from wakeline.compute.processes import in_the_background
from wakeline.compute.scaling import Scaling, spread
from wakeline.compute.transition_table import Batch, TransitionTable
from wakeline.control.laws import Law
from wakeline.exporting.candidate import Laws
from wakeline.exporting.warm_start import Start
from wakeline.judge.identifiability import Identification, identify
from wakeline.judge.margins import plants_of
from wakeline.plant.families import Fit, Modeller
from wakeline.plant.log_sample import positions_in_runs, with_starts
from wakeline.plant.replay import Driver
from wakeline.plant.responses import step_responses
from wakeline.plant.rollouts import Simulation
from wakeline.plant.scaled_log import ScaledLog
from wakeline.plant.step_figures import answer_time
from wakeline.policies.actor import Actor
from wakeline.policies.clones import cloning_updates
from wakeline.policies.controller import Controller, Trim
from wakeline.policies.interface import PolicyInterface
from wakeline.policies.laws.logged import copied_laws, law_of
from wakeline.policies.learner import Config, Learner, Metrics
from wakeline.policies.learners.bc import Cloning
from wakeline.policies.registry import settings_of
from wakeline.training.candidates import CandidateState
from wakeline.training.inputs import Inputs
from wakeline_core.result import Candidate

VALIDATION_ROWS = 2048  # They are only reported, so a sample will do.
SECONDS_PER_ROLLOUT_STEP = 5e-4  # As timed on one core.
WORTHWHILE_SHARE = 0.01  # Of the gain so far.


@dataclass(frozen=True)
class TrainingProblem:
    """Holds what to learn from. A subclass also has a way to rate what is learned."""

    config: Config
    scaling: Scaling
    transitions: TransitionTable
    rank: Tensor  # For each of those, the share that lie in better episodes.
    validation: Batch | None  # Only reported: the pick never goes by it.
    start: Start | None  # `with_its_start` fills it in, since a law is cloned in the plant model.

    @property
    def rates(self) -> bool:
        return False

    @property
    def rating_seconds(self) -> float:
        """Gives the seconds for one member: a guess, until a rating has been timed."""
        return 0.0

    @property
    def cloning_updates(self) -> int:
        return cloning_updates(self.config, self.transitions)

    def best_episodes(self, share: float) -> TransitionTable:
        """Returns that share of the transitions, or a little more, in whole episodes."""
        return self.transitions if share >= 1 else self.transitions.take(self.rank < share)

    def rater(self, learner: Learner) -> Callable[[], Metrics]:
        """Gives what is measured of each member. A `rating` among that is a return that it is kept and ranked by."""
        batch = self.validation
        return lambda: {f"validation_{name}": value for name, value in learner.validate(batch).items()} if batch else {}

    def worthwhile(self, rating: float) -> float:
        """Returns the least improvement on this rating that is worth more work."""
        return WORTHWHILE_SHARE * abs(rating)


@dataclass(frozen=True)
class LawSearchSpace:
    """Holds the logged laws, and what their search needs of the log."""

    laws: Sequence[Law]
    loads: Sequence[int]  # States that the actions do not move, and that are no set points.
    numbers: list[int]  # States that are no categories.
    errors: np.ndarray  # For each action, the deviation of its loop's error.
    free: np.ndarray  # For each action, whether the log shows its effect.
    set_points: np.ndarray  # [3, actions]: the lowest, the mean and the highest of each loop's.
    tracks: np.ndarray  # For each action, whether the reward is for following the logged set point.
    plants: dict[int, np.ndarray]  # For each loop's action, the picking model's frequency response, if it has a memory.


@dataclass(frozen=True)
class Problem(TrainingProblem):
    """With no simulator, policies are rated in a model of the plant."""

    simulation: Simulation
    interface: PolicyInterface
    identification: Identification
    law_space: LawSearchSpace | None
    resolution: float  # As the log sample's.
    slowness: float  # 1 for a plant that answers within ten steps, and more for a slower one.

    @property
    def rates(self) -> bool:
        return self.simulation.is_trusted

    @property
    def rating_seconds(self) -> float:
        return len(self.simulation.scenarios.rows) * SECONDS_PER_ROLLOUT_STEP * self.rates

    def controller(self, actor: Layers) -> Controller:
        architecture = Cloning.architecture_with(self.config.encoder, self.config.discrete)  # Actors are all alike.
        return Controller.around(Actor.of(architecture, actor, self.scaling), self.interface)

    def rater(self, learner: Learner) -> Callable[[], Metrics]:
        losses = super().rater(learner)
        if not self.rates:
            return losses
        rate = self.simulation.rater(self.controller(learner.actor), learner.size)
        return lambda: losses() | dict(zip(("rating", "model_spread"), rate(), strict=True))

    def rated(self, state: CandidateState, driver: Driver) -> CandidateState:
        """Returns the candidate with the rating of its `driver`, if the model may give one."""
        if not self.rates:
            return state
        rating, spread = (value.item() for value in self.simulation.rater(driver, 1)())
        candidate = state.candidate
        if not math.isfinite(rating):
            return CandidateState(candidate.model_copy(update={"status": "diverged"}))
        candidate.estimated_return, candidate.model_spread, candidate.kept_at_update = rating, spread, candidate.updates
        candidate.curve.append((candidate.updates, rating))
        return state

    def with_laws(self, candidate: Candidate, laws: Sequence[Law], trim: Trim | None = None) -> CandidateState:
        controller = Controller(self.interface, law_of([laws], self.interface), trim)
        state = CandidateState(candidate, Laws(laws, on_device(controller, CPU)))
        return self.rated(state, on_device(controller, self.simulation.replay.table.device))

    def horizon(self, usual: int) -> int:
        return min(round(usual * self.slowness), len(self.simulation.scenarios.rows))

    def worthwhile(self, rating: float) -> float:
        return max(self.resolution / 4, WORTHWHILE_SHARE * abs(rating - self.simulation.logged_return))


def config_of(inputs: Inputs) -> Config:
    log, scaling = inputs.log, inputs.log.scaling
    shared = inputs.job.train.model_dump(include=set(Config.__annotations__) - {"encoder", "settings"})
    return Config(
        log.transitions.states,
        log.transitions.actions,
        log.dataset.choices is not None,
        encoder=inputs.encoder,
        settings=settings_of(inputs.job),
        mixed=scaling.mixed_count,
        reward_scale=scaling.reward_scale,
        value_shift=float(scaling.value_shift),
        mask=None if scaling.mask is None else torch.from_numpy(scaling.mask).float(),
        **shared,
    )


def training_problem(inputs: Inputs) -> TrainingProblem:
    train, log = inputs.job.train, inputs.log
    rows = np.flatnonzero(~log.held_out)
    if train.schedule != "inverse":  # Small logs, and online buffers, take their rows as they are.
        position = positions_in_runs(np.diff(log.dataset.transitions.episode, prepend=-1) == 0)
        rows = with_starts(rows, position, int(np.median(log.dataset.steps[log.dataset.transitions.episode])))
    return TrainingProblem(
        config_of(inputs),
        log.scaling,
        log.for_learners(rows),
        torch.from_numpy(log.rank[rows]).float(),
        log.for_learners(log.held_out).some(VALIDATION_ROWS) if log.held_out.any() else None,
        None,
    )


def modelled(problem: TrainingProblem, modeller: Modeller, deadline: Deadline = NEVER, bad_days: float = 0) -> Problem:
    """Fits the picking model, with one CPU thread, so that the judge is the same however many cores there are."""
    prepare_cpu(threads=1)
    log, simulation = modeller.log, modeller.picking(deadline, bad_days)
    log_sample, replay, slowness, plants = log.log_sample, simulation.replay, 1.0, {}
    if replay.model.dynamics.reach:
        responses = step_responses(log_sample, replay)
        slowness = float(np.clip(answer_time(responses.mean(axis=1) / log_sample.units[1][: replay.states]) / 10, 1, 4))
        plants = plants_of(log_sample, replay, responses) if log.dataset.memory is not None else {}
    identification = identify(log_sample, replay)
    return Problem(
        **vars(problem),
        simulation=simulation,
        interface=PolicyInterface.of(log.dataset),
        identification=identification,
        law_space=_law_space(log, replay.model.external.numpy(), identification, plants),
        resolution=log_sample.resolution,
        slowness=slowness,
    )


def verdicts_model(
    modeller: Modeller, family: str, deadline: Deadline = NEVER
) -> AbstractContextManager[Callable[[], Fit]]:
    """Gives a function that waits for the verdict's model, which another process fits meanwhile.

    A card fits it at once. That is quick, and a second user would spoil the capture of a graph.
    """
    fit = partial(modeller.verdicts_fit, family, True, deadline)
    if modeller.device == CPU:
        return in_the_background(fit)
    fitted = fit()
    return nullcontext(lambda: fitted)


def of_the_same_family(
    modeller: Modeller, problem: Problem, begun: Callable[[], Fit], deadline: Deadline = NEVER
) -> AbstractContextManager[Callable[[], Fit]]:
    """Returns the verdict's model that was `begun`, unless the backtest has since chosen the other family."""
    family = problem.simulation.replay.family
    return nullcontext(begun) if family == modeller.families[0] else verdicts_model(modeller, family, deadline)


def _law_space(
    log: ScaledLog, external: np.ndarray, identification: Identification, plants: dict[int, np.ndarray]
) -> LawSearchSpace | None:
    log_sample = log.log_sample
    if not (laws := copied_laws(log_sample)):
        return None
    varies = np.ptp(log_sample.state, axis=0) > 0
    numbers = [state for state in range(len(varies)) if state not in log.dataset.categories]
    loads = [n for n in numbers if external[n] and varies[n] and n not in log.dataset.control.set_points]
    errors = spread(np.column_stack([law.error(log_sample.state[log_sample.today]) for law in laws]))
    wanted = np.column_stack([law.error(log_sample.state) + log_sample.state[:, law.measurement] for law in laws])
    set_points = np.array([wanted.min(axis=0), wanted.mean(axis=0), wanted.max(axis=0)])
    tracks = np.array([(law.measurement, law.set_point) in log.dataset.control.compared for law in laws])
    return LawSearchSpace(laws, loads, numbers, errors, identification.known, set_points, tracks, plants)
