"""A recurrent encoder for states that are a history (Fang et al. 2021).

Each step of the history holds a few bars of an outside series, and then the agent's own numbers. A convolution over the
bars feeds one GRU, the agent's numbers feed another, and the two last hidden states are the features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

TENSORS = 12  # That the encoder puts before a network's layers.
CHANNELS, WIDEST_KERNEL = 8, 3


class History(NamedTuple):
    steps: int
    bars: int  # In a step.
    features: int  # Of a bar.
    own: int


class Encoder(NamedTuple):
    """Every tensor has the networks on its first axis. A GRU's gates are in ONNX's order: update, reset, new."""

    gain: Tensor  # [networks, steps, width]. With `shift`, it lets a warm start take up another scaling.
    shift: Tensor
    kernel: Tensor  # [networks, taps, features * channels]
    kernel_bias: Tensor
    series: Sequence[Tensor]  # Weight and bias for the input, then for the hidden state.
    own: Sequence[Tensor]

    @classmethod
    def of(cls, layers: Sequence[Tensor]) -> "Encoder":
        return cls(layers[0], layers[1], layers[2], layers[3], layers[4:8], layers[8:TENSORS])

    @property
    def history(self) -> History:
        (_, steps, width), own = self.gain.shape, self.own[0].shape[1]
        features = self.kernel.shape[2] // self.kernel_bias.shape[2]
        return History(steps, (width - own) // features, features, own)


def has_encoder(layers: Sequence[Tensor]) -> bool:
    """A plain network's second tensor is a bias, which has one row."""
    return len(layers) > TENSORS and layers[0].shape == layers[1].shape and layers[1].shape[1] > 1


def initial_encoder(history: History, units: int, generator: torch.Generator) -> list[Tensor]:
    def drawn(rows: int, columns: int, inputs: int) -> Tensor:
        return (2 * torch.rand(1, rows, columns, generator=generator) - 1) / inputs**0.5

    steps, bars, features, own = history
    taps, gain = min(WIDEST_KERNEL, bars), torch.ones(1, steps, bars * features + own)
    convolution = [drawn(taps, features * CHANNELS, taps * features), drawn(1, CHANNELS, taps * features)]
    grus = [drawn(rows, 3 * units, units) for n in ((bars - taps + 1) * CHANNELS, own) for rows in (n, 1, units, 1)]
    return [gain, 0 * gain, *convolution, *grus]


def encode(layers: Sequence[Tensor], x: Tensor) -> Tensor:
    """[networks, batch, states] to [networks, batch, 2 * units]."""
    encoder = Encoder.of(layers)
    (steps, bars, features, own), networks, taps = encoder.history, len(x), encoder.kernel.shape[1]
    x = (x.unflatten(2, (steps, -1)) * encoder.gain[:, None] + encoder.shift[:, None]).transpose(1, 2)
    series, numbers = x.split([bars * features, own], dim=-1)  # [networks, steps, batch, ...]
    places = bars - taps + 1
    windows = torch.stack([series[..., at * features : (at + taps) * features] for at in range(places)], dim=3)
    filtered = torch.baddbmm(
        encoder.kernel_bias, windows.flatten(1, 3), encoder.kernel.view(networks, taps * features, -1)
    ).relu()
    series = filtered.view(networks, steps, x.shape[2], -1)
    return torch.cat([_last_hidden(encoder.series, series), _last_hidden(encoder.own, numbers)], dim=-1)


def _last_hidden(gru: Sequence[Tensor], x: Tensor) -> Tensor:
    """From [networks, steps, batch, inputs]."""
    weight, bias, hidden_weight, hidden_bias = gru
    units = hidden_weight.shape[1]
    hidden = x.new_zeros(len(x), x.shape[2], units)
    for given in torch.baddbmm(bias, x.flatten(1, 2), weight).chunk(x.shape[1], dim=1):
        given_gates, given_new = given.split([2 * units, units], dim=-1)
        kept_gates, kept_new = torch.baddbmm(hidden_bias, hidden, hidden_weight).split([2 * units, units], dim=-1)
        update, reset = (given_gates + kept_gates).sigmoid().chunk(2, dim=-1)
        hidden = torch.addcmul(given_new, reset, kept_new).tanh().lerp(hidden, update)
    return hidden
