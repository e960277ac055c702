"""Holds a strided view of memory that stays in place, and the memory that a tape's kernels need of their own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

STORED = {torch.float32: "float", torch.float64: "double", torch.int64: "i64", torch.bool: "i8", torch.bfloat16: "i16"}


class Array(NamedTuple):
    """Its strides are in bytes."""

    address: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    storage: int = 0  # The address of the block that it lies in.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        plain = [self.dtype.itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return self.broadcast_strides(self.shape) == self.viewed(self.shape, plain).broadcast_strides(self.shape)

    def narrowed(self, axis: int, start: int, length: int, step: int = 1) -> "Array":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return self.viewed(shape, strides, start * self.strides[axis])

    def at(self, index: int) -> "Array":
        return self.viewed(self.shape[1:], self.strides[1:], index * self.strides[0])

    def with_axis(self, axis: int, length: int = 1) -> "Array":
        """Returns the array repeated along a new axis."""
        axis %= len(self.shape) + 1
        return self.viewed(
            (*self.shape[:axis], length, *self.shape[axis:]), (*self.strides[:axis], 0, *self.strides[axis:])
        )

    def permuted(self, *axes: int) -> "Array":
        return self.viewed([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def split(self, axis: int, part: int) -> "Array":
        """Returns the array with one axis made into two, of which the second has the length `part`."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis : axis + 1], strides[axis : axis + 1] = (
            (shape[axis] // part, part),
            (strides[axis] * part, strides[axis]),
        )
        return self.viewed(shape, strides)

    def broadcast_strides(self, shape: Sequence[int]) -> tuple[int, ...]:
        own = (stride * (length > 1) for length, stride in zip(self.shape, self.strides, strict=True))
        return (0,) * (len(shape) - len(self.shape)) + tuple(own)

    def viewed(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Array":
        return Array(self.address + offset, self.dtype, tuple(shape), tuple(strides), self.storage)


class Memory:
    def __init__(self) -> None:
        self._constants: dict[tuple[str, torch.dtype], torch.Tensor] = {}
        self._scratch: dict[tuple[int, int], torch.Tensor] = {}

    def constant(self, value: float, dtype: torch.dtype = torch.float32) -> Array:
        if (key := (repr(value), dtype)) not in self._constants:
            self._constants[key] = torch.tensor(value, dtype=dtype)
        return Array(address := self._constants[key].data_ptr(), dtype, (), (), address)

    def scratch(self, shape: Sequence[int], number: int = 0) -> Array:
        """Returns floats that hold their values only within one operator. Those of another `number` lie elsewhere."""
        if (key := (math.prod(shape), number)) not in self._scratch:
            self._scratch[key] = torch.empty(key[0])
        strides, address = (
            [4 * math.prod(shape[axis + 1 :]) for axis in range(len(shape))],
            self._scratch[key].data_ptr(),
        )
        return Array(address, torch.float32, tuple(shape), tuple(strides), address)
