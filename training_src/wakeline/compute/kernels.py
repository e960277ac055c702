"""Holds standard layers, arranged as a CPU runs them fastest. Each is tested against torch's own."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.precision import has_bfloat16

NARROW = 8  # Outputs. With fewer, the transposed product is the faster.
LAYER_NORM_EPSILON = 1e-5  # torch's own.


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Applies a dense layer of each network, in the precision of `x`."""
    if torch.jit.is_tracing():  # The fused form is exported with two needless products.
        return x @ weight + bias
    weight, bias = weight.to(x.dtype), bias.to(x.dtype)
    if x.dtype == torch.bfloat16 and not has_bfloat16(x.device):
        # The same rounding. torch's own stand-in for the missing instructions is fifty times slower.
        return torch.baddbmm(bias.float(), x.float(), weight.float()).bfloat16()
    return torch.baddbmm(bias, x, weight)


def narrow_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Applies a dense layer, and is quicker for a layer that may have few outputs."""
    if x.is_cuda or weight.shape[2] >= NARROW or torch.jit.is_tracing():
        return linear(x, weight, bias)
    return _Transposed.apply(x, weight, bias)


class _Transposed(torch.autograd.Function):
    """BLAS takes five to ten times as long over a few columns as over a few rows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        rows = _rows(weight)
        ctx.save_for_backward(x, rows)
        return torch.baddbmm(bias.mT, rows, x.mT).mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        x, weight_rows = ctx.saved_tensors
        rows = _rows(gradient)
        to_x = rows.mT * weight_rows if rows.shape[1] == 1 else torch.bmm(rows.mT, weight_rows)
        if not ctx.needs_input_grad[1]:
            return to_x, None, None
        return to_x, torch.bmm(rows, x).mT, rows.sum(2)[:, None]


def _rows(columns: Tensor) -> Tensor:
    """Returns the columns transposed, with plain strides even where an axis has one element: BLAS goes by those too."""
    return columns.mT.contiguous().view(-1).view(len(columns), columns.shape[2], -1)


def normalised_relu(x: Tensor) -> Tensor:
    is_plain = x.is_cuda or x.dtype != torch.float32 or torch.jit.is_tracing()
    return _normalised_relu(x) if is_plain else _NormalisedRelu.apply(x)


def _normalised_relu(x: Tensor) -> Tensor:
    return F.layer_norm(x, [int(x.shape[-1])]).relu_()


def _normalised_relu_backward(x: Tensor, gradient: Tensor) -> Tensor:
    normal, mean, scale = torch.native_layer_norm(x, x.shape[-1:], None, None, LAYER_NORM_EPSILON)
    passed, wanted = gradient.where(normal > 0, 0), [True, False, False]
    return torch.ops.aten.native_layer_norm_backward(passed, x, x.shape[-1:], mean, scale, None, None, wanted)[0]


# As operators of their own, a tape sees each whole, and makes one pass of it.
_OPERATORS = torch.library.Library("wakeline", "DEF")
_OPERATORS.impl(_OPERATORS.define("normalised_relu(Tensor x) -> Tensor"), _normalised_relu, "CPU")
_OPERATORS.impl(
    _OPERATORS.define("normalised_relu_backward(Tensor x, Tensor gradient) -> Tensor"), _normalised_relu_backward, "CPU"
)


class _NormalisedRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return torch.ops.wakeline.normalised_relu(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.wakeline.normalised_relu_backward(*ctx.saved_tensors, gradient.contiguous())
