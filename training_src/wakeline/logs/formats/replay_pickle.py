"""Reads replay buffers saved with pickle: lists of dicts with obs, action, reward, next_obs and done."""

from typing import Any

import numpy as np

from wakeline.logs.formats.array_table import ArrayTable
from wakeline.logs.formats.safe_pickle import DAMAGE, ArrayUnpickler, Forbidden, PickledArray
from wakeline.logs.formats.sources import LogFile
from wakeline.logs.formats.table import MOST_ELEMENTS, label_of, require_few_enough_values
from wakeline_core.errors import Refusal, listed, quoted

STARTS = tuple(b"\x80" + bytes([protocol]) for protocol in range(2, 6))
LARGEST_FILE_BYTES = 2**30  # It is read whole, into several times its size.
# The names that RLlib's batches use for them, which need no declaring.
_KEYS = {"obs": "obs", "action": "actions", "reward": "rewards", "next_obs": "new_obs", "done": "dones"}


def replay_table(file: LogFile) -> ArrayTable:
    entries = _entries(file)
    columns = {name: _column(entries, key, file.name) for key, name in _KEYS.items()}
    if (bad := np.flatnonzero((columns["dones"] != 0) & (columns["dones"] != 1))).size:
        raise Refusal(f"{file.name}, entry {bad[0] + 1}: done is neither true nor false. Correct it.")
    if columns["obs"].shape != columns["new_obs"].shape or max(columns[k].shape[1] for k in ("rewards", "dones")) > 1:
        raise Refusal(
            f"{file.name}, entry 1: obs and next_obs must have one size, and reward and done be single values."
        )
    # A buffer names no episodes. One goes on for as long as its steps join up.
    begins = np.append(
        True, (columns["dones"][:-1, 0] == 1) | (columns["new_obs"][:-1] != columns["obs"][1:]).any(axis=1)
    )
    episodes = np.char.add(f"{label_of(file.name):x}-", begins.cumsum().astype(str))
    own_names = {key: columns[name] for key, name in _KEYS.items()}
    return ArrayTable(file.name, columns | own_names | {"eps_id": episodes})


def _entries(file: LogFile) -> list[Any]:
    if file.path.stat().st_size > LARGEST_FILE_BYTES:
        raise Refusal(
            f"{file.name} is a pickle of over {LARGEST_FILE_BYTES >> 30} GiB. Split it, or save it with numpy.savez."
        )
    content, entries = file.path.read_bytes(), []
    reader = ArrayUnpickler(content)
    try:
        while reader.source.tell() < len(content):  # A recorder may have appended one list after another.
            reader.memo.clear()
            if not isinstance(loaded := reader.load(), list):
                raise Refusal(f"{file.name} is a pickle, but not of a list of steps. Save it with numpy.savez.")
            entries += loaded
    except Forbidden as what:
        raise Refusal(
            f"{file.name} is a pickle that holds {what}, which is not loaded, because it could run code. "
            "Save a list of dicts of numbers and numeric arrays, or use numpy.savez."
        ) from None
    except DAMAGE as error:
        raise Refusal(
            f"{file.name} is a pickle that is cut short or damaged, near byte {reader.source.tell():,}, in about entry "
            f"{len(entries) + _entries_begun(reader):,} ({quoted(error or type(error).__name__)}). Copy it again."
        ) from None
    if not entries:
        raise Refusal(f"{file.name} is a pickle of an empty list. Remove it.")
    return entries


def _entries_begun(reader: Any) -> int:
    return max(1, sum(isinstance(item, dict) and (not item or "obs" in item) for item in reader.memo.values()))


def _column(entries: list[Any], key: str, file: str) -> np.ndarray:
    column = np.empty((0, 0))
    for number, entry in enumerate(entries):
        where = f"{file}, entry {number + 1}"
        if not isinstance(entry, dict) or key not in entry:
            raise Refusal(f"{where} has no {quoted(key)}. Each entry is a dict with {listed(_KEYS)}.")
        try:
            values = _numbers(entry[key], MOST_ELEMENTS)
        except (ValueError, OverflowError, RecursionError):
            raise Refusal(
                f"{where}: {key} is not a number, or an array of up to {MOST_ELEMENTS:,}. Correct it."
            ) from None
        if not number:
            require_few_enough_values(len(entries) * len(values), file)
            column = np.empty((len(entries), len(values)))
        if len(values) != column.shape[1]:
            raise Refusal(
                f"{where}: {key} has {len(values)} numbers, where the first has {column.shape[1]}. Correct it."
            )
        column[number] = values
    if (bad := np.flatnonzero(~np.isfinite(column).all(axis=1))).size:
        raise Refusal(f"{file}, entry {bad[0] + 1}: {key} is not finite. Correct it, or remove the entry.")
    return column


def _numbers(value: object, most: int) -> Any:
    """Returns a value's numbers, flattened. A list can hold one list many times over, so each part gets only its share
    of `most`.
    """
    if isinstance(value, int | float):
        return [float(value)]
    if isinstance(value, PickledArray) and 0 < value.values.size <= most:
        return value.values.ravel()
    if isinstance(value, list | tuple) and 0 < len(value) <= most:
        return [number for part in value for number in _numbers(part, most // len(value))]
    raise ValueError(value.__class__)
