"""Holds the two families of model, and the backtest that chooses between them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from wakeline.compute.clock import NEVER, Deadline
from wakeline.compute.device import CPU
from wakeline.control.analysed_log import AnalysedLog
from wakeline.plant import ensemble_fitting
from wakeline.plant.backtest import LoggedLaws, backtest_with_clones, backtest_with_laws
from wakeline.plant.behaviour import Behaviour
from wakeline.plant.constraints import Constraints
from wakeline.plant.ensemble import Ensemble
from wakeline.plant.ensemble_fitting import FittedNetworks, ensemble_of, fit_members
from wakeline.plant.envelope import OperatingEnvelope
from wakeline.plant.fitting import replay_of
from wakeline.plant.linear import use_one_blas_thread
from wakeline.plant.log_sample import LONGEST_RUN, LogSample, is_large
from wakeline.plant.networks import NETWORKS
from wakeline.plant.predictor import Budget
from wakeline.plant.replay import Replay
from wakeline.plant.rollouts import Simulation
from wakeline.plant.scaled_log import ScaledLog
from wakeline.plant.scenarios import logged_scenarios, restart_rows

# For each family: the members and the steps of its scenarios, in the picking model and in the verdict's. A rollout in
# an ensemble has its own luck, where a replay shares the log's, so it takes more of them.
MEMBERS = {Replay.family: (NETWORKS, 3 * NETWORKS), Ensemble.family: (ensemble_fitting.MEMBERS,) * 2}
SCENARIO_STEPS = {Replay.family: (10_000, 24_000), Ensemble.family: (20_000, 40_000)}
SHORTEST_SCENARIO = 500  # Steps, so that a slow drift has time to show.
GAIN_DOUBT_BEYOND = 0.15  # A span beyond the log, a curve that it never showed may have changed the gain this much.
FITTED_EXCERPTS = 10  # An ensemble learns from this many times the rows that it is rolled out in.
LEAST_CLONING_UPDATES = 300  # However few a job gives the models.

Fit = Replay | FittedNetworks  # The slow part of making a model, which another process can do.


@dataclass
class Modeller:
    """Makes the models of one log. Nothing is seeded by the job, so a log gets one judge."""

    log: ScaledLog
    updates: int  # The most gradient steps for a model's networks.
    laws: LoggedLaws | None
    families: tuple[str, ...]  # In the order in which they are tried.
    device: torch.device = CPU  # On which their networks are fitted.
    _behaviour: Behaviour | None = field(default=None, init=False)

    def picking(self, deadline: Deadline = NEVER, bad_days: float = 0.0) -> Simulation:
        """Returns the model that candidates are ranked in. It knows nothing of the held-out rows."""
        return _first_to_pass(self._picking(family, deadline, bad_days) for family in self._while_there_is(deadline))

    def verdicts_fit(self, family: str, held_out: bool, deadline: Deadline = NEVER) -> Fit:
        """Fits a model to the held-out rows alone, or else to all."""
        use_one_blas_thread()
        budget = Budget(MEMBERS[family][1], self.updates, deadline, self.device)
        if family == Ensemble.family:
            return fit_members(self._long, judged_rows(self._long, held_out), self.log.relevant, budget)
        judged = judged_rows(self.log.log_sample, held_out)
        return replay_of(self.log.log_sample, judged, ~judged, budget)

    def for_the_verdict(self, picking: Simulation | None, fit: Fit | None = None) -> Simulation:
        """Returns a model of the picking model's family, and on the held-out rows. With no picking model, nothing is
        held out.
        """
        if picking:
            return self._for_the_verdict(fit or self.verdicts_fit(picking.replay.family, True), True)
        return _first_to_pass(self._for_the_verdict(self.verdicts_fit(own, False), False) for own in self.families)

    def _while_there_is(self, deadline: Deadline) -> Iterator[str]:
        """A second family is not begun once the time is up."""
        yield from (family for place, family in enumerate(self.families) if not place or not deadline.has_passed)

    def _picking(self, family: str, deadline: Deadline, bad_days: float) -> Simulation:
        use_one_blas_thread()
        log, budget = self.log.log_sample, Budget(MEMBERS[family][0], self.updates, deadline, self.device)
        training = _training_rows(log)
        if family == Ensemble.family:
            behaviour = self._cloned(True)
            fit = fit_members(self._long, _training_rows(self._long), self.log.relevant, budget)
            replay: Replay = ensemble_of(log, training, self.log.relevant, fit, behaviour)
            longest = LONGEST_RUN
        else:
            replay = replay_of(log, training, None, budget)
            longest = int(np.clip(3 * replay.model.dynamics.reach, SHORTEST_SCENARIO, LONGEST_RUN))
        envelope, today = OperatingEnvelope.around(log, training, replay.model.external.numpy()), training & log.today
        among = today if today.sum() >= log.today.sum() / 4 else training
        simulation = _simulation(log, replay, among, envelope, longest, SCENARIO_STEPS[family][0], bad_days)
        return replace(self._backtested(simulation, among, True), restarts=restart_rows(log, training))

    def _for_the_verdict(self, fit: Fit, held_out: bool) -> Simulation:
        log = self.log.log_sample
        judged = judged_rows(log, held_out)
        if isinstance(fit, FittedNetworks):
            fit = ensemble_of(log, judged, self.log.relevant, fit, self._cloned(held_out))
        envelope = OperatingEnvelope.around(log, np.ones(len(log), bool), fit.model.external.numpy())
        among = scenario_rows(log, judged)
        simulation = _simulation(log, fit, among, envelope, LONGEST_RUN, SCENARIO_STEPS[fit.family][1])
        return self._backtested(simulation, among, held_out)

    def _backtested(self, simulation: Simulation, among: np.ndarray, held_out: bool) -> Simulation:
        log = self.log.log_sample
        laws, remembers = self.laws, bool(simulation.replay.model.dynamics.reach)
        if laws and laws.covered.all():
            tested = backtest_with_laws(log, simulation, laws.driver, among)
        else:
            tested = backtest_with_clones(log, simulation, self._cloned(held_out, remembers), among, laws)
        # Where the log may also hold random actions, the fault may be the laws'. A clone has those actions too.
        if laws and not tested.is_trusted and log.dataset.memory is None:
            return backtest_with_clones(log, simulation, self._cloned(held_out, remembers), among)
        return tested

    def _cloned(self, held_out: bool, remembers: bool = False) -> Behaviour:
        """Returns the clone of the logging policies, which is fitted once, and to no held-out row.

        No deadline cuts it short, since a rough clone would fail a good model's backtest.
        """
        if not self._behaviour:
            log, dataset = self._long, self.log.dataset
            rows = _training_rows(log) if held_out else np.ones(len(log), bool)
            rows = rows & log.today if (rows & log.today).any() else rows
            remembers |= dataset.memory is not None or bool(dataset.history)
            updates = max(LEAST_CLONING_UPDATES, self.updates * 2 // 3 if log.is_wide else self.updates // 5)
            self._behaviour = Behaviour.fit(log, rows, self.log.relevant, remembers, updates, self.device)
        return self._behaviour

    @cached_property
    def _long(self) -> LogSample:
        log = self.log
        if len(log.log_sample) == len(log.held_out):
            return log.log_sample
        return replace(LogSample.of(log.dataset, log.held_out, FITTED_EXCERPTS), given_units=log.log_sample.units)


def families_for(dataset: AnalysedLog) -> tuple[str, ...]:
    """The likelier to pass comes first. Only a replay keeps the unlogged loads of a loop with a memory."""
    if dataset.control.is_a_loop and dataset.memory is not None:
        return (Replay.family,)
    order = Replay.family, Ensemble.family
    return order[::-1] if is_large(dataset) else order


def _first_to_pass(simulations: Iterator[Simulation]) -> Simulation:
    """Returns the first that passes its backtest, or else the very first, which is then not trusted."""
    first = next(simulations)
    return first if first.is_trusted else next((other for other in simulations if other.is_trusted), first)


def _training_rows(log: LogSample) -> np.ndarray:
    return ~log.held_out if not log.held_out.all() else log.held_out


def judged_rows(log: LogSample, held_out: bool) -> np.ndarray:
    return log.held_out if held_out and log.held_out.any() else np.ones(len(log), bool)


def scenario_rows(log: LogSample, judged: np.ndarray) -> np.ndarray:
    """Marks the judged rows under today's controller, if there are any, and else all of them."""
    return judged & log.today if (judged & log.today).any() else judged


def _simulation(
    log: LogSample,
    replay: Replay,
    among: np.ndarray,
    envelope: OperatingEnvelope,
    longest: int,
    most_steps: int,
    bad_days: float = 0.0,
) -> Simulation:
    scenarios = logged_scenarios(log, among, longest, most_steps)
    if isinstance(replay, Ensemble):
        envelope = envelope.relaxed()
    elif envelope.beyond:
        # The search keeps twice the room that the verdict asks for.
        doubt = GAIN_DOUBT_BEYOND * (2 if replay.members == NETWORKS else 1)
        doubts = doubt * min(1, envelope.beyond) * np.resize([0, 1, -1, 0.5, -0.5], replay.members)
        replay = replace(replay, gain_factor=torch.from_numpy(np.exp(doubts)).float().view(-1, 1, 1, 1))
    simulation = Simulation(replay, scenarios, restart_rows(log, among), envelope, 0.0, None, bad_days)
    earned = (torch.from_numpy(log.data.reward)[scenarios.rows] * scenarios.own).sum(0)
    logged = simulation.rating(earned).item()
    return replace(simulation, logged_return=logged, constraints=Constraints.of(log.dataset.limits, envelope.price))
