"""Joins a tape's operators into as few passes over memory, and as few calls from Python, as it can."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from wakeline.compute.native.arrays import Array, Memory
from wakeline.compute.native.machine import Call, runners
from wakeline.compute.native.operators import Work
from wakeline.compute.native.products import Product, multiplied
from wakeline.compute.native.sweeps import Map, mapped

FEWEST_TO_FUSE, MOST_FUSED = 2**15, 8  # Elements, and maps. Each fused pass is a kernel more to compile.


class Freed(NamedTuple):
    """Says that nothing reads this block again before it is written."""

    storage: int


class Repeated(NamedTuple):
    times: int
    steps: Sequence["Step"]


Step = Work | Freed | Repeated | Callable[[], object]


def compiled(steps: Sequence[Step], memory: Memory) -> list[Callable[[], object]]:
    parts = [[*own] for _, own in itertools.groupby(_calls(steps, memory), lambda step: type(step) is Call)]
    native = iter(runners([part for part in parts if type(part[0]) is Call]))  # type: ignore[misc]
    return [own for part in parts for own in ([next(native)] if type(part[0]) is Call else part)]  # type: ignore[misc]


def _calls(steps: Sequence[Step], memory: Memory) -> Iterator[Call | Callable[[], object]]:
    product: Product | None = None
    maps: list[Map] = []
    unneeded: set[int] = set()
    for step in (*steps, None):
        if isinstance(step, Freed):
            unneeded |= {place for place, own in enumerate(maps) if own.result.storage == step.storage}
            continue
        if product and isinstance(step, Map) and _rectifies(step, product.result):
            product = product._replace(rectified=True)
            continue
        if maps and isinstance(step, Map) and _joins(step, maps):
            maps.append(step)
            continue
        if maps and isinstance(step, Map) and _may_go_before(step, maps):
            yield from mapped([step])
            continue
        yield from multiplied(product, memory) if product else mapped(maps, unneeded) if maps else ()
        product, maps, unneeded = (
            step if isinstance(step, Product) else None,
            [step] if isinstance(step, Map) else [],
            set(),
        )
        if isinstance(step, Repeated):
            yield from compiled(step.steps, memory) * step.times
        elif step and not product and not maps:
            yield step  # type: ignore[misc]


def _rectifies(step: Map, result: Array) -> bool:
    own = step.result
    return step.formula == "relu" and step.arguments == (own,) and result in (own, own.with_axis(0))


def _may_go_before(step: Map, maps: Sequence[Map]) -> bool:
    """Says whether it is a lone number that has nothing to do with a long pass, which it would else cut in two."""
    if step.result.size > 1 or maps[0].result.size < FEWEST_TO_FUSE:
        return False
    pairs = [pair for one in maps for pair in ((one, step), (step, one))]
    return not any(own and own.storage == a.result.storage for a, b in pairs for own in (b.result, *b.arguments))


def _joins(step: Map, maps: Sequence[Map]) -> bool:
    """Memory that one of them writes has to be the very same elements to all of them."""
    first = maps[0]
    if step.result.shape != first.result.shape or first.result.size < FEWEST_TO_FUSE or len(maps) == MOST_FUSED:
        return False
    every = [*maps, step]
    arrays = {own for one in every for own in (one.result, *one.arguments) if own}
    is_aliased = any(own.storage == one.result.storage and own != one.result for one in every for own in arrays)
    is_unrounded = all(one.result.dtype == torch.float32 for one in maps)  # Their results stay in registers.
    return step.kind == first.kind == "float" and is_unrounded and not is_aliased
