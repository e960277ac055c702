"""What the verdict rests on, gathered once for a log: a plant model of its own, and what the log can show.

For a policy that was trained or picked on this log, the model is fitted to the held-out blocks alone, and the policy is
replayed in those. Any other policy has had no chance to please the log, so all of it is used.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wakeline.judge.identifiability import Identification, identify
from wakeline.judge.statistics import Sampling
from wakeline.plant.envelope import OperatingEnvelope
from wakeline.plant.excerpt import LONGEST_RUN, Excerpt
from wakeline.plant.fitting import replay_of
from wakeline.plant.linear import use_one_blas_thread
from wakeline.plant.networks import NETWORKS
from wakeline.plant.picking import simulation_of
from wakeline.plant.predictor import Budget
from wakeline.plant.replay import Replay
from wakeline.plant.responses import step_responses
from wakeline.plant.rollouts import Simulation
from wakeline.plant.scaled_log import ScaledLog
from wakeline.plant.scenarios import pieces_of

MEMBERS = 3 * NETWORKS
SCENARIO_STEPS = 24_000
UNITS = 16  # A few long runs are cut into about this many, to see how the gain varies.


@dataclass(frozen=True)
class Evidence:
    log: ScaledLog
    simulation: Simulation
    rival: Simulation | None  # The picking model, in the same scenarios.
    judged: np.ndarray  # The rows of the excerpt that the model was fitted to.
    unit: np.ndarray  # [steps, scenarios]: the independent part of the log that each step belongs to.
    sampling: Sampling
    identification: Identification
    responses: np.ndarray  # As `step_responses`.
    kept: dict[str, Any] = field(default_factory=dict)  # What is worked out from these once.

    @property
    def excerpt(self) -> Excerpt:
        return self.log.excerpt


def gather_evidence(
    log: ScaledLog,
    picking: Simulation | None,
    updates: int,
    identification: Identification | None = None,
    replay: Replay | None = None,
) -> Evidence:
    """Without the `picking` simulation, nothing is held out."""
    use_one_blas_thread()
    excerpt = log.excerpt
    judged = _judged_rows(excerpt, bool(picking))
    replay = replay or verdicts_replay(excerpt, bool(picking), updates)
    rows = judged & excerpt.today if (judged & excerpt.today).any() else judged
    envelope = OperatingEnvelope.around(excerpt, np.ones(len(excerpt), bool), replay.model.external.numpy())
    simulation = simulation_of(excerpt, replay, rows, envelope, LONGEST_RUN, SCENARIO_STEPS)
    return Evidence(
        log,
        simulation,
        picking and replace(simulation, replay=picking.replay),
        judged,
        *_units(excerpt, simulation, rows),
        identification or identify(excerpt, picking.replay if picking else replay),
        step_responses(excerpt, replay),
    )


def verdicts_replay(log: Excerpt, held_out: bool, updates: int, deadline: float = math.inf) -> Replay:
    use_one_blas_thread()
    judged = _judged_rows(log, held_out)
    return replay_of(log, judged, ~judged, Budget(MEMBERS, updates, deadline))


def _judged_rows(log: Excerpt, held_out: bool) -> np.ndarray:
    return log.held_out if held_out and log.held_out.any() else np.ones(len(log), bool)


def _units(log: Excerpt, simulation: Simulation, judged: np.ndarray) -> tuple[np.ndarray, Sampling]:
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
