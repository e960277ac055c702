"""Reads Parquet: plain columns, and what RLlib's recorder packs into them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import msgpack
import numpy as np

from wakeline.logs.formats.array_table import ArrayTable, episodes_as_table
from wakeline.logs.formats.packed import is_packed, unpack
from wakeline.logs.formats.source import Source
from wakeline.logs.formats.sources import LogFile
from wakeline.logs.formats.sql_table import SqlTable, identifier
from wakeline.logs.formats.table import Table, flattened, require_few_enough_columns, require_few_enough_values
from wakeline_core.errors import Refusal
from wakeline_core.job.logs import LogsSpec

_ARRAY_COLUMNS = ("obs", "new_obs", "actions")


def parquet_table(connection: duckdb.DuckDBPyConnection, file: LogFile, spec: LogsSpec) -> Table:
    source = Source(connection, file.name, file.path, "read_parquet(?, hive_partitioning = false)")
    parts = list(_parts(source, "*", ""))
    cells, types = {name: cell for name, cell, _ in parts}, {name: kind for name, _, kind in parts}
    require_few_enough_columns(len(types), file.name)
    rows = int(source.query("count(*) AS n")["n"][0])
    require_few_enough_values(rows, file.name)
    table = SqlTable(
        source,
        spec,
        cells,
        rows,
        {n: t for n, t in types.items() if t != "VARCHAR"},
    )
    try:
        if types == {"item": "BLOB"}:
            return episodes_as_table(file.name, [_episode(item) for item in source.query("item")["item"]])
        if re.search(r"(^|/)\d+/part-0\.\w+$", file.name) and {"actions", "rewards", "truncations"} <= set(cells):
            return _from_minari(source, {name: cell for name, cell in cells.items() if not name.startswith("infos")})
        texts = (name for name in cells if name.split("/")[0] in _ARRAY_COLUMNS and types[name] == "VARCHAR")
        if any(is_packed(cell) for name in texts for cell in table.sample()[name][:1]):
            return ArrayTable(file.name, flattened({name: _unpacked(own) for name, own in _fetched(source, cells)}))
    except (
        ValueError,
        KeyError,
        OverflowError,
        RecursionError,
        TypeError,
        IndexError,
        msgpack.UnpackException,
    ) as error:
        raise Refusal(
            f"{file.name} cannot be read as RLlib's recording ({str(error)[:200]}). Record it again."
        ) from None
    return table


def as_parquet(file: LogFile, copy: Path) -> LogFile:
    """Writes Parquet from an Arrow file or stream, a batch at a time."""
    import pyarrow.parquet

    try:
        with pyarrow.memory_map(str(file.path)) as stream:
            is_file = stream.read_at(6, 0) == b"ARROW1"
            arrow = (pyarrow.ipc.open_file if is_file else pyarrow.ipc.open_stream)(stream)
            with pyarrow.parquet.ParquetWriter(copy, arrow.schema) as out:
                for batch in map(arrow.get_batch, range(arrow.num_record_batches)) if is_file else arrow:
                    out.write_batch(batch)
    except (pyarrow.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # The disk's, not the file's.
            raise
        raise Refusal(f"Cannot read {file.name}: {str(error)[:200]}. Copy it again.") from None
    return LogFile(copy, file.name)


def _parts(source: Source, selected: str, prefix: str) -> Iterator[tuple[str, str, str]]:
    """Returns each column's name, SQL and type. The fields of a struct are columns, as in obs/level."""
    described = replace(source, reader=f"(DESCRIBE SELECT {selected} FROM {source.reader})").query("*")
    for name, kind in zip(described["column_name"].tolist(), described["column_type"].tolist(), strict=True):
        cell = identifier(name) if selected == "*" else f"{selected[7:-1]}.{identifier(name)}"
        if kind.startswith("STRUCT") and kind.endswith(")"):
            yield from _parts(source, f"unnest({cell})", f"{prefix}{name}/")
        else:
            yield prefix + name, cell, kind


def _from_minari(source: Source, cells: dict[str, str]) -> ArrayTable:
    """A file is an episode. Its last row holds the last observation, and padding."""
    found = _fetched(source, cells)
    episode = {name: _unpacked(own)[: None if name.startswith("observations") else -1] for name, own in found}
    return episodes_as_table(source.name, [episode | {"episode_id": np.full(len(episode["rewards"]), source.name)}])


def _fetched(source: Source, cells: dict[str, str]) -> Iterable[tuple[str, np.ndarray]]:
    return source.query(", ".join(f"{cell} AS {identifier(name)}" for name, cell in cells.items())).items()


def _stacked(steps: Any) -> Any:
    """Returns an array with a row for each step, or a dictionary of them."""
    if isinstance(steps, dict):
        return {key: _stacked(own) for key, own in steps.items()}
    if isinstance(steps, list) and steps and isinstance(steps[0], dict):
        return {key: _stacked([step[key] for step in steps]) for key in steps[0]}
    return np.asarray(steps, np.float64)


def _unpacked(cells: np.ndarray) -> Any:
    if np.ma.is_masked(cells):
        return np.ma.filled(cells.astype(float), np.nan) if cells.dtype.kind in "biuf" else np.empty(len(cells), object)
    if cells.dtype != object:
        return np.asarray(cells)
    if is_packed(cells[0]):
        return _stacked([unpack(cell) for cell in cells])
    return np.stack(list(cells)) if isinstance(cells[0], np.ndarray) else cells.astype(str)


def _array(item: Mapping[Any, Any]) -> Any:
    """Decodes msgpack-numpy's form of an array or a scalar. Those of objects are pickles, and stay unread."""
    if b"nd" not in item or item.get(b"kind") in (b"O", b"V"):
        return item
    return np.frombuffer(item[b"data"], np.dtype(str(item[b"type"]))).reshape(item.get(b"shape", ()))


def _episode(packed: bytes) -> dict[str, np.ndarray]:
    """Reads an episode from `SingleAgentEpisode.get_state`, whose buffers begin with steps that an earlier
    chunk holds.
    """
    state = msgpack.unpackb(packed, object_hook=_array, strict_map_key=False)
    episode = {
        name: values[state[key]["lookback"] :]
        for key in ("observations", "actions", "rewards")
        for name, values in flattened({key: _stacked(state[key]["data"])}).items()
    }
    steps = len(episode["rewards"])
    last = np.arange(steps) == steps - 1
    return episode | {
        "episode_id": np.full(steps, str(state["id_"])),
        "terminations": last & bool(state["is_terminated"]),
        "truncations": last & bool(state["is_truncated"]),
    }
