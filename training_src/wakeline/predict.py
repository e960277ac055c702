"""`wakeline predict`: states from the command line or a log, answered as JSON lines."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from wakeline.logs.formats import open_tables
from wakeline.logs.rows import element_names
from wakeline.logs.table import Column, Kind, Table, read_checked
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.policy import Policy


def answers(policy_path: Path, rows: str | None, typed_states: list[str]) -> Iterator[str]:
    if bool(rows) == bool(typed_states):
        raise Refusal("Give the states either as a file of rows or with --state, as in --state 0.5,-1,2.")
    policy = Policy(policy_path)
    names = policy.info.states
    outputs = policy.predict(_logged(rows, names) if rows else [_typed(text, names) for text in typed_states])
    for row in zip(*(values.tolist() for values in outputs.values()), strict=True):
        answer = {
            name: values[0] if name == "value" else dict(zip(policy.info.actions, values, strict=True))
            for name, values in zip(outputs, row, strict=True)
        }
        yield json.dumps(answer) + "\n"


def _typed(text: str, names: list[str]) -> list[float]:
    try:
        state = [float(item) for item in text.strip("[] ").split(",")]
    except ValueError:
        state = []
    if len(state) != len(names):
        raise Refusal(f"--state {quoted(text)} should be {len(names)} numbers with commas between: {listed(names)}.")
    return state


def _logged(location: str, names: list[str]) -> np.ndarray:
    with open_tables(location) as (tables, _):
        parts = [_states(table, names) for table in tables]
    if not sum(map(len, parts)):
        raise Refusal(f"There are no rows at {location}. Check the path.")
    return np.concatenate(parts)


def _states(table: Table, names: list[str]) -> np.ndarray:
    """By name, where `obs[2]` is an element of a list column; or RLlib's `obs` for states it leaves unnamed."""
    columns = [name if name in table.columns else name.rpartition("[")[0] or name for name in names]
    unnamed = "obs" in table.columns and not set(columns) & set(table.columns)
    arrays = read_checked(table, [Column(name, Kind.NUMBER) for name in dict.fromkeys(["obs"] if unnamed else columns)])
    found = [name for column, values in arrays.items() for name in element_names(column.name, values.shape[1])]
    states = np.concatenate(list(arrays.values()), axis=1)
    if len(states) and (len(found) != len(names) or (found != names and not unnamed)):
        raise Refusal(f"{table.name} has the states {listed(found)}, but the policy takes {listed(names)}.")
    return states.reshape(-1, len(names))
