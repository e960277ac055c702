"""Holds the hard rules of discrete actions: only their own values, and no switch within `min_hold`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wakeline.logs.dataset import Dataset


@dataclass(frozen=True)
class Switching:
    """Each tensor has an element for each action."""

    discrete: Tensor  # 1 or 0.
    values: Tensor  # [most, actions], rising. The last is repeated as needed.
    choices: Tensor  # [combinations, actions], with 0 for a continuous action.
    min_hold: Tensor | None

    @classmethod
    def of(cls, dataset: Dataset) -> Self | None:
        if not (values := dataset.action_values):
            return None
        places, most = range(len(dataset.action_names)), max(map(len, values.values()))
        columns = [np.pad(own, (0, most - len(own)), "edge") for own in (values.get(n, np.zeros(1)) for n in places)]
        choices = dataset.mixed_choices if dataset.choices is None else dataset.choices
        holds = [dataset.min_hold.get(place, 0) for place in places]
        parts = [place in values for place in places], np.transpose(columns), np.nan_to_num(np.array(choices)), holds
        discrete, table, combinations, min_hold = (torch.from_numpy(np.array(part, np.float32)) for part in parts)
        return cls(discrete, table, combinations, min_hold if dataset.min_hold else None)

    @property
    def memory_width(self) -> int:
        return 0 if self.min_hold is None else 2 * len(self.discrete)

    def merged(self, chosen: Tensor, continuous: Tensor) -> Tensor:
        return torch.where(self.discrete > 0.5, chosen, continuous)

    def nearest(self, action: Tensor) -> Tensor:
        snapped = torch.where(self.discrete > 0.5, self.values[0], action)
        for lower, value in zip(self.values[:-1], self.values[1:], strict=True):
            snapped = torch.where((action - (lower + value) / 2) * self.discrete > 0, value, snapped)
        return snapped

    def watched(self, applied: Tensor, memory: Tensor) -> Tensor:
        """Returns the next memory: what was applied, and for how many steps it has stood. At the start, for 1."""
        assert self.min_hold is not None
        before, age = memory[..., : len(self.discrete)], memory[..., len(self.discrete) :]
        older = (age + 1).clamp(min=1).minimum(self.min_hold + 1)
        return torch.cat([applied, torch.where((applied - before).abs() > 0, 1.0, older)], dim=-1)

    def held(self, action: Tensor, memory: Tensor) -> Tensor:
        """`memory` has watched the last action."""
        if self.min_hold is None:
            return action
        applied, age = memory[..., : len(self.discrete)], memory[..., len(self.discrete) :]
        return torch.where(age < self.min_hold, applied, action)
