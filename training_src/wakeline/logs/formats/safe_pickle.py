"""Reads a pickle of numbers, lists, dicts and NumPy arrays, and runs no code.

The few NumPy names that such a file needs stand for checked builders here, and any other is refused.
"""

import io
import pickle
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from wakeline_core.errors import quoted

NUMBER_TYPE = re.compile(r"f[248]|[iu][1248]|b1")
DAMAGE = (
    pickle.UnpicklingError,
    struct.error,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    OverflowError,
    MemoryError,
)


class Forbidden(Exception):
    pass


class _Dtype:
    __slots__ = ("dtype",)

    def __init__(self, code: object, *_: object) -> None:
        if not isinstance(code, str) or not NUMBER_TYPE.fullmatch(code):
            raise Forbidden("an array that is not of numbers")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if state[1] == ">" else "<")


class PickledArray:
    __slots__ = ("values",)

    def __init__(self, data: Any = b"", dtype: Any = None, shape: Any = (0,), order: Any = "C") -> None:
        if not isinstance(data, bytes | bytearray):
            raise ValueError("an array has no bytes")
        self.values = np.frombuffer(data, dtype.dtype if dtype else float).reshape(shape, order=order)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, dtype, fortran, data = state
        self.values = PickledArray(data, dtype, shape, "F" if fortran else "C").values


class _Builder:
    """Has no attribute that a pickle could set."""

    __slots__ = ("_build",)

    def __init__(self, build: Callable[..., object]) -> None:
        self._build = build

    def __call__(self, *arguments: object) -> object:
        return self._build(*arguments)

    def __setstate__(self, state: object) -> None:
        raise ValueError("it changes a function")


class ArrayUnpickler(pickle._Unpickler):
    """This builds on Python's own unpickler: the one in C allocates whatever a damaged index or length asks for."""

    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012 - as in the base class
    memo: dict[int, object]

    def __init__(self, content: bytes) -> None:
        super().__init__(stream := io.BytesIO(content))
        self.source, self._content, self._encodable = stream, content, len(content)
        builders: dict[str, Callable[..., object]] = {
            "multiarray._reconstruct": lambda *_: PickledArray(),
            "multiarray.scalar": lambda dtype, data: PickledArray(data, dtype, ()).values.item(),
            "numeric._frombuffer": PickledArray,
        }
        builders = {f"numpy.{core}.{name}": build for name, build in builders.items() for core in ("core", "_core")}
        builders |= {"numpy.dtype": _Dtype, "numpy.ndarray": lambda *_: None, "_codecs.encode": self._encode}
        self._builders = {name: _Builder(build) for name, build in builders.items()}

    def find_class(self, module: str, name: str) -> Any:
        if self.source.tell() == len(self._content) and not self._content.endswith(pickle.STOP):
            raise EOFError("it ends inside a name")
        if f"{module}.{name}" not in self._builders:
            raise Forbidden(quoted(f"{module}.{name}"))
        return self._builders[f"{module}.{name}"]

    def _encode(self, text: Any, encoding: object) -> bytes:
        """Decodes bytes as protocol 2 spells them."""
        self._encodable -= len(text)
        if encoding != "latin1" or self._encodable < 0:
            raise ValueError("it decodes to more than it holds")
        return text.encode("latin1")

    def _load_bytearray(self: Any) -> None:
        self.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray
