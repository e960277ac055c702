"""Chooses how many digits the matrix products of an update keep.

Weights, losses and the optimiser are always float32.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

NARROWEST_FOR_BFLOAT16 = 128  # Hidden units. Below this, the products are too small a share to repay converting.

hidden_dtype: ContextVar[torch.dtype] = ContextVar("hidden_dtype", default=torch.float32)


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """Says whether the device has bfloat16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities()
    listed = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return listed and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def chosen_precision(asked: str, hidden_units: int, device: torch.device) -> str:
    """Returns `float32`, `tf32` or `bfloat16`. The cards that have one of the last two have both."""
    if asked != "auto":
        return asked
    if not has_bfloat16(device) or (device.type == "cpu" and not _has_matrix_unit()):
        return "float32"
    return "bfloat16" if hidden_units >= NARROWEST_FOR_BFLOAT16 else "tf32" if device.type == "cuda" else "float32"


def _has_matrix_unit() -> bool:
    """AVX-512 alone at most doubles its rate in bfloat16. To skip a ReLU's zeros gains about as much, in float32."""
    features = torch.cpu.get_capabilities()
    return bool(features.get("amx_bf16") or features.get("bf16"))


@contextmanager
def computing_in(precision: str) -> Iterator[None]:
    token = hidden_dtype.set(torch.bfloat16 if precision == "bfloat16" else torch.float32)
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "ieee" if precision == "float32" else "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before
        hidden_dtype.reset(token)
