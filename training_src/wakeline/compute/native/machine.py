"""Compiles kernels for this processor, keeps them for the next run, and calls a table of them in one go."""

import ctypes
import functools
import hashlib
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import llvmlite.binding as llvm
import numpy as np
from platformdirs import user_cache_path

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
def _compiler() -> tuple[Any, Any, str]:
    """Returns what compiles, what loads the result, and all that the result depends on beside its source."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, processor = llvm.get_process_triple(), (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    machines = [llvm.Target.from_triple(target).create_target_machine(*processor, opt=1, jit=True) for _ in range(2)]
    loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machines[1])  # It takes its machine for its own.
    return machines[0], loader, repr((target, processor, llvm.llvm_version_info))


def _load(kernels: Iterable[Kernel]) -> None:
    machine, loader, made_for = _compiler()
    names = {}
    for kernel in {kernel for kernel in kernels if kernel not in _addresses}:
        kernel.write(code := Code())
        names[kernel] = name = "k" + hashlib.sha256(f"{made_for}{kernel}{code.text('')}".encode()).hexdigest()[:40]
        if not (made := _kept(name)):
            _keep(name, made := machine.emit_object(llvm.parse_assembly(code.text(name))))
        loader.add_object_file(llvm.ObjectFileRef.from_data(made))
    if names:
        loader.finalize_object()
    _addresses.update({kernel: loader.get_function_address(name) for kernel, name in names.items()})


def _file_of(name: str) -> Path:
    return user_cache_path("wakeline") / "kernels" / name


def _kept(name: str) -> bytes | None:
    with suppress(OSError):
        digest, made = (content := _file_of(name).read_bytes())[:32], content[32:]
        return made if hashlib.sha256(made).digest() == digest else None
    return None


def _keep(name: str, made: bytes) -> None:
    """It is only a cache. A file that is torn fails its digest, and where none can be written each run compiles."""
    with suppress(OSError):
        _file_of(name).parent.mkdir(0o700, parents=True, exist_ok=True)
        _file_of(name).write_bytes(hashlib.sha256(made).digest() + made)


def runners(runs: Sequence[Sequence[Call]]) -> list[Callable[[], object]]:
    """Returns a function for each run of calls. Their caller keeps alive all memory that the calls name."""
    with _lock:
        _load([_Table(), *(call.kernel for calls in runs for call in calls)])
    run, made = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_addresses[_Table()]), []
    for calls in runs:
        table = [len(calls)]
        for kernel, arguments in calls:
            table += (_addresses[kernel], 8 * len(arguments) + 16, *arguments)
        made.append(functools.partial(run, np.array(table, np.int64).ctypes.data_as(ctypes.c_void_p)))
    return made  # type: ignore[return-value]
