"""Multiplies by a matrix that is largely zeros, as what a ReLU gives and passes back is, and skips those.

Terms are added in the order of the dense kernel, so the two give the same finite numbers, and either may be chosen.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from wakeline.compute.native.arrays import Array, Memory
from wakeline.compute.native.code import Code, Typed, Vector
from wakeline.compute.native.formulas import FORMULAS
from wakeline.compute.native.machine import Call
from wakeline.compute.native.transposing import copied

BLOCK_ROWS = 256  # Their results stay in the second cache from one block of terms to the next.


class SparseRows(NamedTuple):
    """Computes `result = start + left @ right` for one panel of columns and one block of terms, a row at a time.

    The block of `right` is packed so that it stays in the first cache, and a row's terms that are not zero are the
    bits of one integer. Its arguments are the count of rows, and each of the four matrices' address and row stride.
    """

    vectors: int
    width: int
    terms: int
    rectified: bool = False

    def write(self, code: Code) -> None:
        rows, given = code.argument(), [(code.argument("ptr"), code.argument()) for _ in range(4)]
        (*pointers, right), (*strides, right_stride) = zip(*given, strict=True)
        packed, last = code.emit(f"alloca i8, i64 {self.terms * self._size}, align 64"), code.emit(f"sub i64 {rows}, 1")
        with code.stepping(str(self.terms), [right, packed], [right_stride, str(self._size)]) as (_, (right, to)):
            self._store(self._loaded(code, right), to)
        with code.loop(0, rows, 1, [*(Typed("ptr", own) for own in pointers), self._bits(code, pointers[2])]) as loop:
            result, start, left, bits = names = [own.name for own in loop.carried]
            loop.next = list(map(code.offset, names, strides))
            # The next row's bits are found early, since the processor cannot foresee where this row's loop ends.
            has_next = code.emit(f"icmp slt i64 {loop.index}, {last}")
            loop.next.append(self._bits(code, code.emit(f"select i1 {has_next}, ptr {loop.next[2]}, ptr {left}")).name)
            totals = self._summed(self._loaded(code, start), Typed("i64", bits), left, packed)
            self._store([FORMULAS["relu"](own) if self.rectified else own for own in totals], result)

    @property
    def _size(self) -> int:
        return 4 * self.vectors * self.width

    def _loaded(self, code: Code, pointer: str) -> list[Vector]:
        vector = Vector(code, "float", self.width, "")
        return [vector.loaded(code.offset(pointer, place)) for place in range(0, self._size, 4 * self.width)]

    def _store(self, row: list[Vector], pointer: str) -> None:
        for place, own in enumerate(row):
            own.store(own.code.offset(pointer, 4 * self.width * place))

    def _bits(self, code: Code, pointer: str) -> Typed:
        is_set = Vector(code, "float", self.terms, "").loaded(pointer).compared("une", 0)
        bits = code.emit(f"bitcast {is_set.typed} to i{self.terms}")
        return Typed("i64", bits if self.terms == 64 else code.emit(f"zext i{self.terms} {bits} to i64"))

    def _summed(self, totals: list[Vector], bits: Typed, left: str, packed: str) -> list[Vector]:
        code, vector = totals[0].code, totals[0]
        with code.loop(0, code.call("ctpop.i64", "i64", bits), 1, [bits, *(own.typed for own in totals)]) as loop:
            bits, totals = loop.carried[0], [vector.named(own.name) for own in loop.carried[1:]]
            term = code.call("cttz.i64", "i64", bits, Typed("i1", "true"))
            factor = code.emit(f"load float, ptr {code.offset(left, code.times(term, 4))}")
            factors = vector.named(code.spread(factor, "float", self.width))
            row = self._loaded(code, code.offset(packed, code.times(term, self._size)))
            loop.next = [code.emit(f"and {bits}, {code.emit(f'sub {bits}, 1')}")]
            loop.next += [own.name for own in map(factors.times_plus, row, totals)]
        return totals

    def calls(self, result: Array, start: Array, left: Array, right: Array, memory: Memory) -> Iterator[Call]:
        """Each matrix is one network's, in whole vectors and blocks. No panel is wider than this kernel's."""
        (rows, terms), vectors = left.shape, result.shape[1] // self.width
        panels = math.ceil(vectors / self.vectors)
        edges = [vectors * panel // panels for panel in range(panels + 1)]
        if right.strides[1] != 4:
            yield from copied(turned := memory.scratch(right.shape, 2), right)
            right = turned
        for first in range(0, rows, BLOCK_ROWS):
            count = min(BLOCK_ROWS, rows - first)
            for term in range(0, terms, self.terms):
                block = left.narrowed(0, first, count).narrowed(1, term, self.terms)
                if block.strides[1] != 4:
                    yield from copied(turned := memory.scratch(block.shape, 3), block)
                    block = turned
                parts, is_last = (
                    ((result, first), (result if term else start, first), (right, term)),
                    term + self.terms == terms,
                )
                for edge, end in itertools.pairwise(edges):
                    own = [(x.address + row * x.strides[0] + 4 * edge * self.width, x.strides[0]) for x, row in parts]
                    kernel = SparseRows(end - edge, self.width, self.terms, self.rectified and is_last)
                    yield Call(kernel, [count, *own[0], *own[1], block.address, block.strides[0], *own[2]])
