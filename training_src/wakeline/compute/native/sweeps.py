"""Turns formulas over arrays into calls: it merges their axes, and lays the vector along the one that is cheapest."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from wakeline.compute.native.arrays import STORED, Array
from wakeline.compute.native.loops import OUTER_LOOPS, SIZES, Access, Statement, Sweep
from wakeline.compute.native.machine import Call, registers

GATHERED_WIDTH, GATHERED_COST, LOOP_COST = 4, 4, 3  # The costs are in loads of a whole vector.
CHAINS = 4  # Vectors that a fold keeps under way, since one addition has to wait for the one before.


class Map(NamedTuple):
    formula: str
    result: Array
    arguments: tuple[Array | None, ...]

    @property
    def kind(self) -> str:
        """Gives what it computes in. A double holds every index exactly, and one that is a number adds no digits."""
        wide = (torch.float64, torch.int64)
        needs = self.arguments if self.result.dtype == torch.bool else ()
        return "double" if any(own and own.dtype in wide for own in (self.result, *needs)) else "float"


class _Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # For each operand.


class _Plan(NamedTuple):
    kernel: Sweep
    counts: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]  # For each operand.
    offsets: list[tuple[int, ...]]  # One call for each, where there are more axes than loops.

    def calls(self, operands: Sequence[Array], *last: int) -> list[Call]:
        made = []
        for offsets in self.offsets:
            arguments = list(self.counts)
            for operand, offset, strides in zip(operands, offsets, self.strides, strict=True):
                arguments += (operand.address + offset, *strides)
            made.append(Call(self.kernel, [*arguments, *last]))
        return made


def mapped(maps: Sequence[Map], unneeded: Collection[int] = ()) -> list[Call]:
    """Runs maps of one shape and kind in one pass. The results at the places `unneeded` are not stored."""
    operands = list(dict.fromkeys(own for one in maps for own in (one.result, *one.arguments) if own))
    if len(maps) == 1:  # So that equal operands make no kernel of their own.
        operands = [maps[0].result, *filter(None, maps[0].arguments)]
        places = itertools.count(1)
        statements = [Statement(maps[0].formula, 0, tuple(own and next(places) for own in maps[0].arguments))]
    else:
        statements = [
            Statement(formula, operands.index(result), tuple(x and operands.index(x) for x in given), n not in unneeded)
            for n, (formula, result, given) in enumerate(maps)
        ]
    shape = maps[0].result.shape
    layout = tuple((own.dtype, own.broadcast_strides(shape)) for own in operands)
    return _map_plan(maps[0].kind, tuple(statements), shape, layout).calls(operands)


def folded(
    fold: str, formula: str, result: Array, start: Array, arguments: Sequence[Array], shape: Sequence[int]
) -> list[Call] | None:
    """Folds over each axis of `shape` in which `result` has one element. None if those axes do not merge."""
    operands = [result, start, *arguments]
    layout = tuple((own.dtype, own.broadcast_strides(shape)) for own in operands)
    plan = _fold_plan(fold, formula, tuple(shape), layout)
    return plan and plan.calls(operands)


def gathered(result: Array, source: Array, axis: int, index: Array) -> list[Call]:
    layout = (
        (result.dtype, result.broadcast_strides(result.shape)),
        (source.dtype, source.broadcast_strides(result.shape)),
    )
    plan = _gather_plan(result.shape, layout, axis)
    return plan.calls([result, source], index.address, source.shape[axis] - 1, source.strides[axis])


Layout = tuple[tuple[torch.dtype, tuple[int, ...]], ...]


@functools.lru_cache(4096)
def _map_plan(kind: str, statements: tuple[Statement, ...], shape: tuple[int, ...], layout: Layout) -> _Plan:
    axes, stored = _merged(_axes(shape, layout), len(layout)), [STORED[dtype] for dtype, _ in layout]
    inner = min(axes, key=lambda axis: _cost(axis, stored) / axis.length)
    accesses = _accesses(inner, stored)
    return _plan(Sweep(kind, _width(accesses), accesses, statements), _without(axes, inner), inner)


@functools.lru_cache(4096)
def _fold_plan(fold: str, formula: str, shape: tuple[int, ...], layout: Layout) -> _Plan | None:
    every, stored = _axes(shape, layout), [STORED[dtype] for dtype, _ in layout]
    kept, (deep, *more) = (_merged([x for x in every if bool(x.strides[0]) == y], len(layout)) for y in (True, False))
    if more:
        return None
    inner = min(kept, key=lambda axis: _cost(axis, stored, 2) / axis.length)
    along = (_cost(deep, stored, 2) + 2 * LOOP_COST) / deep.length < _cost(inner, stored, 2) / inner.length
    inner = kept[-1] if along else inner
    accesses = _accesses(vector := deep if along else inner, stored)
    width = _width(accesses[2:])
    if width > GATHERED_WIDTH and vector.length % (CHAINS * width) == 0:
        width *= CHAINS
    kind = "double" if stored[0] in ("double", "i64") else "float"
    kernel = Sweep(kind, width, accesses, (Statement(formula, 0, tuple(range(2, len(layout)))),), fold, along)
    return _plan(kernel, _without(kept, inner), inner, deep)


@functools.lru_cache(4096)
def _gather_plan(shape: tuple[int, ...], layout: Layout, axis: int) -> _Plan:
    every = _axes(shape, layout)
    rows = every.pop(axis)
    *outer, inner = _merged(every, 2)
    stored = ["double" if dtype == torch.int64 else STORED[dtype] for dtype, _ in layout]  # Their bits are only moved.
    accesses, kind = _accesses(inner, stored), "double" if stored[0] == "double" else "float"
    kernel = Sweep(kind, _width(accesses), accesses, (Statement("copy", 0, (1,)),), indexed=True)
    return _plan(kernel, [*outer, _Axis(rows.length, (rows.strides[0], 0))], inner)


def _axes(shape: Sequence[int], layout: Layout) -> list[_Axis]:
    return list(map(_Axis, shape, zip(*(strides for _, strides in layout), strict=True)))


def _merged(axes: Sequence[_Axis], operands: int) -> list[_Axis]:
    """Returns at least one axis, the innermost last. Two that every operand steps through evenly become one."""
    merged: list[_Axis] = []
    for axis in sorted((axis for axis in axes if axis.length != 1), key=lambda axis: axis.strides, reverse=True):
        if merged and merged[-1].strides == tuple(stride * axis.length for stride in axis.strides):
            axis = _Axis(merged.pop().length * axis.length, axis.strides)
        merged.append(axis)
    return merged or [_Axis(1, (0,) * operands)]


def _without(axes: Sequence[_Axis], inner: _Axis) -> list[_Axis]:
    return [axis for axis in axes if axis is not inner]


def _accesses(axis: _Axis, stored: Sequence[str]) -> tuple[Access, ...]:
    if axis.length < GATHERED_WIDTH:  # No vector is used, so one kernel serves all.
        return tuple(Access(own, None) for own in stored)
    return tuple(Access(x, {0: 0, SIZES[x]: 1}.get(y)) for x, y in zip(stored, axis.strides, strict=True))


def _width(accesses: Sequence[Access]) -> int:
    return GATHERED_WIDTH if any(own.stride is None for own in accesses) else registers().width


def _cost(axis: _Axis, stored: Sequence[str], first: int = 0) -> float:
    accesses = _accesses(axis, stored)[first:]
    vectors, rest = divmod(axis.length, _width(accesses))
    return LOOP_COST + rest * len(accesses) + vectors * sum(GATHERED_COST if x.stride is None else 1 for x in accesses)


def _plan(kernel: Sweep, outer: Sequence[_Axis], inner: _Axis, deep: _Axis | None = None) -> _Plan:
    idle = _Axis(1, (0,) * len(inner.strides))
    unrolled, axes = outer[:-OUTER_LOOPS], [*([idle] * OUTER_LOOPS + [*outer])[-OUTER_LOOPS:], inner, deep or idle]
    offsets = [
        tuple(
            sum(map(math.prod, zip(turns, (x.strides[n] for x in unrolled), strict=True)))
            for n in range(len(idle.strides))
        )
        for turns in itertools.product(*(range(axis.length) for axis in unrolled))
    ]
    return _Plan(
        kernel, tuple(axis.length for axis in axes), tuple(zip(*(x.strides for x in axes), strict=True)), offsets
    )
