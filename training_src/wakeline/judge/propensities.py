"""Works out what logged propensities add to a model: a correction of its rewards, and an opinion that needs
no model.
"""

import numpy as np
import torch

from wakeline.judge.evidence import Evidence
from wakeline.judge.importance import MEAN_WEIGHTS, importance_sampling
from wakeline.plant.ensemble import Ensemble
from wakeline.plant.replay import Driver
from wakeline.plant.rollouts import Simulation, Trace
from wakeline_core.result import Interval


def step_ratios(evidence: Evidence, driver: Driver) -> np.ndarray | None:
    """Returns for each row of the log sample 1 over its propensity where the policy would have acted as logged, and
    else 0.

    None unless the actions are discrete, every judged row has a propensity, and the policy has no memory.
    """
    log, scaling = evidence.log_sample, evidence.log.scaling
    rows = np.flatnonzero(evidence.judged & log.today)
    if scaling.choices is None or driver.memory_width or not (len(rows) and (log.data.propensity[rows] > 0).all()):
        return None
    chosen = evidence.simulation.replay.ask(driver, torch.from_numpy(rows), torch.zeros(1, 1, len(rows), 0))[0]
    agrees = (scaling.actions(chosen[0, 0].numpy()) * scaling.actions(log.data.action[rows])).sum(axis=1)
    ratio = np.ones(len(log))
    ratio[rows] = agrees / log.data.propensity[rows]
    return ratio if MEAN_WEIGHTS[0] < ratio[rows].mean() < MEAN_WEIGHTS[1] else None


def doubly_robust(simulation: Simulation, trace: Trace, ratio: np.ndarray | None) -> Trace:
    """Each step's reward gets the model's error in that logged row, times the row's ratio (Dudik et al. 2011).

    That removes the bias of a learned reward. How the states move is still the model's.
    """
    replay, scenarios = simulation.replay, simulation.scenarios
    if ratio is None or replay.formula.text is not None:
        return trace
    residual = (replay.logged.residual[..., -1] * replay.model.other_units[1, -1])[:, scenarios.rows].transpose(0, 1)
    # A replay has already added each residual once.
    weight = (torch.from_numpy(ratio).float()[scenarios.rows] - float(not isinstance(replay, Ensemble))) * scenarios.own
    return trace._replace(reward=trace.reward + weight[:, None] * residual)


def second_opinion(evidence: Evidence, driver: Driver) -> Interval | None:
    log, ratio = evidence.log_sample, step_ratios(evidence, driver)
    rows = evidence.judged & log.today
    if ratio is None or np.isin(log.data.episode[rows], log.data.episode[~rows]).any():  # It takes whole episodes.
        return None
    weighted = importance_sampling(ratio[rows], log.data.episode[rows], log.dataset.returns)
    return weighted.gain if weighted else None
