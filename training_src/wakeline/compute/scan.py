"""Runs a step through time, from a tape where that pays."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.compute.iteration import overwrite

FEWEST_TAPED = 16  # Steps. To record one takes about as long as to run ten.

# From what is carried and this step's inputs, to what is carried on and this step's outputs.
Step = Callable[[Sequence[Tensor], Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


@torch.no_grad()
def scan(step: Step, first: Sequence[Tensor], inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], list[Tensor]]:
    """Returns what is carried at the end, and the outputs. Those and the `inputs` have time on their first axis.

    The step keeps no state of its own, and gives tensors of the shapes that it was given.
    """
    carried, steps = [own.clone(memory_format=torch.contiguous_format) for own in first], len(inputs[0])
    now, shapes = torch.zeros(1, dtype=torch.long, device=inputs[0].device), list[torch.Size]()

    def advance() -> Tensor:
        later, outputs = step(carried, [own.index_select(0, now)[0] for own in inputs])
        shapes[:] = [own.shape for own in outputs]
        row = torch.cat([now.new_zeros(0, dtype=torch.float32), *(own.flatten() for own in outputs)])
        overwrite(carried, later)
        now.add_(1)
        return row

    take_step = Captured(advance, now.device) if now.device.type == "cpu" and steps >= FEWEST_TAPED else advance
    rows = torch.stack([take_step().clone() for _ in range(steps)]) if steps else torch.zeros(0, 0)
    parts = rows.split([shape.numel() for shape in shapes], dim=1) if shapes else ()
    return carried, [part.reshape(steps, *shape) for part, shape in zip(parts, shapes, strict=True)]
