"""Evaluates many small networks as one batched matrix product."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from wakeline.compute.kernels import linear, narrow_linear
from wakeline.compute.precision import hidden_dtype

# Weight [networks, inputs, outputs] and bias [networks, 1, outputs] of each layer, in turn. An encoder's tensors
# may come before them.
Layers = list[Tensor]
Activation = Callable[[Tensor], Tensor]

BLOCK = 2**18  # Activations of one layer that a CPU core takes at a time, so that they stay in its cache.


def initial_layers(sizes: Sequence[int], networks: int, generator: torch.Generator) -> Layers:
    """Returns independent networks, each drawn as torch.nn.Linear draws its weights."""
    return [
        (2 * torch.rand(networks, rows, outputs, generator=generator) - 1) / inputs**0.5
        for inputs, outputs in itertools.pairwise(sizes)
        for rows in (inputs, 1)
    ]


def forward(layers: Layers, x: Tensor, activation: Activation = torch.relu_) -> Tensor:
    """Maps [networks, batch, inputs] to [networks, batch, outputs]."""
    networks, rows, width = len(x), x.shape[1], layers[0].shape[2]
    block = BLOCK * torch.get_num_threads()
    if x.is_cuda or torch.jit.is_tracing() or networks * rows * width <= block:
        return _forward(layers, x, activation)
    if networks == 1:
        return torch.cat(
            [_forward(layers, part, activation) for part in x.split(max(1, block // width // 64) * 64, 1)], 1
        )
    together = max(1, block // (rows * width))
    groups = zip(x.split(together), *(layer.split(together) for layer in layers), strict=True)
    return torch.cat([forward(own, part, activation) for part, *own in groups])


def _forward(layers: Layers, x: Tensor, activation: Activation) -> Tensor:
    """Only hidden layers take a lower precision: states and values need more than bfloat16's three digits."""
    for index in range(0, len(layers) - 2, 2):
        x = activation(linear(x.to(hidden_dtype.get()) if index else x, layers[index], layers[index + 1]))
    return narrow_linear(x.to(layers[-1].dtype), *layers[-2:])


def with_rescaled_inputs(layers: Layers, gain: Tensor, shift: Tensor, inputs: slice) -> Layers:
    """Returns layers that answer `x` as these answer `gain * x + shift`, where `x` is some of their `inputs`."""
    weight, bias, *rest = layers
    scaled = weight.clone()
    scaled[:, inputs] = gain[:, None] * weight[:, inputs]
    return [scaled, (bias + shift[None] @ weight[:, inputs].double()).float(), *rest]


def views(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Returns consecutive pieces of `flat` with the shapes of `like`, sharing its memory."""
    pieces = flat.split([tensor.numel() for tensor in like])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, like, strict=True)]


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
