"""Turns a batched matrix product into calls, in blocks that stay in the caches (Goto and van de Geijn 2008)."""

from collections.abc import Iterator
from typing import NamedTuple

from wakeline.compute.native.arrays import Array, Memory
from wakeline.compute.native.loops import Tiles
from wakeline.compute.native.machine import Call, registers
from wakeline.compute.native.sweeps import Map, folded, mapped

BLOCK_TERMS, BLOCK_FLOATS = 256, 2**16  # A panel stays in the first cache, and a block of rows in the second.
CROWDED_STRIDE, FEWEST_ROWS_TO_PACK = 512, 48  # Rows that lie a multiple of so many bytes apart evict one another.


class Product(NamedTuple):
    """Stands for `result = start + left @ right`. Each is [networks, rows, columns]."""

    result: Array
    start: Array
    left: Array
    right: Array
    rectified: bool = False

    def transposed(self) -> "Product":
        result, start, left, right = (own.permuted(0, 2, 1) for own in self[:4])
        return Product(result, start, right, left, self.rectified)

    def columns(self, first: int, count: int) -> "Product":
        result, start, right = (own.narrowed(2, first, count) for own in (self.result, self.start, self.right))
        return Product(result, start, self.left, right, self.rectified)


def multiplied(product: Product, memory: Memory) -> list[Call]:
    width, _, most = registers()
    _, rows, columns = product.result.shape
    if columns < width <= rows and product.left.strides[1] == 4:
        product, columns = product.transposed(), rows
    calls, first = list[Call](), 0
    if product.result.strides[2] == 4 and (product.right.strides[2] == 4 or product.result.shape[1] >= width):
        for vectors in (most, 1):
            if count := (columns - first) // (vectors * width) * vectors * width:
                calls += _in_tiles(product.columns(first, count), vectors, memory)
                first += count
    return calls + (_by_folding(product.columns(first, columns - first), memory) if first < columns else [])


def _by_folding(product: Product, memory: Memory) -> list[Call]:
    result, start, left, right, rectified = product
    calls = []
    if left.strides[2] == 4 and right.strides[1] != 4 and left.shape[1] >= FEWEST_ROWS_TO_PACK:
        packed = memory.scratch(right.permuted(0, 2, 1).shape).permuted(0, 2, 1)
        calls, right = mapped([Map("copy", packed, (right,))]), packed
    factors = left.with_axis(2), right.permuted(0, 2, 1).with_axis(1)
    calls += (
        folded("sum", "mul", result.with_axis(3), start.with_axis(3), factors, (*result.shape, left.shape[2])) or []
    )
    return calls + (mapped([Map("relu", result, (result,))]) if rectified else [])


def _in_tiles(product: Product, vectors: int, memory: Memory) -> Iterator[Call]:
    result, start, left, right, rectified = product
    (networks, rows, terms), (width, tile, _) = left.shape, registers()
    panel = vectors * width
    if start.strides[2] != 4 and any(start.strides):
        yield from mapped([Map("copy", result, (start,))])
        start = result
    elif start.strides[2] != 4:
        start = _repeated(start, panel, memory)
        yield from mapped([Map("copy", start.viewed([panel], [4]), (product.start.viewed([], []),))])
    result, right = (own.split(2, panel).permuted(0, 2, 1, 3) for own in (result, right))
    start = start if len(start.shape) == 4 else start.split(2, panel).permuted(0, 2, 1, 3)
    panels, is_crowded = result.shape[1], right.strides[2] % CROWDED_STRIDE == 0 and rows >= FEWEST_ROWS_TO_PACK
    packs = right.strides[3] != 4 or (is_crowded and terms >= FEWEST_ROWS_TO_PACK)
    block = BLOCK_FLOATS // min(terms, BLOCK_TERMS) // tile * tile + tile
    together = 1 if rows * terms >= BLOCK_FLOATS // 4 else networks
    for network in range(0, networks, together):
        for term in range(0, terms, BLOCK_TERMS):
            depth = min(BLOCK_TERMS, terms - term)
            own = [x.narrowed(0, network, together) for x in (result, result if term else start, left, right)]
            own[2:] = own[2].narrowed(2, term, depth).with_axis(1, panels), own[3].narrowed(2, term, depth)
            if packs:
                yield from mapped([Map("copy", packed := memory.scratch(own[3].shape), (own[3],))])
                own[3] = packed
            for first, count, height in _row_blocks(rows, block, tile):
                arguments = [together, panels, count, depth]
                for matrix in own[:3]:
                    outer, across, row, step = matrix.strides
                    arguments += (matrix.address + first * row, outer, across, height * row, row, step)
                arguments += (own[3].address, *own[3].strides[:2], 0, 0, own[3].strides[2])
                yield Call(Tiles(height, vectors, width, rectified and term + depth == terms), arguments)


def _repeated(start: Array, panel: int, memory: Memory) -> Array:
    """Returns room for one panel's row, as every row of every panel."""
    networks, rows, columns = start.shape
    return memory.scratch([panel], 1).viewed((networks, columns // panel, rows, panel), (0, 0, 0, 4))


def _row_blocks(rows: int, block: int, tile: int) -> Iterator[tuple[int, int, int]]:
    """Yields each block's first row, its count of tiles, and their height."""
    whole = rows // tile * tile
    yield from ((first, min(block, whole - first) // tile, tile) for first in range(0, whole, block))
    if whole < rows:
        yield whole, 1, rows - whole
