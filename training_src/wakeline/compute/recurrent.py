"""Holds a recurrent encoder for states that are a history (Fang et al. 2021).

Each step of the history holds a few bars of an outside series, and then the agent's own numbers. A convolution over the
bars feeds one GRU, the agent's numbers feed another, and the two last hidden states are the features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from wakeline.compute.encoder import Encoder
from wakeline.compute.networks import Layers

CHANNELS, WIDEST_KERNEL = 8, 3  # Of the convolution. Stored policies have these sizes.


class History(NamedTuple):
    steps: int
    bars: int  # In a step.
    features: int  # Of a bar.
    own: int


@dataclass(frozen=True)
class RecurrentEncoder(Encoder):
    """Its tensors are a gain and a shift of the state, the convolution's weight and bias, and four for each GRU."""

    tensors: ClassVar[int] = 12

    history: History
    units: int

    @property
    def name(self) -> str:
        return "recurrent"

    def features(self, states: int) -> int:
        return 2 * self.units

    def initial(self, networks: int, generator: torch.Generator) -> Layers:
        def drawn(rows: int, columns: int, inputs: int) -> Tensor:
            return (2 * torch.rand(networks, rows, columns, generator=generator) - 1) / inputs**0.5

        (steps, bars, features, own), units = self.history, self.units
        taps, gain = min(WIDEST_KERNEL, bars), torch.ones(networks, steps, bars * features + own)
        convolution = [drawn(taps, features * CHANNELS, taps * features), drawn(1, CHANNELS, taps * features)]
        widths = (bars - taps + 1) * CHANNELS, own
        grus = [drawn(rows, 3 * units, units) for inputs in widths for rows in (inputs, 1, units, 1)]
        return [gain, 0 * gain, *convolution, *grus]

    def __call__(self, layers: Layers, state: Tensor, training: bool = False) -> Tensor:
        (steps, bars, features, own), (gain, shift, kernel, kernel_bias) = self.history, layers[:4]
        networks, taps = len(gain), min(WIDEST_KERNEL, bars)
        x = state.reshape(networks, -1, steps, bars * features + own) * gain[:, None] + shift[:, None]
        series, numbers = x.transpose(1, 2).split([bars * features, own], dim=-1)  # [networks, steps, batch, ...]
        places = bars - taps + 1
        windows = torch.stack([series[..., at * features : (at + taps) * features] for at in range(places)], dim=3)
        filtered = torch.baddbmm(kernel_bias, windows.flatten(1, 3), kernel.view(networks, taps * features, -1)).relu()
        series = filtered.view(networks, steps, -1, places * CHANNELS)
        return torch.cat([_last_hidden(layers[4:8], series), _last_hidden(layers[8:12], numbers)], dim=-1)

    def rescaled(self, layers: Layers, gain: Tensor, shift: Tensor) -> Layers:
        old_gain, old_shift, *rest = layers
        new_shift = old_shift + old_gain * shift.view_as(old_shift)
        return [(old_gain * gain.view_as(old_gain)).float(), new_shift.float(), *rest]


def _last_hidden(gru: Sequence[Tensor], x: Tensor) -> Tensor:
    """Runs a GRU over [networks, steps, batch, inputs]. Its gates are in the order update, reset, new."""
    weight, bias, hidden_weight, hidden_bias = gru
    units, steps = int(hidden_weight.shape[1]), int(x.shape[1])
    hidden = x.new_zeros(len(x), x.shape[2], units)
    for given in torch.baddbmm(bias, x.flatten(1, 2), weight).unflatten(1, (steps, -1)).unbind(1):
        given_gates, given_new = given.split([2 * units, units], dim=-1)
        kept_gates, kept_new = torch.baddbmm(hidden_bias, hidden, hidden_weight).split([2 * units, units], dim=-1)
        update, reset = (given_gates + kept_gates).sigmoid().chunk(2, dim=-1)
        hidden = torch.addcmul(given_new, reset, kept_new).tanh().lerp(hidden, update)
    return hidden
