"""Turns a batched matrix product into calls, in blocks that stay in the caches (Goto and van de Geijn 2008)."""

import functools
import itertools
import timeit
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from wakeline.compute.native.arrays import Array, Memory
from wakeline.compute.native.loops import Tiles
from wakeline.compute.native.machine import Call, registers, runners
from wakeline.compute.native.sparse import SparseRows
from wakeline.compute.native.sweeps import Map, folded, mapped
from wakeline.compute.native.transposing import copied

BLOCK_TERMS, BLOCK_FLOATS = 256, 2**16  # A panel stays in the first cache, and a block of rows in the second.
CROWDED_STRIDE, FEWEST_ROWS_TO_PACK = 512, 48  # Rows that lie a multiple of so many bytes apart evict one another.
OVERHEAD = 0.1  # What the sparse kernel takes for a matrix of zeros, as a share of what a full one adds to that.


class Product(NamedTuple):
    """Stands for `result = start + left @ right`. Each is [networks, rows, columns]."""

    result: Array
    start: Array
    left: Array
    right: Array
    rectified: bool = False
    density: float = 1.0  # The share of `left` that was not zero when it was recorded.

    def transposed(self) -> "Product":
        result, start, left, right = (own.permuted(0, 2, 1) for own in self[:4])
        return Product(result, start, right, left, self.rectified)

    def columns(self, first: int, count: int) -> "Product":
        result, start, right = (own.narrowed(2, first, count) for own in (self.result, self.start, self.right))
        return Product(result, start, self.left, right, self.rectified)


def multiplied(product: Product, memory: Memory) -> list[Call]:
    """Takes the kernel that is fastest on this processor for a product with so many zeros."""
    (_, rows, terms), result, width = product.left.shape, product.result, registers().width
    fits = terms % 64 == result.shape[2] % width == 0 and min(rows, result.shape[2]) >= FEWEST_ROWS_TO_PACK
    if fits and product.density < 1 and result.strides[2] == 4:
        kernel, share = _fastest_sparse(width)
        if share * (OVERHEAD + product.density) < OVERHEAD + 0.5:
            return list(_skipping_zeros(product, kernel, memory))
    return _dense(product, memory)


@functools.cache
def _fastest_sparse(width: int) -> tuple[SparseRows, float]:
    """Returns it with its time as a share of the dense kernel's, where half are zeros. That takes 10 ms to find.

    Eight sums or more keep a core busy, and a packed block has to leave room in a first cache of 32 or 48 KiB.
    """
    kernels = [
        SparseRows(vectors, width, terms) for vectors, terms in ([(8, 64), (8, 32)] if width > 8 else [(12, 64)])
    ]
    memory, values = Memory(), np.random.default_rng(0).standard_normal((3, 1, 256, 256), np.float32).clip(0)
    result, left, right = (Array(own.ctypes.data, torch.float32, own.shape, own.strides) for own in values)
    product = Product(result, memory.constant(0.0).viewed(result.shape, (0, 0, 0)), left, right)
    runs = runners([_dense(product, memory), *(list(_skipping_zeros(product, own, memory)) for own in kernels)])
    dense, *sparse = np.min([[timeit.timeit(run, number=1) for run in runs] for _ in range(12)], axis=0)
    return kernels[np.argmin(sparse)], min(sparse) / dense


def _skipping_zeros(product: Product, kernel: SparseRows, memory: Memory) -> Iterator[Call]:
    result, start, left, right, rectified, _ = product
    if start.strides[2] != 4 and any(start.strides):
        yield from mapped([Map("copy", result, (start,))])
        start = result
    elif start.strides[2] != 4:
        yield from mapped([Map("copy", row := memory.scratch(result.shape[2:], 1), (start.viewed([], []),))])
        start = row.viewed(start.shape, (0, 0, 4))
    kernel = kernel._replace(rectified=rectified)
    for network in range(result.shape[0]):
        yield from kernel.calls(result.at(network), start.at(network), left.at(network), right.at(network), memory)


def _dense(product: Product, memory: Memory) -> list[Call]:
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
    result, start, left, right, rectified, *_ = product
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
    result, start, left, right, rectified, *_ = product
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
                yield from _packed(packed := memory.scratch(own[3].shape), own[3])
                own[3] = packed
            for first, count, height in _row_blocks(rows, block, tile):
                arguments = [together, panels, count, depth]
                for matrix in own[:3]:
                    outer, across, row, step = matrix.strides
                    arguments += (matrix.address + first * row, outer, across, height * row, row, step)
                arguments += (own[3].address, *own[3].strides[:2], 0, 0, own[3].strides[2])
                yield Call(Tiles(height, vectors, width, rectified and term + depth == terms), arguments)


def _packed(packed: Array, panels: Array) -> list[Call]:
    """Both are [networks, panels, terms, columns]."""
    if panels.strides[2] != 4 or panels.shape[2] < FEWEST_ROWS_TO_PACK:
        return mapped([Map("copy", packed, (panels,))])
    places = itertools.product(*map(range, panels.shape[:2]))
    return [call for one, panel in places for call in copied(packed.at(one).at(panel), panels.at(one).at(panel))]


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
