"""Unwraps a policy's angles as its log's were, inside the file, so that a plant gives them as it measures them."""

import numpy as np
import torch
from torch import Tensor

from wakeline_core.policy import PolicyInfo

MOST_TURNS = 1.5  # From zero. A reading further out is a marker, or is unwrapped already, and is left as it is.
_ABOVE_ZERO = 1000.0  # Turns. Source code rounds only numbers above zero.


def unwrapped(info: PolicyInfo, state: Tensor, before: Tensor | None) -> Tensor:
    """A measurement is taken within half a turn of what it was `before`, or else of the middle of its log.

    Its set point, and the earlier values of both in a history, are taken within half a turn of the measurement.
    """
    own = [label if label in info.angles else label.rpartition("[t-")[0] for label in info.states]
    turn = torch.tensor([info.angles.get(name, 1.0) for name in own])
    leaders = np.zeros((len(own), len(own)), np.float32)
    for place, name in enumerate(own):
        if name in info.angles:
            leaders[info.states.index(info.angle_leaders.get(name, name)), place] = 1
    wraps = (state.abs() < MOST_TURNS * turn * torch.from_numpy(leaders.sum(axis=0))).float() > 0.5
    known = torch.where(state.abs() < 1e30, state, 0.0)

    def near(anchor: Tensor) -> Tensor:
        return torch.where(wraps, known - turn * (((known - anchor) / turn + _ABOVE_ZERO).round() - _ABOVE_ZERO), known)

    middle = torch.tensor(np.add(info.state_min, info.state_max) / 2).float()
    return torch.where(wraps, near(near(middle if before is None else before) @ torch.from_numpy(leaders)), state)
