"""Reads HDF5 (D4RL's, d3rlpy's and Minari's), MATLAB and NumPy files. An array of objects is a pickle, and stays
unread.
"""

import math
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np

from wakeline.logs.formats.array_table import ArrayTable, episodes_as_table
from wakeline.logs.formats.sources import LogFile
from wakeline.logs.formats.table import flattened, require_few_enough_values, require_narrow_enough
from wakeline_core.errors import Refusal
from wakeline_core.names import spelling

_MINARI_PART = re.compile(r"episode_([0-9]+)/(observations(?:/.+)?|actions(?:/.+)?|rewards|terminations|truncations)")
_D3RLPY_PART = re.compile(r"(observations|actions|rewards)_([0-9]+)(?:_([0-9]+))?")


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
        if "terminated_0" in store and "rewards_0" in found:
            yield _from_d3rlpy(file.name, found, store)
            return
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


def _from_d3rlpy(name: str, found: dict[str, Any], store: Any) -> ArrayTable:
    """An episode has as many observations as rewards. Those of a tuple are numbered after the episode."""
    matches = sorted(filter(None, map(_D3RLPY_PART.fullmatch, found)), key=lambda m: (int(m[2]), int(m[3] or 0)))
    require_few_enough_values(sum(found[match[0]].size for match in matches), name)
    columns: dict[str, list[np.ndarray]] = {}
    for match in matches:
        values = found[match[0]][()]
        parts = {match[1] + (f"/{match[3]}" if match[3] else ""): values}
        if match[1] == "rewards":
            last, ended = np.arange(len(values)) == len(values) - 1, bool(store[f"terminated_{match[2]}"][()])
            parts |= {"terminations": last & ended, "truncations": last & (not ended)}
        for key, part in parts.items():
            columns.setdefault(key, []).append(part)
    return ArrayTable(name, {key: np.concatenate(parts) for key, parts in columns.items()})


def matlab_table(file: LogFile, wanted: Collection[str], is_hdf5: bool) -> ArrayTable:
    """Reads vectors and matrices, also a struct's. Scalars, text and objects are passed over."""
    with _unreadable_if_it_fails(file):
        found = dict(_hdf5_variables(file) if is_hdf5 else _matlab_variables(file))
    found = {name: own for name, own in found.items() if own.size > 1 and own.dtype.kind in "biuf" and own.ndim <= 2}
    if not found:
        raise Refusal(
            f"{file.name} holds no vectors, and MATLAB's objects, such as a timeseries or a table, cannot be read. "
            "Save their columns as vectors, or as CSV."
        )
    # The length that most values have, since short vectors of settings may outnumber the signals.
    lengths = Counter(max(own.shape) for own in found.values())
    steps = max(lengths, key=lambda length: length * lengths[length] ** 2)
    used = (max(own.shape) for name, own in found.items() if spelling(name, wanted))
    steps = next(used, steps)
    fields = Counter(name.rpartition(".")[2] for name in found)
    arrays = {
        short if fields[short := name.rpartition(".")[2]] == 1 and name not in wanted else name: own
        for name, own in found.items()
    }
    arrays = {name: own if len(own) == steps else own.T for name, own in arrays.items()}
    return ArrayTable(file.name, {name: own for name, own in arrays.items() if len(own) == steps}, optional=True)


def _matlab_variables(file: LogFile) -> Iterator[tuple[str, np.ndarray]]:
    from scipy.io import matlab

    try:
        with warnings.catch_warnings(action="ignore"):
            with file.path.open("rb") as stream:
                parts = [part for name, part in matlab.varmats_from_mat(stream) if name not in ("", "None")]
            shapes = (shape for part in parts for _, shape, _ in matlab.whosmat(part))
            require_few_enough_values(sum(map(math.prod, shapes)), file.name)
            variables = flattened(matlab.loadmat(file.path, simplify_cells=True), ".")
    except (matlab.MatReadError, IndexError, UnboundLocalError) as error:
        raise ValueError(error) from None
    for name, own in variables.items():
        if isinstance(own, list) and all(isinstance(item, int | float) for item in own):  # An array of structs.
            yield name, np.array(own)
        elif isinstance(own, np.ndarray) and name[:2] != "__":
            yield name, own


def _hdf5_variables(file: LogFile) -> Iterator[tuple[str, np.ndarray]]:
    for table in hdf5_tables(file):
        kept = {n: own for n, own in table.arrays.items() if n[0] != "#" and own.attrs.get("MATLAB_class") != b"char"}
        require_few_enough_values(sum(own.size for own in kept.values()), file.name)
        yield from ((name.replace("/", "."), own[()].T) for name, own in kept.items())


def numpy_table(file: LogFile) -> ArrayTable:
    """Reads an archive's arrays; or the fields, or else the columns, of one array."""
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
        if arrays.keys() >= {"obs", "acts", "indices"} and len(arrays["obs"]) > len(arrays["acts"]):
            arrays = _from_imitation(arrays)
        return ArrayTable(file.name, arrays, optional=True)


def _from_imitation(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`indices` has the steps at which later episodes start, and `obs` has one row more for each episode."""
    steps = np.arange(len(arrays["acts"]))
    episode = np.searchsorted(arrays["indices"], steps, side="right")
    if len(arrays["obs"]) != len(steps) + len(arrays["indices"]) + 1:
        raise ValueError("obs should have one row more than acts for each episode")
    ended = np.diff(episode, append=-1) != 0
    ended[ended] = arrays.get("terminal", False)
    own = {"obs": arrays["obs"][steps + episode], "next_obs": arrays["obs"][steps + episode + 1]}
    own |= {"episode_id": episode, "dones": ended}
    for short, usual in (("acts", "actions"), ("rews", "rewards")):
        own |= dict.fromkeys((short, usual), arrays[short]) if short in arrays else {}
    return own
