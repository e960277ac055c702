"""Says what each of torch's operators is in maps, folds, gathers and products. Any other is left to torch."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

from wakeline.compute.native.arrays import STORED, Array, Memory
from wakeline.compute.native.formulas import EXACT, FORMULAS, NEUTRAL
from wakeline.compute.native.machine import Call, registers
from wakeline.compute.native.normalising import NormalisedRows
from wakeline.compute.native.products import Product
from wakeline.compute.native.sweeps import Map, folded, gathered

Work = Map | Product | Call
Lowered = Sequence[Work] | None
MOST_ON_ONE_THREAD = 4e6  # Multiplications. A larger product is torch's where that has over two threads.
LONGEST_NORMALISED = 1024  # Floats in a row. Its kernel is written out in full.

_FILLED = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "zero": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
_FILLING = {"fill": 1, "full": 1, "full_like": 1, "new_full": 2, "scalar_tensor": 0}  # The place of the value.
_ON_TRUTHS = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_not": "logical_not"}
_SYNONYMS = {"sign": "sgn", "clone": "copy", "_to_copy": "copy", "lift_fresh_copy": "copy"}


class Lowering:
    """Each method takes the operator's result, and then its arguments in the order of its schema."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def __call__(self, operator: OpOverload, results: Sequence[Array | None], arguments: Sequence[Any]) -> Lowered:
        name, result = _name(operator), results[0] if results else None
        if name == "_fused_adam":
            return self._adam(*arguments)
        if not result or any(results[1:]) or result.dtype not in STORED:
            return None
        if any(type(own) is Array and own.dtype not in STORED for own in arguments):
            return None
        if not result.size:
            return []
        if name in _FILLED or name in _FILLING:
            return self._map("copy", result, _FILLED[name] if name in _FILLED else arguments[_FILLING[name]])
        if name in _SYNONYMS:
            return self._map(_SYNONYMS[name], result, arguments[0])
        if name in _ON_TRUTHS and result.dtype == torch.bool:
            name = _ON_TRUTHS[name]
        method: Callable[..., Lowered] | None = getattr(self, f"_{name.strip('_')}_of", None)
        if method:
            return method(result, *arguments)
        if name in ("sum", "mean", "amax", "amin"):
            return self._fold(name, result, arguments[0], arguments[1] if len(arguments) > 2 else None)
        is_plain = name in FORMULAS and len(arguments) == _arity(name)
        return self._map(name, result, *arguments) if is_plain else None

    def _map(self, formula: str, result: Array, *arguments: Any) -> Lowered:
        if not all(own is None or isinstance(own, Array | int | float) for own in arguments):
            return None
        kind = Map(formula, result, tuple(own for own in arguments if type(own) is Array)).kind
        # A whole number passes through a double, which is exact for counts and places, and not for 64 random bits.
        if (kind == "double" and formula not in EXACT) or (
            result.dtype == torch.int64 and formula not in ("copy", "where", "add")
        ):
            return None
        dtype = torch.float64 if kind == "double" else torch.float32
        given = (
            own if own is None or type(own) is Array else self._memory.constant(float(own), dtype) for own in arguments
        )
        return [Map(formula, result, tuple(given))] if result.size else []

    def _copy_of(self, result: Array, _: Array, source: Array, *rest: Any) -> Lowered:
        return self._map("copy", result, source)

    def _pow_of(self, result: Array, base: Any, exponent: Any) -> Lowered:
        if type(base) is not Array or type(exponent) is Array:
            return None
        formula = {1: "copy", 2: "mul", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}.get(exponent)
        return self._map(formula, result, *[base] * _arity(formula)) if formula else None

    def _cat_of(self, result: Array, parts: Sequence[Array], axis: int) -> Lowered:
        made, start = list[Work](), 0
        for part in (part for part in parts if part.size):
            if part.dtype not in STORED:
                return None
            made += self._map("copy", result.narrowed(axis, start, part.shape[axis]), part) or []
            start += part.shape[axis]
        return made

    def _stack_of(self, result: Array, parts: Sequence[Array], axis: int) -> Lowered:
        return self._cat_of(result, [part.with_axis(axis) for part in parts], axis)

    def _slice_backward_of(self, result: Array, gradient: Array, _: Any, axis: int, *bounds: int) -> Lowered:
        start, _, step = slice(*bounds).indices(result.shape[axis])
        place = result.narrowed(axis, start, gradient.shape[axis], step)
        return [*(self._map("copy", result, 0) or ()), *(self._map("copy", place, gradient) or ())]

    def _select_backward_of(self, result: Array, gradient: Array, sizes: Any, axis: int, index: int) -> Lowered:
        return self._slice_backward_of(result, gradient.with_axis(axis), sizes, axis, index, result.shape[axis], 1)

    def _index_select_of(self, result: Array, source: Array, axis: int, index: Array) -> Lowered:
        is_plain = index.dtype == torch.int64 and source.shape and (index.size == 1 or index.strides == (8,))
        return gathered(result, source, axis, index) if is_plain else None

    def _fold(self, name: str, result: Array, source: Array, axes: Sequence[int] | None) -> Lowered:
        if name == "sum" and not source.size:
            return self._map("copy", result, 0)
        counts = name == "sum" and source.dtype == torch.bool and result.dtype == torch.int64
        if not (result.dtype.is_floating_point or counts) or not source.size:
            return None
        result, fold = _with_kept_axes(result, source, axes), "sum" if name == "mean" else name
        share = [self._memory.constant(result.size / source.size, torch.float64)] * (name == "mean")
        start = self._memory.constant(NEUTRAL[fold])
        return folded(fold, "mul" if share else "copy", result, start, [source, *share], source.shape)

    def _logsumexp_of(self, result: Array, source: Array, axes: Sequence[int], _: bool) -> Lowered:
        if result.dtype != torch.float32 or not (found := self._fold("amax", result, source, axes)):
            return None
        top, zero = _with_kept_axes(result, source, axes), self._memory.constant(0.0)
        total = self._memory.scratch(top.shape)
        sums = folded("sum", "exp_below", total, zero, [source, top], source.shape)
        return sums and [*found, *sums, Map("log_above", top, (total, top))]

    def _normalised_relu_of(self, result: Array, *given: Array) -> Lowered:
        arrays, length, width = (result, *given), result.shape[-1], registers().width
        if length % width or length > LONGEST_NORMALISED or not all(own.is_contiguous for own in arrays):
            return None
        kernel = NormalisedRows(length // width, width, len(given) > 1)
        return [Call(kernel, [result.size // length, *(own.address for own in arrays)])]

    _normalised_relu_backward_of = _normalised_relu_of

    def _baddbmm_of(self, result: Array, start: Array | None, left: Array, right: Array, *scales: float) -> Lowered:
        is_large = torch.get_num_threads() > 2 and result.size * left.shape[-1] > MOST_ON_ONE_THREAD
        if result.dtype != torch.float32 or set(scales) - {1} or is_large or not left.size:
            return None
        result, left, right = (own if len(own.shape) == 3 else own.with_axis(0) for own in (result, left, right))
        start = start or self._memory.constant(0.0)
        return [Product(result, start.viewed(result.shape, start.broadcast_strides(result.shape)), left, right)]

    def _bmm_of(self, result: Array, left: Array, right: Array, *rest: Any) -> Lowered:
        return None if rest else self._baddbmm_of(result, None, left, right)

    _addmm_of, _mm_of = _baddbmm_of, _bmm_of

    def _adam(self, *arguments: Any) -> Lowered:
        """Covers only the form that `FlatAdam` calls."""
        (value, *more), (gradient, *_), (mean, *_), (square, *_), _, (steps, *_), rate, first, second = arguments[:9]
        decay, eps, *options = arguments[9:]
        if more or decay or any(options) or type(rate) is Array or value.dtype != torch.float32:
            return None
        constant, (size, root) = self._memory.constant, (self._memory.scratch((), number) for number in range(2))
        return [
            Map("adam_size", size, (steps, constant(math.log(first)), constant(rate))),
            Map("adam_root", root, (steps, constant(math.log(second)))),
            Map("lerp", mean, (mean, gradient, constant(1 - first))),
            Map("adam_square", square, (square, gradient, constant(second), constant(1 - second))),
            Map("adam_step", value, (value, mean, square, size, root, constant(eps))),
        ]


@functools.cache
def _name(operator: OpOverload) -> str:
    return operator._opname.removesuffix("_") if operator.namespace in ("aten", "wakeline") else ""


def _arity(formula: str) -> int:
    return FORMULAS[formula].__code__.co_argcount


def _with_kept_axes(result: Array, source: Array, axes: Sequence[int] | None) -> Array:
    if len(result.shape) < len(source.shape):
        for axis in sorted(own % len(source.shape) for own in axes or range(len(source.shape))):
            result = result.with_axis(axis)
    return result
