"""Holds what turns a state into the features that a network's dense layers take."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from wakeline.compute.networks import Layers, with_rescaled_inputs


@dataclass(frozen=True)
class Encoder:
    """This one passes the state on as it is. A subclass has tensors of its own, which come first in a network."""

    tensors: ClassVar[int] = 0
    in_critics: ClassVar[bool] = False  # Whether each critic has one too.

    @property
    def name(self) -> str:
        return "dense"

    def features(self, states: int) -> int:
        return states

    def initial(self, networks: int, generator: torch.Generator) -> Layers:
        return []

    def __call__(self, layers: Layers, state: Tensor, training: bool = False) -> Tensor:
        """Maps standardised states [networks, batch, states] to [networks, batch, features]."""
        return state

    def rescaled(self, layers: Layers, gain: Tensor, shift: Tensor) -> Layers:
        """Returns a network that answers a state `x` as these layers answer `gain * x + shift`."""
        return with_rescaled_inputs(layers, gain, shift, slice(len(gain)))
