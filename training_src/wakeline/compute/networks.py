"""Many small networks evaluated as one batched matrix product."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from wakeline.compute.kernels import linear, narrow_linear
from wakeline.compute.precision import hidden_dtype
from wakeline.compute.recurrent import TENSORS, encode, has_encoder

# Weight [networks, inputs, outputs] and bias [networks, 1, outputs] of each layer, in turn. An actor's may follow
# the tensors of a recurrent encoder.
Layers = list[Tensor]
Activation = Callable[[Tensor], Tensor]

BLOCK = 2**18  # Activations of one layer that a CPU core takes at a time, so that they stay in its cache.


def initial_layers(sizes: Sequence[int], networks: int, generator: torch.Generator) -> Layers:
    """Independent networks, each drawn as torch.nn.Linear draws its weights."""
    return [
        (2 * torch.rand(networks, rows, outputs, generator=generator) - 1) / inputs**0.5
        for inputs, outputs in itertools.pairwise(sizes)
        for rows in (inputs, 1)
    ]


def split_encoder(layers: Layers) -> tuple[Layers, Layers]:
    return (layers[:TENSORS], layers[TENSORS:]) if has_encoder(layers) else ([], layers)


def encoded(layers: Layers, x: Tensor) -> tuple[Layers, Tensor]:
    """The plain layers, and what they take."""
    encoder, plain = split_encoder(layers)
    return plain, encode(encoder, x) if encoder else x


def forward(layers: Layers, x: Tensor, activation: Activation = torch.relu_) -> Tensor:
    """[networks, batch, inputs] to [networks, batch, outputs]."""
    layers, x = encoded(layers, x)
    networks, rows, width = len(x), x.shape[1], layers[0].shape[2]
    block = BLOCK * torch.get_num_threads()
    if x.is_cuda or networks * rows * width <= block:
        return _forward(layers, x, activation)
    if networks == 1:
        return torch.cat(
            [_forward(layers, part, activation) for part in x.chunk(math.ceil(rows * width / block), 1)], 1
        )
    together = max(1, block // (rows * width))
    groups = zip(x.split(together), *(layer.split(together) for layer in layers), strict=True)
    return torch.cat([forward(own, part, activation) for part, *own in groups])


def _forward(layers: Layers, x: Tensor, activation: Activation) -> Tensor:
    """Only hidden layers take a lower precision: states and values need more than bfloat16's three digits."""
    for index in range(0, len(layers) - 2, 2):
        x = activation(linear(x.to(hidden_dtype.get()) if index else x, layers[index], layers[index + 1]))
    return narrow_linear(x.to(layers[-1].dtype), *layers[-2:])


def views(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Consecutive pieces of `flat` with the shapes of `like`, sharing its memory."""
    pieces = flat.split([tensor.numel() for tensor in like])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, like, strict=True)]


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
