"""Simulations fitted to part of a log. The one that candidates are ranked in knows nothing of the held-out part."""

import math
from dataclasses import replace

import numpy as np
import torch

from wakeline.plant.constraints import Constraints
from wakeline.plant.envelope import OperatingEnvelope
from wakeline.plant.excerpt import LONGEST_RUN, Excerpt
from wakeline.plant.fitting import replay_of
from wakeline.plant.networks import NETWORKS
from wakeline.plant.predictor import Budget
from wakeline.plant.replay import Replay
from wakeline.plant.rollouts import Simulation
from wakeline.plant.scenarios import logged_scenarios, stock_of

SCENARIO_STEPS = 10_000
SHORTEST_SCENARIO = 500
GAIN_DOUBT_BEYOND = 0.15  # A span beyond the log, a curve that it never showed may have changed the gain this much.


def picking_simulation(log: Excerpt, updates: int, deadline: float = math.inf, bad_days: float = 0.0) -> Simulation:
    training = ~log.held_out if not log.held_out.all() else log.held_out
    replay = replay_of(log, training, None, Budget(NETWORKS, updates, deadline))
    longest = int(np.clip(3 * replay.model.dynamics.reach, SHORTEST_SCENARIO, LONGEST_RUN))
    envelope = OperatingEnvelope.around(log, training, replay.model.external.numpy())
    today = training & log.today
    simulation = simulation_of(
        log,
        replay,
        today if today.sum() >= log.today.sum() / 4 else training,
        envelope,
        longest,
        SCENARIO_STEPS,
        bad_days,
    )
    return replace(simulation, stock=stock_of(log, training))


def simulation_of(
    log: Excerpt,
    replay: Replay,
    among: np.ndarray,
    envelope: OperatingEnvelope,
    longest: int,
    most_steps: int,
    bad_days: float = 0.0,
) -> Simulation:
    scenarios = logged_scenarios(log, among, longest, most_steps)
    if envelope.beyond:
        # The search keeps twice the room that the verdict asks for.
        doubt = GAIN_DOUBT_BEYOND * (2 if replay.members == NETWORKS else 1)
        doubts = doubt * min(1, envelope.beyond) * np.resize([0, 1, -1, 0.5, -0.5], replay.members)
        replay = replace(replay, strain=torch.from_numpy(np.exp(doubts)).float().view(-1, 1, 1, 1))
    simulation = Simulation(replay, scenarios, stock_of(log, among), envelope, 0.0, None, bad_days)
    earned = (torch.from_numpy(log.data.reward)[scenarios.rows] * scenarios.own).sum(0)
    logged = simulation.rating(earned).item()
    return replace(simulation, logged_return=logged, constraints=Constraints.of(log.dataset.limits, envelope.price))
