"""Gives the weights that a warm start begins with: a saved network's own, or a clone's where the policy is a law."""

import numpy as np
import torch

from wakeline.compute.transition_table import TransitionTable
from wakeline.exporting.candidate import PolicyFile
from wakeline.exporting.warm_start import SavedModel, Start
from wakeline.plant.log_sample import positions_in_runs
from wakeline.plant.scaled_log import ScaledLog
from wakeline.policies.clones import as_a_start, cloned
from wakeline.policies.learner import Config

WINDOW = 256  # A law's memory follows the log through one. Windows are labelled side by side.
MOST_ROWS = 200_000


def start_from(model: SavedModel, log: ScaledLog, config: Config, transitions: TransitionTable) -> Start:
    if model.tensors:
        return model.in_units_of(log.scaling, transitions, config.encoder)
    clone = cloned(config, _labelled_by(model, log))[0]
    return Start("bc", as_a_start(clone, config), is_a_clone=True)


def _labelled_by(model: SavedModel, log: ScaledLog) -> TransitionTable:
    """Returns training rows, each with the action that the policy would have taken there."""
    dataset, data, driver = log.dataset, log.dataset.transitions, PolicyFile(model.content).driver(log)
    follows = np.diff(log.segment, prepend=-1) == 0
    has_a_next = np.append(follows[1:], False)
    starts = np.flatnonzero((positions_in_runs(follows) % WINDOW == 0) & ~log.held_out)
    rows = np.random.default_rng(0).permutation(starts)[: 1 + len(starts) * MOST_ROWS // len(data)]
    width = dataset.present_states if model.info.has_memory else data.state.shape[1]
    memory, labelled, actions = torch.zeros(len(rows), driver.memory_width), [], []
    for _ in range(WINDOW):
        state, last = data.state[rows, :width], data.action[rows - follows[rows]]
        action, memory = driver.step(torch.tensor(state).float(), torch.tensor(last).float(), memory)
        labelled.append(rows)
        actions.append(action.double().numpy())
        goes_on = has_a_next[rows]
        rows, memory = rows[goes_on] + 1, memory[goes_on]
        if not len(rows):
            break
    transitions = log.transitions.take(np.concatenate(labelled))
    transitions.rows().action.numpy()[:] = log.scaling.actions(np.concatenate(actions))
    return transitions
