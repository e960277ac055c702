"""Scaled transitions, resident on the device."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class Batch(NamedTuple):
    state: Tensor  # [batch, states], standardised
    action: Tensor  # [batch, actions], in -1..1
    reward: Tensor  # [batch], standardised
    next_state: Tensor  # [batch, states]
    terminal: Tensor  # [batch], 1 only where the process really ended


@dataclass(frozen=True)
class Replay:
    """One table, so that drawing a batch is one gather."""

    table: Tensor
    states: int

    @classmethod
    def from_arrays(
        cls, state: np.ndarray, action: np.ndarray, reward: np.ndarray, next_state: np.ndarray, terminal: np.ndarray
    ) -> Self:
        columns = [state, action, reward[:, None], next_state, terminal[:, None]]
        return cls(torch.from_numpy(np.concatenate(columns, axis=1, dtype=np.float32)), state.shape[1])

    @property
    def actions(self) -> int:
        return self.table.shape[1] - 2 * self.states - 2

    def __len__(self) -> int:
        return len(self.table)

    def largest_reward(self) -> float:
        return self._unpack(self.table).reward.abs().max().item()

    def can_end(self) -> bool:
        return bool(self._unpack(self.table).terminal.any())

    def sample(self, size: int, generator: torch.Generator) -> Batch:
        rows = torch.randint(len(self), (size,), generator=generator, device=self.table.device)
        return self._unpack(self.table.index_select(0, rows))

    def spread_evenly(self, most: int) -> Batch:
        """Every row, or `most` of them at even intervals."""
        return self._unpack(self.table[:: -(-len(self) // most)])

    def _unpack(self, rows: Tensor) -> Batch:
        state, action, reward, next_state, terminal = rows.split([self.states, self.actions, 1, self.states, 1], 1)
        return Batch(state, action, reward[:, 0], next_state, terminal[:, 0])
