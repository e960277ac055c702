"""RLlib's packed columns: base64 of an LZ4 frame of a pickled NumPy array.

The pickle is never loaded. Its opcodes are only listed, to find the array's bytes, type and shape.
"""

import base64
import io
import math
import pickletools
import re
from typing import Any, NamedTuple

import lz4.frame
import numpy as np

MOST_PACKED_BYTES = 2**28
_MOST_OPCODES = 200
NUMBER_TYPE = re.compile(r"f[248]|[iu][1248]|b1")
_ARRAY_WORDS = re.compile(
    r"numpy(\._?core\.(numeric|multiarray))?|_frombuffer|_reconstruct|ndarray|dtype|[<>|=CF]"
    r"|numpy\._?core\.multiarray _reconstruct|numpy ndarray|numpy dtype"
)
_BOOKKEEPING = {"MEMOIZE", "BINPUT", "LONG_BINPUT", "FRAME"}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class _Layout(NamedTuple):
    head: bytes  # The pickle before the array's bytes,
    tail: bytes  # and after them.
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool


# By the pickle's length. A file's lines differ only in the array's bytes, and listing opcodes is slow.
_known_layouts: dict[int, _Layout] = {}


def is_packed(cell: object) -> bool:
    return isinstance(cell, str) and cell.startswith("BCJNG")  # LZ4's magic number, in base64.


def unpack(text: str) -> np.ndarray:
    """Raises ValueError for anything but one array of numbers."""
    try:
        frame = lz4.frame.LZ4FrameDecompressor()
        pickled = frame.decompress(base64.b64decode(text), max_length=_unpacked_size_bound(text))
    except RuntimeError:
        raise ValueError("it is not LZ4 data") from None
    if not frame.eof:
        raise ValueError(f"it is cut short, or unpacks to more than {MOST_PACKED_BYTES >> 20} MiB")
    layout = _known_layouts.get(len(pickled))
    if not (layout and pickled.startswith(layout.head) and pickled.endswith(layout.tail)):
        if len(_known_layouts) > 64:
            _known_layouts.clear()
        layout = _known_layouts[len(pickled)] = _layout(pickled)
    values = np.frombuffer(pickled, layout.dtype, math.prod(layout.shape), offset=len(layout.head))
    return values.reshape(layout.shape, order="F" if layout.fortran else "C")


def _unpacked_size_bound(text: str) -> int:
    """The decompressor allocates this much, so it is kept to what LZ4's best ratio (255) allows."""
    return min(255 * len(text), MOST_PACKED_BYTES)


def _layout(pickled: bytes) -> _Layout:
    opcodes: list[tuple[str, Any]] = []
    stream, data_end = io.BytesIO(pickled), 0
    for opcode, argument, _ in pickletools.genops(stream):
        if isinstance(argument, bytes | bytearray):
            data_end = stream.tell()
        if opcode.name not in _BOOKKEEPING:
            opcodes.append((opcode.name, argument))
        if len(opcodes) > _MOST_OPCODES:
            raise ValueError("it holds something other than one array of numbers")
    words = [argument for _, argument in opcodes if isinstance(argument, str)]
    types = [word for word in words if not _ARRAY_WORDS.fullmatch(word)]
    buffers = [argument for _, argument in opcodes if isinstance(argument, bytes | bytearray)]
    shapes = [shape for end in range(len(opcodes)) if (shape := _integer_tuple(opcodes, end))]
    if len(types) != 1 or not NUMBER_TYPE.fullmatch(types[0]) or not buffers or not shapes:
        raise ValueError("it holds something other than one array of numbers")
    # Protocol 5 names the order; earlier protocols put a flag just before the bytes.
    flag = opcodes[max(index for index, (_, argument) in enumerate(opcodes) if argument is buffers[-1]) - 1]
    dtype = np.dtype((">" if ">" in words else "<") + types[0])
    if math.prod(shapes[-1]) * dtype.itemsize != len(buffers[-1]):
        raise ValueError("its shape does not match its bytes")
    head, tail = pickled[: data_end - len(buffers[-1])], pickled[data_end:]
    return _Layout(head, tail, dtype, shapes[-1], "F" in words or flag[0] == "NEWTRUE")


def _integer_tuple(opcodes: list[tuple[str, Any]], end: int) -> tuple[int, ...] | None:
    """The tuple that the opcode at `end` closes, if it holds only integers."""
    name = opcodes[end][0]
    if name != "TUPLE" and name not in _TUPLE_SIZES:
        return None
    start = end
    while start > 0 and opcodes[start - 1][0].startswith("BININT"):
        start -= 1
    items = tuple(argument for _, argument in opcodes[start:end])
    if name == "TUPLE":
        return items if opcodes[start - 1][0] == "MARK" else None
    return items[-_TUPLE_SIZES[name] :] if len(items) >= _TUPLE_SIZES[name] else None
