"""Runs formulas down NumPy arrays one row after another, so that a row may depend on the one before it."""

import numpy as np

from wakeline.compute.native.loops import Access, Statement, Sweep
from wakeline.compute.native.machine import Call, registers, runners

_STORED = {np.dtype(float): "double", np.dtype(bool): "i8"}


def run_down_rows(statements: tuple[Statement, ...], *operands: np.ndarray) -> None:
    """Each operand is broadcast to the first one's [rows, columns], and has its columns next to one another."""
    rows, columns = shape = operands[0].shape
    views = [np.broadcast_to(own, shape) for own in operands]
    accesses = tuple(Access(_STORED[own.dtype], int(own.shape[1] == columns)) for own in operands)
    arguments = [1, 1, rows, columns, 1]
    for view in views:
        arguments += (view.ctypes.data, 0, 0, *view.strides, 0)
    runners([[Call(Sweep("double", registers().width // 2, accesses, statements), arguments)]])[0]()
