"""The schema of result.json. Readers ignore keys they do not know, so it can grow."""

from typing import Literal

from pydantic import BaseModel

RESULT_FILE = "result.json"


class Finding(BaseModel):
    severity: Literal["info", "warning", "fatal"]
    message: str


class Gain(BaseModel):
    estimate: float
    low: float
    high: float


class Candidate(BaseModel):
    """One trained configuration, described at the iteration that was kept."""

    id: int
    algorithm: str
    settings: dict[str, int | float]
    status: Literal["trained", "diverged"]
    picked: bool = False
    updates: int
    kept_at_update: int | None = None
    estimated_return: float | None = None
    model_spread: float | None = None
    td_mse: float | None = None


class Result(BaseModel):
    format_version: Literal[1] = 1
    wakeline_version: str
    logged_return: float
    estimated_return: float
    gain: Gain | None
    verdict: Literal["better", "worse", "cannot_tell"]
    reason: str
    objective: str
    picked: int
    candidates: list[Candidate]
    episodes: int
    transitions: int
    external: list[str]
    findings: list[Finding]
    warm_started: bool
    policy_sha256: str
