"""Scaled transitions, resident on the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Batch(NamedTuple):
    state: Tensor  # [batch, states], standardised
    action: Tensor  # [batch, actions], in -1..1
    reward: Tensor  # [batch], standardised
    next_state: Tensor  # [batch, states]
    terminal: Tensor  # [batch], 1 only where the process really ended


class Replay:
    """One table, so that drawing a batch is one gather."""

    def __init__(self, table: Tensor, states: int) -> None:
        self.table = table
        self.states = states
        self.actions = table.shape[1] - 2 * states - 2

    @staticmethod
    def pack(
        state: np.ndarray, action: np.ndarray, reward: np.ndarray, next_state: np.ndarray, terminal: np.ndarray
    ) -> np.ndarray:
        columns = [state, action, reward[:, None], next_state, terminal[:, None]]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def __len__(self) -> int:
        return len(self.table)

    def sample(self, size: int, generator: torch.Generator) -> Batch:
        rows = torch.randint(len(self), (size,), generator=generator, device=self.table.device)
        return self._unpack(self.table.index_select(0, rows))

    def spread_evenly(self, most: int) -> Batch:
        """Every row, or `most` of them at even intervals."""
        return self._unpack(self.table[:: -(-len(self) // most)])

    def _unpack(self, rows: Tensor) -> Batch:
        state, action, reward, next_state, terminal = rows.split([self.states, self.actions, 1, self.states, 1], 1)
        return Batch(state, action, reward[:, 0], next_state, terminal[:, 0])
