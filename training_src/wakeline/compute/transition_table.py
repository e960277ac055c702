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

    def take(self, rows: np.ndarray | Tensor) -> Self:
        return replace(self, table=self.table[torch.as_tensor(rows)])

    @property
    def rewards(self) -> Tensor:
        """Is a view, through which they can be changed."""
        return self.table[:, self._stored_states + self.actions]

    @property
    def _stored_states(self) -> int:
        return self.states

    def rows(self, index: Tensor) -> Batch:
        rows = self.table.index_select(0, index)
        widths = [self._stored_states, self.actions, 1, self._stored_states, 1, self.actions]
        widths += [self.actions] * (rows.shape[1] > sum(widths))
        state, action, reward, next_state, terminal, *rest = rows.split(widths, dim=1)
        return Batch(state, action, reward[:, 0], next_state, terminal[:, 0], *rest)

    def sample(self, size: int, generator: torch.Generator) -> Batch:
        return self.rows(torch.randint(len(self), (size,), generator=generator, device=self.table.device))

    def some(self, most: int) -> Batch:
        """Returns every row, or a fixed random choice of `most`. A stride could fall in step with the episodes."""
        chosen = np.random.default_rng(0).choice(len(self), min(most, len(self)), replace=False)
        return self.rows(torch.from_numpy(np.sort(chosen)).to(self.table.device))


@dataclass(frozen=True)
class HistoryTable(TransitionTable):
    """Its table holds only the present states. Each batch gathers their histories from the log's steps."""

    steps: Tensor  # [rows of the log, present states + the log's actions]
    places: Tensor  # Of each transition among those.
    lags: Tensor  # 0, -1, and so on for the history's length.
    # The table's states and the steps share their units. These take a stacked state from those to its own.
    gain: Tensor
    shift: Tensor

    @property
    def _stored_states(self) -> int:
        return self.states - (len(self.lags) - 1) * self.steps.shape[1]

    def take(self, rows: np.ndarray | Tensor) -> Self:
        return replace(super().take(rows), places=self.places[torch.as_tensor(rows)])

    def rows(self, index: Tensor) -> Batch:
        batch, width = super().rows(index), self.steps.shape[1]
        earlier = (self.places.index_select(0, index)[:, None] + self.lags).flatten()
        window = self.steps.index_select(0, earlier).view(len(index), -1)
        state, after = (
            torch.addcmul(self.shift, torch.cat(parts, dim=1), self.gain)
            for parts in ((batch.state, window[:, width:]), (batch.next_state, window[:, :-width]))
        )
        return batch._replace(state=state, next_state=torch.where(batch.terminal[:, None] > 0, state, after))
