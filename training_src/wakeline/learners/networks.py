"""Many small networks evaluated as one batched matrix product."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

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
    return _OneOutput.apply(x, weight, bias) if weight.shape[2] == 1 else torch.baddbmm(bias, x, weight)


class _OneOutput(torch.autograd.Function):
    """A linear layer with one output. BLAS takes ten times as long over one column as over one row."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.baddbmm(bias, weight.mT, x.mT).mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        row = gradient.reshape(len(x), 1, -1)
        to_x = row.reshape(len(x), -1, 1) * weight.reshape(len(x), 1, -1)
        if not ctx.needs_input_grad[1]:
            return to_x, None, None
        return to_x, torch.bmm(row, x).mT, row.sum(2, keepdim=True)


def views(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Consecutive pieces of `flat` with the shapes of `like`, sharing its memory."""
    pieces = flat.split([tensor.numel() for tensor in like])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, like, strict=True)]


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
