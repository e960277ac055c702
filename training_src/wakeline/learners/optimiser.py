"""Adam over one flat vector, so that each member of a population can have its own learning rate."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wakeline.learners.networks import flatten, views

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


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
        self.mean.lerp_(gradient, 1 - BETA1)
        self.square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        root = (self.square / (1 - BETA2**self.steps)).sqrt_().add_(EPSILON).mul_(1 - BETA1**self.steps)
        self.values.addcdiv_(self.mean * self.rates, root, value=-1)
