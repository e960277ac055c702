"""Holds what the verdict rests on, gathered once for a log: a plant model of its own, and what the log can show.

For a policy that was trained or picked on this log, the model is fitted to the held-out blocks alone, and the policy is
replayed in those. Any other policy has had no chance to please the log, so all of it is used.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from wakeline.compute.device import CPU
from wakeline.judge.identifiability import Identification, identify
from wakeline.judge.leverage import Leverage
from wakeline.judge.margins import plants_of
from wakeline.judge.statistics import Sampling
from wakeline.plant.backtest import LoggedLaws
from wakeline.plant.ensemble import Ensemble
from wakeline.plant.families import Fit, Modeller, families_for, judged_rows, scenario_rows
from wakeline.plant.log_sample import LONGEST_RUN, LogSample
from wakeline.plant.responses import step_responses
from wakeline.plant.rollouts import Simulation
from wakeline.plant.scaled_log import ScaledLog
from wakeline.plant.scenarios import pieces_of
from wakeline.policies.law_driver import LawDriver
from wakeline.policies.laws.logged import copied_laws, is_faithful
from wakeline_core.result import Backtest

UNITS = 16  # A few long runs are cut into about this many, to see how the gain varies.


@dataclass(frozen=True)
class Evidence:
    log: ScaledLog
    simulation: Simulation
    rival: Simulation | None  # The picking model, in the same scenarios.
    judged: np.ndarray  # The rows of the log sample that the model was fitted to.
    unit: np.ndarray  # [steps, scenarios]: the independent part of the log that each step belongs to.
    sampling: Sampling
    identification: Identification
    kept: dict[str, Any] = field(default_factory=dict)  # What is worked out from these once.

    @property
    def log_sample(self) -> LogSample:
        return self.log.log_sample

    @property
    def backtest(self) -> Backtest:
        """Returns the backtest of the verdict's model, unless only the picking model failed its own."""
        failed = self.rival and self.simulation.is_trusted and not self.rival.is_trusted
        backtest = (self.rival if self.rival and failed else self.simulation).backtest
        assert backtest
        return backtest

    @cached_property
    def responses(self) -> np.ndarray:
        """Returns the step responses of the verdict's model, as `step_responses` gives them."""
        return step_responses(self.log_sample, self.simulation.replay)

    @cached_property
    def plants(self) -> dict[int, np.ndarray]:
        """Returns each loop's frequency response in the verdict's model, by its action."""
        return plants_of(self.log_sample, self.simulation.replay, self.responses)

    @cached_property
    def leverage(self) -> Leverage | None:
        """Returns None for a replay with an exact reward, where the ranges and the members' spread have
        proved enough.
        """
        replay = self.simulation.replay
        if replay.family == Ensemble.family or (replay.model.outcomes and replay.model.outcomes.networks):
            return Leverage.of(self.log_sample, self.log.relevant)
        return None


def modeller_for(log: ScaledLog, updates: int, device: torch.device = CPU) -> Modeller:
    log_sample = log.log_sample
    laws = copied_laws(replace(log_sample, dataset=replace(log_sample.dataset, memory="auto")))
    covered = torch.tensor([is_faithful(log_sample, [law]) for law in laws])
    logged = LoggedLaws(LawDriver.of(log.dataset, laws), covered) if laws else None
    return Modeller(log, updates, logged, families_for(log.dataset), device)


def gather_evidence(
    modeller: Modeller, picking: Simulation | None, identification: Identification | None = None, fit: Fit | None = None
) -> Evidence:
    """Without the `picking` simulation, nothing is held out. The last two save work that is already done."""
    log_sample, simulation = modeller.log.log_sample, modeller.for_the_verdict(picking, fit)
    judged = judged_rows(log_sample, bool(picking))
    return Evidence(
        modeller.log,
        simulation,
        picking and replace(simulation, replay=picking.replay, backtest=picking.backtest, stand_ins=picking.stand_ins),
        judged,
        *_units(log_sample, simulation, scenario_rows(log_sample, judged)),
        identification or identify(log_sample, (picking or simulation).replay),
    )


def _units(log: LogSample, simulation: Simulation, judged: np.ndarray) -> tuple[np.ndarray, Sampling]:
    rows, own = simulation.scenarios.rows.numpy(), simulation.scenarios.own.numpy() > 0
    whole = log.can_end or rows.shape[1] >= UNITS
    longest = LONGEST_RUN if whole else max(20, math.ceil(own.sum() / UNITS))
    steps = np.arange(len(rows))[:, None].clip(max=own.sum(axis=0) - 1)
    pieces = np.ceil(own.sum(axis=0) / longest).astype(int)
    unit = np.cumsum(pieces) - pieces + steps * pieces // own.sum(axis=0)
    replayed = np.array([np.bincount(unit[own], weights) for weights in (None, log.data.reward[rows[own]])])

    among = log.today if (judged & log.today).any() else judged
    piece = pieces_of(log, among, longest)[among]
    every = np.array([np.bincount(piece, weights) for weights in (None, log.data.reward[among])])
    return unit, Sampling.of(replayed.T, every.T, log.steps_per_episode)
