"""Lays the tensors of a rollout out by columns, so that the processor's vectors run along its many lanes.

By rows, three states fill no vector, and to join or slice a row is a gather.
"""

import math

import torch
from torch import Tensor
from torch._ops import OpOverload

FEWEST_LANES, NARROWEST_LAYER = 16, 16  # A network's hidden layers stay in rows, which is what their products want.
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}


def by_columns(tensor: Tensor) -> Tensor:
    """Returns a copy in which the last axis is the outermost."""
    return tensor.movedim(-1, 0).clone(memory_format=torch.contiguous_format).movedim(0, -1)


def suits_columns(operator: OpOverload, result: object, lanes: int) -> bool:
    if not isinstance(result, Tensor) or result.dim() < 2 or lanes < FEWEST_LANES or operator._schema.is_mutable:
        return False
    *leading, columns = result.shape
    is_hidden = columns >= NARROWEST_LAYER and (operator._opname in _PRODUCTS or torch.Tag.pointwise in operator.tags)
    return math.prod(leading) == lanes and columns > 1 and not is_hidden and operator._opname != "clone"
