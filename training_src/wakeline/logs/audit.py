"""What was read, and what is wrong with it."""

from typing import Literal

from pydantic import BaseModel

from wakeline.logs.dataset import Dataset
from wakeline_core.result import Finding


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


def audit_logs(dataset: Dataset) -> Audit:
    limits = zip(dataset.action_min.tolist(), dataset.action_max.tolist(), strict=True)
    return Audit(
        files=dataset.files,
        rows=dataset.rows,
        episodes=len(dataset.returns),
        transitions=len(dataset.transitions) + dataset.across_resets,
        usable_transitions=len(dataset.transitions),
        terminals=int(dataset.transitions.terminal.sum()),
        mean_return=float(dataset.returns.mean()),
        states=dataset.state_names,
        actions=dict(zip(dataset.action_names, limits, strict=True)),
        findings=dataset.findings,
    )
