"""Lays the tensors of a rollout out by columns, so that the processor's vectors run along its many lanes.

By rows, three states fill no vector, and to join or slice a row is a gather.
"""

import math

import torch
from torch import Tensor
from torch._ops import OpOverload

FEWEST_LANES, NARROWEST_LAYER = 16, 16  # A network's hidden layers stay in rows, which is what their products want.
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
# Other operators may count on the layout that torch would give them, as softmax and `new_empty_strided` do.
_COPIES = {"cat", "stack", "index_select", "slice_backward", "select_backward"}


def by_columns(tensor: Tensor) -> Tensor:
    """Returns a copy in which the last axis is the outermost."""
    return tensor.movedim(-1, 0).clone(memory_format=torch.contiguous_format).movedim(0, -1)


def suits_columns(operator: OpOverload, result: object, lanes: int) -> bool:
    if not isinstance(result, Tensor) or result.dim() < 2 or lanes < FEWEST_LANES or operator._schema.is_mutable:
        return False
    (*leading, columns), name = result.shape, operator._opname
    computes = name in _PRODUCTS or (torch.Tag.pointwise in operator.tags and name != "clone")
    return math.prod(leading) == lanes and columns > 1 and (name in _COPIES or (computes and columns < NARROWEST_LAYER))
