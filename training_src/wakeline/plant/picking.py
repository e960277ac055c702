"""Simulations fitted to part of a log. The one that candidates are ranked in knows nothing of the held-out part."""

import math
from dataclasses import replace

import numpy as np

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


def picking_simulation(log: Excerpt, updates: int, deadline: float = math.inf) -> Simulation:
    training = ~log.held_out if not log.held_out.all() else log.held_out
    replay = replay_of(log, training, None, Budget(NETWORKS, updates, deadline))
    longest = int(np.clip(3 * replay.model.dynamics.reach, SHORTEST_SCENARIO, LONGEST_RUN))
    envelope = OperatingEnvelope.around(log, training, replay.model.external.numpy())
    today = training & log.today
    simulation = simulation_of(
        log, replay, today if today.sum() >= log.today.sum() / 4 else training, envelope, longest, SCENARIO_STEPS
    )
    return replace(simulation, stock=stock_of(log, training))


def simulation_of(
    log: Excerpt, replay: Replay, among: np.ndarray, envelope: OperatingEnvelope, longest: int, most_steps: int
) -> Simulation:
    scenarios = logged_scenarios(log, among, longest, most_steps)
    logged = float((log.data.reward[scenarios.rows.numpy()] * scenarios.own.numpy()).sum() * scenarios.per_episode)
    return Simulation(replay, scenarios, stock_of(log, among), envelope, logged)
