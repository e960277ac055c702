"""Holds one-sided SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's inputs.

Per second, it fits a regression network to about half of Adam's squared error. The models of the plant use it.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.compute.clock import Deadline, shares_done
from wakeline.compute.device import CPU
from wakeline.compute.networks import Layers
from wakeline.compute.precision import chosen_precision, computing_in

MOMENTUM, SQUARE_DECAY, BASIS_DECAY = 0.95, 0.98, 0.98  # Short memories, for fits of a few thousand updates.
EARLY_REFRESHES, REFRESH_EVERY = (2, 6, 15), 50  # Updates. An eigendecomposition costs about as much as one.
WARM_UP_UPDATES = 30  # The first bases rest on very few gradients.


class Soap:
    """Owns the parameters of several networks. Each layer's bias is the last row of its weight."""

    def __init__(self, layers: Layers, device: torch.device = CPU) -> None:
        pairs = zip(layers[::2], layers[1::2], strict=True)
        self._values = [torch.cat(pair, dim=1).to(device).requires_grad_() for pair in pairs]
        self._mean, self._square = ([torch.zeros_like(value) for value in self._values] for _ in range(2))
        self._precision = chosen_precision("auto", layers[0].shape[2], CPU) if device == CPU else "float32"
        self._device, self._dtype = device, getattr(torch, self._precision)
        identities = [torch.eye(value.shape[1], device=device).repeat(len(value), 1, 1) for value in self._values]
        self._covariance = [1e-12 * identity for identity in identities]
        self._basis = [identity.to(self._dtype) for identity in identities]
        self._rate, self._steps, self.updates = torch.zeros((), device=device), torch.zeros((), device=device), 0

    @property
    def layers(self) -> Layers:
        """Returns a copy of the networks as they stand, on the CPU."""
        return [layer.detach().cpu().clone(memory_format=torch.contiguous_format) for layer in self._views()]

    def _views(self) -> Layers:
        return [part for value in self._values for part in (value[:, :-1], value[:, -1:])]

    def minimise(
        self,
        loss: Callable[[Layers], Tensor],
        rate: float,
        updates: int,
        deadline: Deadline,
        generator: torch.Generator,
    ) -> None:
        """The rate falls to zero over `updates`, or by the `deadline` if that is at risk."""

        def step() -> None:
            with computing_in(self._precision):
                self._apply(torch.autograd.grad(loss(self._views()), self._values))

        captured = Captured(step, self._device, [generator])
        for done in shares_done(updates, deadline, slack=0.25):
            self.updates += 1
            self._rate.fill_(rate * min(1, self.updates / WARM_UP_UPDATES) * (1 - done))
            captured()
            if self.updates in EARLY_REFRESHES or self.updates % REFRESH_EVERY == 0:
                self._refresh()

    @torch.no_grad()
    def _apply(self, gradients: tuple[Tensor, ...]) -> None:
        self._steps += 1
        of_square, of_mean = (1 - (self._steps * math.log(decay)).exp() for decay in (SQUARE_DECAY, MOMENTUM))
        size = self._rate * of_square.sqrt() / of_mean
        for value, gradient, mean, square, covariance, basis in zip(
            self._values, gradients, self._mean, self._square, self._covariance, self._basis, strict=True
        ):
            gradient = gradient.to(self._dtype)
            covariance.lerp_((gradient @ gradient.mT).float(), 1 - BASIS_DECAY)
            rotated = (basis.mT @ gradient).float()
            mean.lerp_(rotated, 1 - MOMENTUM)
            square.lerp_(rotated * rotated, 1 - SQUARE_DECAY)
            value.sub_((basis @ (mean / (square.sqrt() + 1e-8)).to(self._dtype)).float() * size)

    @torch.no_grad()
    def _refresh(self) -> None:
        """Adam's averages are carried over into the new basis."""
        for mean, square, covariance, basis in zip(
            self._mean, self._square, self._covariance, self._basis, strict=True
        ):
            if (own := covariance.cpu()).isfinite().all():  # A card is slow to decompose so small a matrix.
                scale = own.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] + 1e-30
                new = torch.linalg.eigh(own / scale + 1e-6 * torch.eye(own.shape[1])).eigenvectors.to(self._device)
                turn = new.mT @ basis.float()
                basis.copy_(new)
                mean.copy_(turn @ mean)
                square.copy_(turn.square() @ square)
