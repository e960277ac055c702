"""Builds a policy's inputs from raw rows, built as they were for its training."""

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wakeline.logs.episodes.history import present_count, with_history
from wakeline.logs.episodes.steps import Steps
from wakeline.logs.findings import Findings
from wakeline.logs.formats.table import Kind, Table
from wakeline.logs.reading import in_periods, read_steps
from wakeline.logs.tables.expression import Expression
from wakeline.logs.tables.missing import SENTINELS
from wakeline.logs.tables.roles import ColumnRoles, known_state, time_columns
from wakeline.logs.tables.rows import Schema
from wakeline.logs.tables.timing import MISSED_STEP
from wakeline_core.errors import Refusal, listed
from wakeline_core.job.file import job_from
from wakeline_core.job.logs import ActionSpec, LogsSpec
from wakeline_core.names import spelling
from wakeline_core.policy import PolicyInfo

Label = dict[str, Any]

logger = logging.getLogger(__name__)


class PolicyInputs(NamedTuple):
    states: np.ndarray  # In the order that they happened.
    order: np.ndarray  # In which to answer them.
    labels: list[Label]  # Tell the answers apart. They are empty where there is simply one for each row.
    last_actions: np.ndarray | None = None
    starts: np.ndarray | None = None  # Of episodes.


def inputs_from_rows(info: PolicyInfo, location: str, overrides: Iterable[str]) -> PolicyInputs:
    spec, findings = _spec(info, location, overrides), Findings()
    remembers = bool(spec.history) or info.has_memory
    actions = {name: ActionSpec(values=info.action_values.get(name)) for name in info.actions if remembers}
    steps, schema, count = read_steps(spec, actions, functools.partial(_roles, spec, list(actions)), findings)
    found, needed = [*schema.state_names, *(name for _, name in schema.actions)], [*(spec.states or ()), *actions]
    if found != needed:
        raise Refusal(f"{schema.files[0]} has {listed(found)}, but the policy takes {listed(needed)}.")
    row_by_row = not (remembers or spec.period or schema.roles.time)
    for finding in findings.entries:
        if row_by_row and finding.kind in findings.dropped:
            raise Refusal(f"Not every row can be answered. {finding.message}")
        logger.info("%s", finding.message)
    if row_by_row:
        return PolicyInputs(schema.part(steps.values, schema.roles.states), np.arange(count), [{}] * count)

    steps = in_periods(steps, schema, actions, findings)
    if remembers and schema.roles.time:
        _require_same_period(steps.usual_step(), info.control_period)
    starts, last_actions = np.roll(steps.last, 1), None
    states, padded = _with_padded_history(steps, schema, info, 0 if info.has_memory else int(spec.history))
    if info.has_memory:
        last_actions, padded = _last_actions(steps, schema, starts), starts
    order = np.arange(len(steps)) if spec.period or schema.long else np.lexsort((steps.line, steps.file))
    places = [{"file": schema.files[steps.file[row]], "row": int(steps.line[row])} for row in order]
    labels = [place | {"padded": True} if padded[row] else place for row, place in zip(order, places, strict=True)]
    return PolicyInputs(states, order, labels, last_actions, starts)


def _last_actions(steps: Steps, schema: Schema, starts: np.ndarray) -> np.ndarray:
    """Before an episode's first row, the action is taken to have been the same."""
    applied = schema.part(steps.values, schema.roles.actions)[np.arange(len(steps)) - ~starts]
    if len(unknown := np.flatnonzero(np.isnan(applied).any(axis=1))):
        raise Refusal(
            f"{schema.where(steps, unknown[0])} has no action, and no row before it that has. The policy has a memory, "
            "and needs the last action that was really applied. Add the row before."
        )
    return applied


def _spec(info: PolicyInfo, location: str, overrides: Iterable[str]) -> LogsSpec:
    """A few rows cannot show for themselves what is a marker or a gap, so the policy says."""
    keys: dict[str, Any] = {"missing": _impossible_markers(info)}
    if info.control_period and (info.logs.get("history") or info.has_memory) and "period" not in info.logs:
        keys["max_gap"] = MISSED_STEP * info.control_period
    present = present_count(
        len(info.states), len(info.actions), 0 if info.has_memory else int(str(info.logs.get("history", 0)))
    )
    own = {"path": location, "states": info.states[:present], "categories": dict(info.categories)}
    spec = job_from({"logs": keys | info.logs | own}, "The policy's [logs]", overrides).logs
    if spec.history != info.logs.get("history", 0):
        raise Refusal("[logs] history is part of the policy, and cannot be set here. Train with another.")
    return spec.model_copy(update={"states": tuple(info.states[:present]), "reward": "0", "time_limit": False})


def _impossible_markers(info: PolicyInfo) -> list[float]:
    if not info.state_min:
        return []
    low, high = np.array([info.state_min + info.action_min, info.state_max + info.action_max])[..., None]
    return SENTINELS[(np.abs(SENTINELS - (low + high) / 2) > high - low).all(axis=0)].tolist()


def _require_same_period(step: float | None, trained: float | None) -> None:
    if step and trained and not 1 / MISSED_STEP < step / trained < MISSED_STEP:
        raise Refusal(
            f"The rows are {step:g} apart, but the policy's history is in steps of {trained:g}. "
            f"Resample them with --set logs.period={trained:g}."
        )


def _with_padded_history(steps: Steps, schema: Schema, info: PolicyInfo, history: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the inputs, and whether each reaches back before its episode."""
    state, action = (schema.part(steps.values, part) for part in (schema.roles.states, schema.roles.actions))
    starts, rows = np.roll(steps.last, 1), np.arange(len(steps))
    earliest = np.maximum.accumulate(np.where(starts, rows, 0))
    states = with_history(state, action, rows, earliest, history)
    # Before an episode's first decision, no action is known.
    middle = np.tile(np.add(info.action_min, info.action_max) / 2, (starts.sum(), 1))
    states[starts, state.shape[1] :] = np.tile(np.column_stack([state[starts], middle]), history)
    return states, rows - earliest < history


def _roles(spec: LogsSpec, actions: Sequence[str], table: Table, columns: list[str]) -> ColumnRoles:
    """Finds the columns by name, where `obs[2]` is an element of a list column; or RLlib's columns, for names that it
    leaves out.
    """

    def present(name: str | None) -> str | None:
        return name if name and spelling(name, table.columns) else None

    def columns_and_labels(names: Sequence[str], known: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        whole = tuple(dict.fromkeys(n if spelling(n, table.columns) else n.rpartition("[")[0] or n for n in names))
        return (tuple(known), tuple(names)) if names and known and not any(map(present, whole)) else (whole, ())

    states, state_labels = columns_and_labels(spec.states or (), known_state([*table.columns, "actions", "rewards"]))
    chosen, action_labels = columns_and_labels(actions, ["actions"] if present("actions") else [])
    in_order = bool(actions or spec.period or spec.hold) or columns != table.columns
    time = time_columns(spec) if in_order and (spec.period or all(map(present, time_columns(spec)))) else ()
    terminal = Expression("terminal", spec.terminal, columns, Kind.FLAG) if spec.terminal and in_order else None
    return ColumnRoles(
        states,
        chosen,
        Expression("reward", "0", []),
        episode=(present(spec.episode) or present("eps_id")) if in_order else None,
        agent=present(spec.agent) if in_order and present(spec.episode) else None,
        time=time,
        terminal=terminal if terminal and all(present(column.name) for column in terminal.columns) else None,
        needs_clock=bool(time and spec.episode_period),
        state_labels=state_labels,
        action_labels=action_labels,
        categories=spec.categories,
    )
