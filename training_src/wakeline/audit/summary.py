"""Reports what was read, and what is wrong with it."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from wakeline.audit.columns import check_columns
from wakeline.control.analysis import analyse_loops
from wakeline.control.description import loops_of
from wakeline.logs.dataset import Dataset
from wakeline_core.result import Finding, Health, Loop

PREVIEWED = 3  # Transitions, which is enough to see a column in the wrong role.


class Preview(BaseModel):
    where: str
    state: list[float]
    action: list[float]
    reward: float
    next_state: list[float] | None  # None where the process ended.

    def __str__(self) -> str:
        def numbers(values: list[float]) -> str:
            return f"[{', '.join(f'{value:.6g}' for value in values[:12])}{', ...' * (len(values) > 12)}]"

        after = "the end" if self.next_state is None else numbers(self.next_state)
        return (
            f"{self.where}: {numbers(self.state)}, action {numbers(self.action)}, reward {self.reward:.6g} -> {after}"
        )


class Audit(BaseModel):
    format_version: Literal[1] = 1
    files: int
    rows: int
    episodes: int
    transitions: int
    usable_transitions: int
    terminals: int
    mean_return: float
    states: list[str]
    actions: dict[str, tuple[float, float]]
    findings: list[Finding]
    dropped_rows: dict[str, int] = {}
    preview: list[Preview] = []
    loops: list[Loop] = []
    health: list[Health] = []


def audit_logs(dataset: Dataset) -> Audit:
    """Returns the log's counts, its findings, and any feedback loops in it."""
    dataset = analyse_loops(dataset)
    limits = zip(dataset.action_min.tolist(), dataset.action_max.tolist(), strict=True)
    first = dataset.transitions.take(np.arange(min(PREVIEWED, len(dataset.transitions))))
    preview = [
        Preview(
            where=dataset.where(row),
            state=first.state[row].tolist(),
            action=first.action[row].tolist(),
            reward=first.reward[row],
            next_state=None if first.terminal[row] else first.next_state[row].tolist(),
        )
        for row in range(len(first))
    ]
    return Audit(
        files=dataset.files,
        rows=dataset.rows,
        episodes=len(dataset.returns),
        transitions=len(dataset.transitions) + dataset.across_resets,
        usable_transitions=len(dataset.transitions),
        terminals=int(dataset.transitions.terminal.sum()),
        mean_return=float(dataset.returns[: -1 if dataset.ends_unfinished else None].mean()),
        states=dataset.state_names,
        actions=dict(zip(dataset.action_names, limits, strict=True)),
        findings=[*dataset.findings, *(check_columns(dataset) if dataset.origins else ())],
        dropped_rows=dataset.dropped,
        preview=preview,
        loops=loops_of(dataset),
        health=dataset.health,
    )
