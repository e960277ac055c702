"""Holds scaled transitions, resident on the device."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class Batch(NamedTuple):
    state: Tensor  # [batch, states], standardised
    action: Tensor  # [batch, actions], in -1..1 or one-hot
    reward: Tensor  # [batch]
    next_state: Tensor  # [batch, states]
    terminal: Tensor  # [batch], 1 only where the process really ended
    next_action: Tensor  # [batch, actions], NaN where the log has none
    advice: Tensor | None = None  # [batch, actions]: a teacher's choice, one-hot; zeros in logged rows


@dataclass(frozen=True)
class TransitionTable:
    """All the transitions lie in one table, so that drawing a batch is one gather."""

    table: Tensor
    states: int
    actions: int

    @classmethod
    def from_arrays(cls, *parts: np.ndarray) -> Self:
        """Takes the parts of a Batch, in its order."""
        table = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float32)
        return cls(torch.from_numpy(table), parts[0].shape[1], parts[1].shape[1])

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, table=self.table[torch.from_numpy(rows)])

    def rows(self, index: Tensor | slice = slice(None)) -> Batch:
        rows = self.table[index] if isinstance(index, slice) else self.table.index_select(0, index)
        widths = [self.states, self.actions, 1, self.states, 1, self.actions]
        widths += [self.actions] * (rows.shape[1] > sum(widths))
        state, action, reward, next_state, terminal, *rest = rows.split(widths, dim=1)
        return Batch(state, action, reward[:, 0], next_state, terminal[:, 0], *rest)

    def sample(self, size: int, generator: torch.Generator) -> Batch:
        return self.rows(torch.randint(len(self), (size,), generator=generator, device=self.table.device))

    def some(self, most: int) -> Batch:
        """Returns every row, or a fixed random choice of `most`. A stride could fall in step with the episodes."""
        chosen = np.random.default_rng(0).choice(len(self), min(most, len(self)), replace=False)
        return self.rows(torch.from_numpy(np.sort(chosen)).to(self.table.device))
