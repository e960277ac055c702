"""HDF5 (D4RL's and Minari's) and NumPy files. An array of objects is a pickle, and is never loaded."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np

from wakeline.logs.formats.array_table import ArrayTable, episodes_as_table
from wakeline.logs.formats.sources import LogFile
from wakeline.logs.formats.table import require_few_enough_values, require_narrow_enough
from wakeline_core.errors import Refusal

_MINARI_PART = re.compile(r"episode_([0-9]+)/(observations(?:/.+)?|actions(?:/.+)?|rewards|terminations|truncations)")


@contextmanager
def _unreadable_if_it_fails(file: LogFile) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
        RuntimeError,
        MemoryError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise Refusal(f"Cannot read {file.name}: {str(error)[:200]}. Save it again, with arrays of numbers.") from None


def hdf5_tables(file: LogFile) -> Iterator[ArrayTable]:
    import h5py

    found: dict[str, Any] = {}

    def note(name: str, item: Any) -> None:
        # Links are not followed, and data that lies in other files is left out.
        if isinstance(item, h5py.Dataset) and item.shape and not (item.is_virtual or item.external):
            found[name] = item

    with _unreadable_if_it_fails(file), h5py.File(file.path, "r") as store:
        store.visititems(note)
        parts = {(int(match[1]), match[2]): found[name] for name in found if (match := _MINARI_PART.fullmatch(name))}
        if not parts:
            yield ArrayTable(file.name, found, optional=True)
            return
        for (_, key), item in parts.items():
            require_narrow_enough(int(np.prod(item.shape[1:], dtype=float)), key, file.name)
        require_few_enough_values(sum(item.size for item in parts.values()), file.name)
        episodes: dict[int, dict[str, np.ndarray]] = {}
        for number, key in sorted(parts):
            episodes.setdefault(number, {})[key] = parts[number, key][()]
        yield episodes_as_table(file.name, list(episodes.values()))


def numpy_table(file: LogFile) -> ArrayTable:
    """An archive's arrays; or the fields, or else the columns, of one array."""
    with _unreadable_if_it_fails(file):
        loaded = np.load(file.path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            if loaded.dtype.names:
                return ArrayTable(file.name, {name: loaded[name] for name in loaded.dtype.names}, optional=True)
            require_narrow_enough(int(np.prod(loaded.shape[1:])), "the array", file.name)
            columns = loaded.reshape(len(loaded), -1).T
            return ArrayTable(file.name, {f"column{i}": x for i, x in enumerate(columns, 1)}, optional=True)
        arrays = {}
        with loaded:
            for name in loaded.files:
                try:
                    arrays[name] = np.asarray(loaded[name])
                except ValueError:  # Objects, such as Gymnasium's infos. A job that needs them is told.
                    arrays[name] = np.empty(1, object)
        return ArrayTable(file.name, arrays, optional=True)
