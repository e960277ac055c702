"""Moves blocks of memory onto a stack and back, for the gradient of a loop."""

from typing import NamedTuple

from wakeline.compute.native.code import Code


class Stacking(NamedTuple):
    """Its arguments are the addresses of the stack's height, of its bottom and of the block, and the block's size."""

    pushes: bool

    def write(self, code: Code) -> None:
        height, bottom, block, size = map(code.argument, ("ptr", "ptr", "ptr", "i64"))
        before = code.emit(f"load i64, ptr {height}")
        after = code.emit(f"{'add' if self.pushes else 'sub'} i64 {before}, {size}")
        code.lines.append(f"store i64 {after}, ptr {height}")
        source, target = (block, code.offset(bottom, before)) if self.pushes else (code.offset(bottom, after), block)
        start: str | int = 0
        for step in (64, 1):
            with code.loop(start, size, step) as loop:
                moved = code.emit(f"load <{step} x i8>, ptr {code.offset(source, loop.index)}, align 1")
                code.lines.append(f"store <{step} x i8> {moved}, ptr {code.offset(target, loop.index)}, align 1")
            start = loop.index
