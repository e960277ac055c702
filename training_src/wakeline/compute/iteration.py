"""Applies one step many times within a captured update, with a gradient. A tape records only the first of them.

What each turn saves for the gradient goes onto a stack, and the gradient's own loop takes it off again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from wakeline.compute.layout import by_columns
from wakeline.compute.tape import Tape, recording

Step = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def iterated(step: Step, first: Sequence[Tensor], count: int, parameters: Sequence[Tensor] = ()) -> Sequence[Tensor]:
    """The step gives tensors of the shapes that it was given. Beside those, only `parameters` get its gradient."""
    if not (tape := recording.get()) or not count:
        for _ in range(count):
            first = step(first)
        return first
    if torch.is_grad_enabled():
        return _Loop.apply(tape, step, count, len(first), *first, *parameters)
    carried = _copies(first)
    with tape.repeating(count):
        overwrite(carried, step(carried))
    return carried


def overwrite(old: Sequence[Tensor], new: Sequence[Tensor]) -> None:
    """Copies each to its place. One that is a view of another's place is set aside first."""
    places = {own.untyped_storage().data_ptr() for own in old}
    pairs = [(a, b) for a, b in zip(old, new, strict=True) if a is not b and a.numel()]
    for place, value in [(a, b.clone() if b.untyped_storage().data_ptr() in places else b) for a, b in pairs]:
        place.copy_(value)


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [by_columns(own.detach()) for own in tensors]


class _Seeded(torch.autograd.Function):
    """Gives its inputs these gradients. To hand them to `torch.autograd.grad` would import SymPy, for half a second."""

    @staticmethod
    def forward(ctx: Any, gradients: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return inputs[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tape: Tape, step: Step, count: int, parts: int, *given: Tensor) -> tuple[Tensor, ...]:
        carried, saved = [own.requires_grad_(own.is_floating_point()) for own in _copies(given[:parts])], list[Tensor]()

        def save(tensor: Tensor) -> Tensor:
            saved.append(tensor.detach())
            return saved[-1]

        with tape.repeating(count):
            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(save, lambda own: own):
                later = step(carried)
            pop = tape.stack(saved, count)
            overwrite(carried, later)
        ctx.loop = tape, count, pop, carried, later, given[parts:]
        return tuple(_copies(carried))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        tape, count, pop, carried, later, parameters = ctx.loop
        del ctx.loop
        places = [place for place, own in enumerate(carried) if own.requires_grad]
        slopes, totals = _copies(gradients), [torch.zeros_like(own) for own in parameters]
        with torch.enable_grad():
            end = _Seeded.apply([slopes[n] for n in places], *(later[n] for n in places))
        with tape.repeating(count):
            pop()
            found = torch.autograd.grad(end, [*(carried[n] for n in places), *parameters], allow_unused=True)
            for total, part in zip(totals, found[len(places) :], strict=True):
                if part is not None:
                    total.add_(part)
            old = [slopes[n] for n in places]
            overwrite(old, [torch.zeros_like(a) if b is None else b for a, b in zip(old, found, strict=False)])
        return None, None, None, None, *(own if n in places else None for n, own in enumerate(slopes)), *totals
