"""Copies a matrix to the other order of its axes, in squares that are turned within the registers."""

from typing import NamedTuple

from wakeline.compute.native.arrays import Array
from wakeline.compute.native.code import Code, Vector
from wakeline.compute.native.machine import Call, registers
from wakeline.compute.native.sweeps import Map, mapped


class Squares(NamedTuple):
    """Its arguments are the counts of squares along a row of the result and down it, and then the address and the
    stride of the result and of the source.
    """

    side: int

    def write(self, code: Code) -> None:
        across, down = code.argument(), code.argument()
        (result, row), (source, column) = ((code.argument("ptr"), code.argument()) for _ in range(2))
        rows, columns = ([code.times(own, n) if n else 0 for n in range(self.side + 1)] for own in (row, column))
        size, lanes = str(4 * self.side), range(self.side)
        with (
            code.stepping(across, [result, source], [size, str(columns[-1])]) as (_, pointers),
            code.stepping(down, pointers, [str(rows[-1]), size]) as (_, (result, source)),
        ):
            square = [Vector(code, "float", self.side, "").loaded(code.offset(source, own)) for own in columns[:-1]]
            for bit in (2**power for power in range(self.side.bit_length() - 1)):
                # Each round swaps one bit of an element's row with the same bit of its column.
                square = [
                    square[n & ~bit].shuffled(
                        square[n | bit], [(lane & ~bit | n & bit) + self.side * bool(lane & bit) for lane in lanes]
                    )
                    for n in lanes
                ]
            for own, offset in zip(square, rows, strict=False):
                own.store(code.offset(result, offset))


def copied(result: Array, source: Array) -> list[Call]:
    """Both are matrices of floats, and the result's rows are adjacent."""
    side, (rows, columns) = min(registers().width, 8), result.shape
    if source.strides[0] != 4 or rows % side or columns % side:
        return mapped([Map("copy", result, (source,))])
    counts = columns // side, rows // side
    return [Call(Squares(side), [*counts, result.address, result.strides[0], source.address, source.strides[1]])]
