"""Holds a replay table that grows: the logs first, then what happens online, the oldest out first."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.transition_table import Batch, TransitionTable


@dataclass(frozen=True)
class Buffer(TransitionTable):
    """Each place in a batch draws from its own span of rows. Those are tensors, so a captured update sees them grow."""

    logged: int
    reserved: int | None  # The places in a batch that are the logs'. If it is set, no logged row is overwritten.
    first: Tensor  # [batch]
    span: Tensor  # [batch]

    @classmethod
    def around(
        cls, logs: TransitionTable, capacity: int, batch_size: int, offline_share: float | None, advised: bool = False
    ) -> Self:
        table = logs.table.new_empty(capacity, logs.table.shape[1] + advised * logs.actions)
        table[: len(logs)] = F.pad(logs.table, (0, advised * logs.actions))
        first, span = torch.zeros(2, batch_size, dtype=torch.long, device=table.device)
        reserved = None if offline_share is None else round(offline_share * batch_size)
        if reserved is not None:
            span[:reserved], first[reserved:] = len(logs), len(logs)
        return cls(table, logs.states, logs.actions, len(logs), reserved, first, span)

    def size_after(self, added: int) -> int:
        return min(self.logged + added, len(self.table))

    def add(self, rows: np.ndarray, added: int) -> None:
        """`added` counts the online rows before these."""
        kept, new = self._kept, torch.from_numpy(np.atleast_2d(rows))
        while len(new):  # More than once where the table wraps round.
            at = kept + (self.logged - kept + added) % (len(self.table) - kept)
            count = min(len(new), len(self.table) - at)
            self.table[at : at + count], new, added = new[:count], new[count:], added + count
        self._open_up(added)

    def online_rows(self, added: int) -> Tensor:
        """Returns the part of the table that the logs alone would not give back."""
        wrapped = self.logged + added > len(self.table)
        return self.table[self._kept if wrapped else self.logged : self.size_after(added)]

    def restore(self, rows: Tensor, added: int) -> None:
        self.online_rows(added).copy_(rows)
        self._open_up(added)

    @property
    def _kept(self) -> int:
        return 0 if self.reserved is None else self.logged

    def _open_up(self, added: int) -> None:
        self.span[self.reserved :] = self.size_after(added) - self._kept

    def sample(self, size: int, generator: torch.Generator) -> Batch:
        draws = torch.randint(2**62, (size,), generator=generator, device=self.table.device)
        return self.rows(draws.remainder_(self.span).add_(self.first))
