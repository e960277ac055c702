"""The hard rules of discrete actions: only their own values, and no switch within `min_hold`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from wakeline.logs.dataset import Dataset


@dataclass(frozen=True)
class Switching:
    """Each tensor has an element for each action. Its steps use only what `files/tracing.py` can write as ONNX."""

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
        return 0 if self.min_hold is None else 2 * self.discrete.shape[-1]

    def merged(self, chosen: Any, continuous: Any) -> Any:
        return torch.where(0 * continuous + self.discrete > 0.5, chosen, continuous)

    def nearest(self, action: Any) -> Any:
        snapped = torch.where(0 * action + self.discrete > 0.5, self.values[0], action)
        for lower, value in zip(self.values[:-1], self.values[1:], strict=True):
            snapped = torch.where((action - (lower + value) / 2) * self.discrete > 0, value, snapped)
        return snapped

    def watched(self, applied: Any, memory: Any) -> Any:
        """The next memory: what was applied, and for how many steps it has stood. At the start, for 1."""
        assert self.min_hold is not None
        before, age = memory[..., : self.discrete.shape[-1]], memory[..., self.discrete.shape[-1] :]
        older = (age + 1).clamp(0 * self.min_hold + 1, self.min_hold + 1)
        return torch.cat([applied, torch.where((applied - before).abs() > 0, 0 * older + 1, older)], dim=-1)

    def held(self, action: Any, memory: Any) -> Any:
        """`memory` has watched the last action."""
        if self.min_hold is None:
            return action
        applied, age = memory[..., : self.discrete.shape[-1]], memory[..., self.discrete.shape[-1] :]
        return torch.where(age < self.min_hold, applied, action)
