"""The one transition format that every learner and the judge read."""

import hashlib
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from wakeline_core.errors import Refusal
from wakeline_core.result import Finding

HELD_OUT_SHARE = 0.15


@dataclass(frozen=True)
class Transitions:
    """In the log's units, ordered by episode and then by time."""

    state: np.ndarray  # [transitions, states]
    action: np.ndarray  # [transitions, actions]
    reward: np.ndarray
    next_state: np.ndarray  # Means nothing where `terminal` is true.
    terminal: np.ndarray
    episode: np.ndarray

    def __len__(self) -> int:
        return len(self.reward)

    def take(self, index: np.ndarray) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[index] for field in fields(self)})

    def held_out(self) -> np.ndarray:
        """A mask of whole episodes, or of the end of a lone one.

        It takes no seed from the job: trials must validate on the same episodes to be comparable.
        """
        episodes, lengths = np.unique(self.episode, return_counts=True)
        order = np.random.default_rng(0).permutation(len(episodes))
        order = order[lengths[order] <= len(self) / 2][: max(1, round(HELD_OUT_SHARE * len(episodes)))]
        if len(order):
            return np.isin(self.episode, episodes[order])
        return np.arange(len(self)) >= len(self) - max(1, round(HELD_OUT_SHARE * len(self)))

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
    files: int
    rows: int
    across_resets: int  # Logged transitions that are left out, because they end in the next episode.
    findings: list[Finding]

    def require_usable(self) -> None:
        if fatal := [finding.message for finding in self.findings if finding.severity == "fatal"]:
            raise Refusal(fatal[0])
