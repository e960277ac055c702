"""Finds which of many states matter: sure independence screening (Fan and Lv 2008)."""

import numpy as np

from wakeline.control.analysed_log import AnalysedLog
from wakeline.plant.log_sample import LogSample

MOST_UNSCREENED = 32  # States. A network sorts out fewer by itself.
SIGNIFICANT_Z = 3.5  # One chance in 2,000 for each pair, so a few idle states slip through and no more.
MOST_ROWS, MOST_INTERACTING = 50_000, 8  # They bound the screening's time.


def relevant_states(dataset: AnalysedLog, held_out: np.ndarray) -> np.ndarray:
    """Says for each state whether the reward, an end, an action or another relevant state goes with it.

    Each state is tried alone, squared, and times each action, in rows that are not held out.
    """
    states = dataset.present_states
    if states <= MOST_UNSCREENED or dataset.limits or dataset.control.is_a_loop:
        return np.ones(states, bool)
    log = LogSample.of(dataset, held_out)
    rows = np.flatnonzero(~log.held_out | log.held_out.all())[:MOST_ROWS]
    state, action = np.hsplit(log.signals[rows].astype(np.float32), [states])
    outcomes = np.column_stack([log.data.reward[rows], log.data.terminal[rows], action, log.changes[rows]])
    outcomes = _standardised(outcomes)
    terms = [state, state**2, *(state * own[:, None] for own in action.T[:MOST_INTERACTING])]
    scores = [np.abs(_standardised(term).T @ outcomes) / len(rows) ** 0.5 for term in terms]
    # A product with an action shares that action's spread, so only a state's own terms are held against the actions.
    first = 2 + action.shape[1]
    for score in scores[2:]:
        score[:, 2:first] = 0
    linked = np.max(scores, axis=0) > SIGNIFICANT_Z  # [states, outcomes]
    relevant = linked[:, :first].any(axis=1)
    relevant |= [dataset.reward.reads(column, states, action.shape[1]) for column in range(states)]
    relevant[[*dataset.categories, *dataset.mask_states]] = True
    while (more := linked[:, first:][:, relevant].any(axis=1) & ~relevant).any():
        relevant |= more
    return relevant if relevant.any() else np.ones(states, bool)


def _standardised(columns: np.ndarray) -> np.ndarray:
    return ((columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-12)).astype(np.float32)
