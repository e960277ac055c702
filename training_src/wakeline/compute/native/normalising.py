"""Runs layer normalisation with its ReLU, or their gradient, a whole row at a time."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from wakeline.compute.kernels import LAYER_NORM_EPSILON
from wakeline.compute.native.code import Code, Vector
from wakeline.compute.native.formulas import FORMULAS


class NormalisedRows(NamedTuple):
    """Its arguments are the count of rows, and the addresses of the result, the input and any gradient."""

    vectors: int
    width: int
    is_backward: bool

    def write(self, code: Code) -> None:
        rows, pointers = code.argument(), [code.argument("ptr") for _ in range(2 + self.is_backward)]
        size, vector = 4 * self.width, Vector(code, "float", self.width, "")
        with code.stepping(rows, pointers, [str(size * self.vectors)] * len(pointers)) as (_, pointers):
            result, *given = ([code.offset(own, size * n) for n in range(self.vectors)] for own in pointers)
            x = [vector.loaded(own) for own in given[0]]
            mean = _mean(x)
            x = [own - mean for own in x]
            scale = FORMULAS["rsqrt"](_mean([own * own for own in x]) + LAYER_NORM_EPSILON)
            if not self.is_backward:
                for own, pointer in zip(x, result, strict=True):
                    FORMULAS["relu"](own * scale).store(pointer)
                return
            passed = [(own <= 0).choose(0, vector.loaded(pointer)) for own, pointer in zip(x, given[1], strict=True)]
            level, slope = _mean(passed), _mean(list(map(operator.mul, passed, x))) * scale * scale
            for own, gradient, pointer in zip(x, passed, result, strict=True):
                ((gradient - own.times_plus(slope, level)) * scale).store(pointer)


def _mean(row: Sequence[Vector]) -> Vector:
    """Gives it in every lane. Four sums are under way at once, since an addition waits for the one before."""
    chains = [functools.reduce(operator.add, row[first::4]) for first in range(min(4, len(row)))]
    total = functools.reduce(operator.add, chains)
    for power in range(total.width.bit_length() - 1):
        total += total.shuffled(total, [lane ^ 2**power for lane in range(total.width)])
    return total * (1 / (len(row) * total.width))
