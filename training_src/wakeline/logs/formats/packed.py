"""Reads RLlib's packed columns: base64 of an LZ4 frame of a pickled NumPy array."""

import base64
from typing import Any, NamedTuple

import lz4.frame
import numpy as np

from wakeline.logs.formats.safe_pickle import DAMAGE, ArrayUnpickler, Forbidden, PickledArray
from wakeline.logs.formats.table import MOST_ELEMENTS, flattened

MOST_PACKED_BYTES = 2**28  # Of one column, unpacked, so that a small file cannot fill the memory.
_BEST_RATIO = 255  # LZ4's. The decompressor allocates all that it is allowed to give.


class _Layout(NamedTuple):
    head: bytes  # The pickle before the array's bytes,
    tail: bytes  # and after them.
    like: np.ndarray


# By the pickle's length. A file's lines differ only in the array's bytes, and unpickling in Python is slow.
_known_layouts: dict[int, _Layout] = {}


def is_packed(cell: object) -> bool:
    return isinstance(cell, str) and cell.startswith("BCJNG")  # LZ4's magic number, in base64.


def unpack(text: str) -> Any:
    """Returns an array of numbers, or a dictionary of them. Raises ValueError for anything else."""
    try:
        frame = lz4.frame.LZ4FrameDecompressor()
        pickled = frame.decompress(
            base64.b64decode(text), max_length=min(_BEST_RATIO * len(text), MOST_PACKED_BYTES + 1)
        )
    except RuntimeError:
        raise ValueError("it is not LZ4 data") from None
    if not frame.eof or len(pickled) > MOST_PACKED_BYTES:
        raise ValueError(f"it is cut short, or unpacks to more than {MOST_PACKED_BYTES >> 20} MiB")
    known = _known_layouts.get(len(pickled))
    if known and pickled.startswith(known.head) and pickled.endswith(known.tail):
        return np.ndarray(known.like.shape, known.like.dtype, pickled, len(known.head), known.like.strides)
    try:
        loaded = ArrayUnpickler(pickled).load()
    except (Forbidden, *DAMAGE):
        loaded = None
    if not isinstance(loaded, PickledArray):
        parts = _parts(loaded, [MOST_ELEMENTS])
        if sum(getattr(part, "nbytes", 0) for part in flattened(parts).values()) > 8 * len(pickled):
            raise ValueError("it repeats one array many times")
        return parts
    data = loaded.values.tobytes("A")
    if len(data) < 2**20 and 0 <= (start := pickled.find(data)) == pickled.rfind(data):
        if len(_known_layouts) > 64:
            _known_layouts.clear()
        _known_layouts[len(pickled)] = _Layout(pickled[:start], pickled[start + len(data) :], loaded.values)
    return loaded.values


def _parts(loaded: object, room: list[int], depth: int = 0) -> dict[str, Any]:
    """Returns the named parts of a packed value. A tuple's are numbered. A pickle can refer to itself, so `room` counts
    the parts that are still allowed.
    """
    if not isinstance(loaded, dict | tuple) or not loaded or len(loaded) > room[0] or depth > 8:
        raise ValueError("it holds something other than one array of numbers, or a dictionary of them")
    room[0] -= len(loaded)
    parts: dict[str, Any] = {}
    for key, own in loaded.items() if isinstance(loaded, dict) else enumerate(loaded):
        if not isinstance(key, str | int):
            raise ValueError("it has a key that is no name")
        own = own.values if isinstance(own, PickledArray) else own
        parts[str(key)] = own if isinstance(own, np.ndarray | int | float) else _parts(own, room, depth + 1)
    return parts
