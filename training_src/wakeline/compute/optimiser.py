"""Implements Adam over one flat vector, so that each member of a population can have its own learning rate."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wakeline.compute.networks import flatten, views

_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False, "maximize": False}
_GPU_PIECES = 32  # The fused kernel gives a tensor as few as one block of threads.


class FlatAdam:
    """Owns the parameters. `rates` has one entry per element, and the step count stays on the device."""

    def __init__(self, initial: Sequence[Tensor], device: torch.device) -> None:
        self.values = flatten(initial).to(device)
        self.parameters = [view.detach().requires_grad_() for view in views(self.values, initial)]
        self.rates = torch.zeros_like(self.values)
        self.mean = torch.zeros_like(self.values)
        self.square = torch.zeros_like(self.values)
        self.steps = torch.zeros((), device=device, dtype=torch.float64)

    def minimise(self, loss: Tensor) -> None:
        gradient = flatten(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        self.steps += 1
        # torch's fused Adam has one rate for all. At a rate of 1, from zero, it gives the direction.
        direction, pieces = torch.zeros_like(gradient), _GPU_PIECES if gradient.is_cuda else 1
        vectors = [vector.chunk(pieces) for vector in (direction, gradient, self.mean, self.square)]
        torch.ops.aten._fused_adam_(*vectors, [], [self.steps.float()] * len(vectors[0]), lr=1.0, **_ADAM)
        self.values.addcmul_(direction, self.rates)
