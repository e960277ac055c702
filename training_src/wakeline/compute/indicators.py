"""Makes one column for each value of a discrete signal, so that no value is taken to lie between two others."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

_FAR = 1e30  # Finite, so that source code can spell it.


class Indicators(NamedTuple):
    """Each is 1 where its signal is nearer to its value than to any other. It can be traced."""

    picked: Tensor  # [signals, indicators]
    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, signals: int, values: Mapping[int, np.ndarray]) -> Self:
        """`values` are rising, and by the signal's place."""
        columns = [column for column, own in values.items() for _ in own]
        ends = [itertools.pairwise([-_FAR, *(own[1:] + own[:-1]) / 2, _FAR]) for own in values.values()]
        parts = np.eye(signals)[:, columns], *np.reshape(list(itertools.chain(*ends)), (-1, 2)).T
        return cls(*(torch.tensor(part, dtype=torch.float32) for part in parts))

    @property
    def width(self) -> int:
        return len(self.low)

    def __call__(self, signals: Tensor) -> Tensor:
        spread_out = signals @ self.picked
        return (spread_out > self.low).float() * (spread_out < self.high).float()
