"""The stretches of the log that every candidate is made to drive through."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wakeline.learners.scaling import Scaling
from wakeline.logs.dataset import Dataset

MOST_SCENARIOS = 64
MOST_STEPS = 500
FEWEST_SAMPLED_STEPS = 8192  # Short episodes are cheap, so more of them are driven.


@dataclass(frozen=True)
class Scenarios:
    logged: Tensor  # [steps, scenarios, states], standardised: the start, then values for external states
    weight: Tensor  # [steps, scenarios]: rewards times this add up to the mean return of an episode


def logged_scenarios(dataset: Dataset, scaling: Scaling) -> Scenarios:
    """Each episode from its start for its logged length; a long one in pieces."""
    transitions = dataset.transitions
    episodes, first, rows = np.unique(transitions.episode, return_index=True, return_counts=True)
    # Where the process ended early, another policy may keep it going as long as any episode ran.
    horizon = np.where(transitions.terminal[first + rows - 1], dataset.steps.max(), dataset.steps[episodes])

    pieces = -(-rows // MOST_STEPS)
    owner = np.repeat(np.arange(len(episodes)), pieces)
    index = np.arange(len(owner)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    offset = index * MOST_STEPS
    stands_for = np.where(index == pieces[owner] - 1, horizon[owner] - offset, MOST_STEPS)
    length = np.minimum(stands_for, MOST_STEPS)

    most = max(MOST_SCENARIOS, FEWEST_SAMPLED_STEPS // int(length.max()))
    chosen = np.random.default_rng(0).permutation(len(owner))[:most]
    share = len(owner) / len(chosen) / len(dataset.returns)
    owner, offset, stands_for, length = owner[chosen], offset[chosen], stands_for[chosen], length[chosen]

    step = np.arange(length.max())[:, None]
    logged = transitions.state[first[owner] + np.minimum(offset + step, rows[owner] - 1)]
    weight = (step < length) * stands_for / length * share
    return Scenarios(torch.from_numpy(scaling.states(logged)).float(), torch.from_numpy(weight))
