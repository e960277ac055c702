"""The one transition format that every learner and the judge read."""

import hashlib
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from wakeline_core.errors import Refusal
from wakeline_core.result import Finding


@dataclass(frozen=True)
class Transitions:
    """In the log's units, ordered by episode and then by time."""

    state: np.ndarray  # [transitions, states]
    action: np.ndarray  # [transitions, actions]
    reward: np.ndarray
    next_state: np.ndarray  # Means nothing where `terminal` is true.
    terminal: np.ndarray
    episode: np.ndarray
    propensity: np.ndarray  # The chance that the controller took this action; 0 where unknown.

    def __len__(self) -> int:
        return len(self.reward)

    def take(self, index: np.ndarray) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[index] for field in fields(self)})

    def digest(self) -> str:
        digest = hashlib.sha256()
        for field in fields(self):
            digest.update(np.ascontiguousarray(getattr(self, field.name)).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Dataset:
    transitions: Transitions
    returns: np.ndarray  # Undiscounted, one for each episode.
    steps: np.ndarray  # How many rewards each of those returns adds up.
    state_names: list[str]
    action_names: list[str]
    action_min: np.ndarray
    action_max: np.ndarray
    external: np.ndarray  # For each state: the actions do not move it.
    external_is_declared: bool
    choices: np.ndarray | None  # [choices, actions]: every combination of discrete values.
    files: int
    rows: int
    across_resets: int  # Logged transitions that are left out, because they end in the next episode.
    findings: list[Finding]

    def require_usable(self) -> None:
        if fatal := [finding.message for finding in self.findings if finding.severity == "fatal"]:
            raise Refusal(fatal[0])
