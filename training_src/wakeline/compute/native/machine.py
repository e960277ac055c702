"""Compiles kernels for this processor, once in a process, and calls a table of them in one go."""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import llvmlite.binding as llvm
import numpy as np

from wakeline.compute.native.code import Code, Typed


class Kernel(Protocol):
    def write(self, code: Code) -> None: ...


class Call(NamedTuple):
    kernel: Kernel
    arguments: Sequence[int]


class Registers(NamedTuple):
    """Holds the floats in one vector, and the tile of a product that fills the processor's registers."""

    width: int
    rows: int
    vectors: int


class _Table(NamedTuple):
    """Its arguments are a count of calls, and for each its kernel, its own size in bytes, and its arguments."""

    def write(self, code: Code) -> None:
        with code.loop(0, code.argument(), 1, [Typed("ptr", code.offset("%all", 8))]) as loop:
            entry = loop.carried[0].name
            kernel, size = code.emit(f"load ptr, ptr {entry}"), code.emit(f"load i64, ptr {code.offset(entry, 8)}")
            code.lines.append(f"call void {kernel}(ptr {code.offset(entry, 16)})")
            loop.next = [code.offset(entry, size)]


_addresses: dict[Kernel, int] = {}
_lock = threading.Lock()


@functools.cache
def registers() -> Registers:
    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        return Registers(16, 8, 2)
    if features.get("avx"):
        return Registers(8, 6, 2)
    return Registers(4, 4, 2) if features.get("sse2") else Registers(4, 6, 4)  # Arm has twice as many.


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(*processor, opt=1, jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def _compile(kernels: Iterable[Kernel]) -> None:
    with _lock:
        new = {kernel: Code() for kernel in kernels if kernel not in _addresses}
        if not new:
            return
        names = [f"kernel{len(_addresses) + number}" for number in range(len(new))]
        for kernel, code in new.items():
            kernel.write(code)
        declared = set().union(*(code.declared for code in new.values()))
        _engine().add_module(llvm.parse_assembly("\n".join([*declared, *map(Code.text, new.values(), names)])))
        _engine().finalize_object()
        _addresses.update(zip(new, map(_engine().get_function_address, names), strict=True))


def runners(runs: Sequence[Sequence[Call]]) -> list[Callable[[], object]]:
    """Returns a function for each run of calls. Their caller keeps alive all memory that the calls name."""
    _compile([_Table(), *(call.kernel for calls in runs for call in calls)])
    run, made = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_addresses[_Table()]), []
    for calls in runs:
        table = [len(calls)]
        for kernel, arguments in calls:
            table += (_addresses[kernel], 8 * len(arguments) + 16, *arguments)
        made.append(functools.partial(run, np.array(table, np.int64).ctypes.data_as(ctypes.c_void_p)))
    return made  # type: ignore[return-value]
