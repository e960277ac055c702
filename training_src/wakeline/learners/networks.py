"""Many small networks evaluated as one batched matrix product."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# Weight [networks, inputs, outputs] and bias [networks, 1, outputs] of each layer, in turn.
Layers = list[Tensor]


def initial_layers(sizes: Sequence[int], networks: int, generator: torch.Generator) -> Layers:
    """Independent networks, each drawn as torch.nn.Linear draws its weights."""
    return [
        (2 * torch.rand(networks, rows, outputs, generator=generator) - 1) / inputs**0.5
        for inputs, outputs in itertools.pairwise(sizes)
        for rows in (inputs, 1)
    ]


def forward(layers: Layers, x: Tensor, activation: Callable[[Tensor], Tensor] = torch.relu_) -> Tensor:
    """[networks, batch, inputs] to [networks, batch, outputs]."""
    for index in range(0, len(layers) - 2, 2):
        x = activation(torch.baddbmm(layers[index + 1], x, layers[index]))
    weight, bias = layers[-2:]
    return torch.baddbmm(bias, x, weight)


def views(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Consecutive pieces of `flat` with the shapes of `like`, sharing its memory."""
    pieces = flat.split([tensor.numel() for tensor in like])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, like, strict=True)]


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
