"""Finds the feedback in a log whose set points stand still, where something else must have moved the actions.

That something is a test signal, or an answer to a load that was not logged. With no set point to compare it with, two
signs are left: which way the feedback pushes, and whether the rest of the action looks like a test or like a load.
"""

from typing import NamedTuple

import numpy as np

from wakeline.plant.log_sample import LogSample

WALD_Z = 5.0  # A Wald test at the level 6e-7, since a log's errors are neither alike in size nor quite independent.


class Feedback(NamedTuple):
    pull: np.ndarray  # [actions, states]: how an action moves for each unit that a state is low; 0 unless clear.
    # Beside its feedback, an action drifts a little in every row. A test steps, or is new in each row.
    drifts: bool


def unsteered_feedback(log: LogSample, moved: np.ndarray) -> Feedback | None:
    """Finds the feedback, but only for a measurement to each action, as in process control. `moved` are the states that
    the actions move.
    """
    states, dataset = len(moved), log.dataset
    state, action = log.signals[:, :states], log.signals[:, states:]
    rise, move = state - state[log.before], action - action[log.before]
    inside = ((action > action.min(axis=0)) & (action < action.max(axis=0))).all(axis=1)
    rows = np.flatnonzero(log.today & (log.position > 1) & inside & inside[log.before])
    steered = np.ptp(state[:, list(dataset.control.set_points)], axis=0).any()
    if steered or moved.sum() != action.shape[1] or len(rows) < 200:
        return None

    inputs = np.column_stack([-state[:, moved], rise, rise[log.before], np.ones(len(log))])[rows]
    inverse = np.linalg.pinv(inputs.T @ inputs, hermitian=True)
    weights = inverse @ inputs.T @ move[rows]
    left, pull, scale = move[rows] - inputs @ weights, np.zeros((action.shape[1], states)), log.units[1]
    clear = np.square(weights) > WALD_Z**2 * inverse.diagonal()[:, None] * left.var(axis=0)
    pull[:, moved] = (weights * clear)[: moved.sum()].T * scale[states:, None] / scale[:states][moved]
    steady = np.median(np.abs(left), axis=0) > 0.4 * left.std(axis=0)
    lasting = (left[1:] * left[:-1]).mean(axis=0) > -0.15 * left.var(axis=0)
    return Feedback(pull, bool((steady & lasting).any()))
