"""`wakeline predict`: states from the command line or from raw rows, answered as JSON lines."""

import functools
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wakeline.logs.expression import Expression
from wakeline.logs.files.table import Kind, Table, spelling
from wakeline.logs.history import with_history
from wakeline.logs.layout import Layout, known_state, time_columns
from wakeline.logs.missing import SENTINELS
from wakeline.logs.notes import Notes
from wakeline.logs.reading import in_periods, read_steps
from wakeline.logs.timing import MISSED_STEP
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job import ActionSpec, LogsSpec
from wakeline_core.job_file import job_from
from wakeline_core.policy import Policy, PolicyInfo

logger = logging.getLogger(__name__)


def answers(
    policy_path: Path, rows: str | None, typed_states: list[str], overrides: Iterable[str] = ()
) -> Iterator[str]:
    if bool(rows) == bool(typed_states):
        raise Refusal("Give the states either as a file of rows or with --state, as in --state 0.5,-1,2.")
    policy = Policy(policy_path)
    info = policy.info
    if rows:
        spec = job_from(
            {"logs": {"missing": _markers(info), **_gap(info), **info.logs, "path": rows}},
            "The policy's [logs]",
            overrides,
        ).logs
        if spec.history != info.logs.get("history", 0):
            raise Refusal("[logs] history is part of the policy, and cannot be set here. Train with another.")
        states, labels = _logged(spec, info)
    else:
        states, labels = np.array([_typed(text, info.states) for text in typed_states]), [{}] * len(typed_states)
    outputs = policy.predict(states)
    for label, *row in zip(labels, *(values.tolist() for values in outputs.values()), strict=True):
        answer = {
            name: values[0] if name == "value" else dict(zip(info.actions, values, strict=True))
            for name, values in zip(outputs, row, strict=True)
        }
        yield json.dumps(answer | label) + "\n"


def _markers(info: PolicyInfo) -> list[float]:
    """The usual markers that no input could be. A few rows cannot show that for themselves."""
    low, high = (
        np.array(ends)[:, None] for ends in (info.state_min + info.action_min, info.state_max + info.action_max)
    )
    far = (np.abs(SENTINELS - (low + high) / 2) > high - low).all(axis=0)
    return SENTINELS[far].tolist() if info.state_min else []


def _gap(info: PolicyInfo) -> dict[str, float]:
    needed = info.control_period and info.logs.get("history") and "period" not in info.logs
    return {"max_gap": MISSED_STEP * (info.control_period or 0)} if needed else {}


def _typed(text: str, names: list[str]) -> list[float]:
    try:
        state = [float(item) for item in text.strip("[] ").split(",")]
    except ValueError:
        state = []
    if len(state) != len(names):
        raise Refusal(f"--state {quoted(text)} should be {len(names)} numbers with commas between: {listed(names)}.")
    return state


def _logged(spec: LogsSpec, info: PolicyInfo) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """The policy's inputs, built as for training. Labels tell them apart, unless there is one for each row."""
    notes, names = (
        Notes(),
        info.states[: len(info.states) - spec.history * (len(info.states) + len(info.actions)) // (spec.history + 1)],
    )
    actions = {name: ActionSpec(values=info.action_values.get(name)) for name in info.actions if spec.history}
    spec = spec.model_copy(update={"states": tuple(names), "reward": "0", "time_limit": False})
    steps, schema, count = read_steps(spec, actions, functools.partial(_layout, spec, list(actions)), notes)
    found = [schema.state_names, [name for _, name in schema.actions]]
    if found != [names, list(actions)]:
        raise Refusal(
            f"{schema.files[0]} has {listed(found[0] + found[1])}, but the policy takes {listed([*names, *actions])}."
        )
    row_by_row = not (spec.history or spec.period or schema.layout.time)
    for finding in notes.findings:
        if row_by_row and finding.kind in notes.dropped:
            raise Refusal(
                finding.message.replace(" left out", " unusable").replace(", and the episode is cut there", "")
            )
        logger.info("%s", finding.message)

    steps = in_periods(steps, schema, spec, actions, notes)
    step = steps.usual_step() if spec.history and schema.layout.time else None
    if step and info.control_period and not 1 / MISSED_STEP < step / info.control_period < MISSED_STEP:
        raise Refusal(
            f"The rows are {step:g} apart, but the policy's history is in steps of {info.control_period:g}. "
            f"Resample them with --set logs.period={info.control_period:g}."
        )
    state, action = (schema.part(steps.values, part) for part in (schema.layout.states, schema.layout.actions))
    starts, rows = np.roll(steps.last, 1), np.arange(len(steps))
    earliest = np.maximum.accumulate(np.where(starts, rows, 0))
    states = with_history(state, action, rows, earliest, spec.history)
    if row_by_row:
        return states, [{}] * count
    if spec.history:  # Before an episode's first decision, no action is known.
        earlier = np.column_stack(
            [state[starts], np.tile(np.add(info.action_min, info.action_max) / 2, (starts.sum(), 1))]
        )
        states[starts, len(names) :] = np.tile(earlier, spec.history)
    order = rows if spec.period or schema.long else np.lexsort((steps.line, steps.file))
    labels = [
        {"file": schema.files[steps.file[row]], "row": int(steps.line[row])}
        | ({"padded": True} if row - earliest[row] < spec.history else {})
        for row in order
    ]
    return states[order], labels


def _layout(spec: LogsSpec, actions: Sequence[str], table: Table, columns: list[str]) -> Layout:
    """By name, where `obs[2]` is an element of a list column; or RLlib's columns, for names that it leaves out."""

    def present(name: str | None) -> str | None:
        return name if name and spelling(name, table.columns) else None

    def columns_and_labels(names: Sequence[str], known: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        whole = tuple(dict.fromkeys(n if spelling(n, table.columns) else n.rpartition("[")[0] or n for n in names))
        return (tuple(known), tuple(names)) if names and known and not any(map(present, whole)) else (whole, ())

    states, state_labels = columns_and_labels(spec.states or (), known_state([*table.columns, "actions", "rewards"]))
    chosen, action_labels = columns_and_labels(actions, ["actions"] if present("actions") else [])
    in_order = bool(spec.history or spec.period or spec.hold) or columns != table.columns
    time = time_columns(spec) if in_order and (spec.period or all(map(present, time_columns(spec)))) else ()
    terminal = Expression("terminal", spec.terminal, columns, Kind.FLAG) if spec.terminal and in_order else None
    return Layout(
        states,
        chosen,
        Expression("reward", "0", []),
        episode=(present(spec.episode) or present("eps_id")) if in_order else None,
        time=time,
        terminal=terminal if terminal and all(present(column.name) for column in terminal.columns) else None,
        needs_clock=bool(time and spec.episode_period),
        state_labels=state_labels,
        action_labels=action_labels,
    )
