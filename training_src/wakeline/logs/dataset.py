"""Holds the one transition format that every learner and the judge read."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from wakeline.logs.episodes.history import present_count
from wakeline.logs.episodes.limits import Limit
from wakeline.logs.episodes.reward import RewardFormula
from wakeline.logs.episodes.transitions import Transitions
from wakeline.logs.tables.rows import Angle
from wakeline_core.errors import Refusal
from wakeline_core.job.controller import ControllerSpec
from wakeline_core.result import Finding, LogFileDigest


class Origins(NamedTuple):
    files: list[str]
    file: np.ndarray  # For each transition.
    line: np.ndarray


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
    reward: RewardFormula
    order: np.ndarray  # For each episode, its place in time.
    max_change: np.ndarray  # For each action; infinite where it has none.
    memory: int | Literal["auto"] | None = None  # For a policy with a memory: how many steps it keeps.
    steps_per_hour: float | None = None  # If the log's time is known to be in seconds.
    history: int = 0  # How many earlier steps the states include.
    dropped: dict[str, int] = field(default_factory=dict)  # Rows, by the kind of finding that tells of them.
    sources: list[LogFileDigest] = field(default_factory=list)
    control_period: float | None = None  # The time between steps, if it is even.
    origins: Origins | None = None
    pieces_per_episode: float = 1.0  # In a sample of a log: how many of these episodes make one of the log's.
    teams: np.ndarray | None = None  # For each episode, if it is one agent's part of a larger one: which.
    # Where only some actions are discrete: as `choices`, with NaN for the others.
    mixed_choices: np.ndarray | None = None
    min_hold: dict[int, int] = field(default_factory=dict)  # By the action's place.
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)  # By the state's place.
    limits: list[Limit] = field(default_factory=list)
    test: np.ndarray | None = None  # [transitions, actions]: what a test signal added to the controller's output.
    controllers: dict[int, ControllerSpec] = field(default_factory=dict)  # As the job states them, by action.
    ends_unfinished: bool = False  # Most episodes have a marked end, and the last has none.
    # By the action's place: for each of its values, rising, the state that allows it; None if it is always allowed.
    masks: dict[int, tuple[int | None, ...]] = field(default_factory=dict)
    angles: dict[int, Angle] = field(default_factory=dict)  # By the state's place. They are unwrapped.
    numbers: np.ndarray | None = None  # In a part of a log: for each episode, its place in the whole.
    is_timed: bool = False  # The job names a time column.
    is_dated: bool = False  # And by that column, its episodes follow one another.
    is_vector: bool = False  # Its states are one array with no names, as RL libraries save them.

    @property
    def is_in_order(self) -> bool:
        """Says whether a later row may be taken to have happened later."""
        return self.is_timed or len(self.returns) == 1

    @property
    def mask_states(self) -> list[int]:
        """Returns the states that say which discrete values are allowed."""
        return sorted({state for states in self.masks.values() for state in states if state is not None})

    def forbidding(self, features: int) -> np.ndarray | None:
        """Returns [features + 1, choices]: from the states, and then a 1, to how many masks forbid each choice."""
        if not self.masks or self.choices is None:
            return None
        counts = np.zeros((features + 1, len(self.choices)))
        for action, states in self.masks.items():
            for value, state in zip(self.action_values[action], states, strict=True):
                if state is not None:
                    counts[[state, -1]] += np.outer([-1, 1], self.choices[:, action] == value)
        return counts

    @property
    def action_values(self) -> dict[int, np.ndarray]:
        """Returns the values of each discrete action, by its place."""
        choices = self.mixed_choices if self.choices is None else self.choices
        columns = () if choices is None else enumerate(choices.T)
        return {place: np.unique(values) for place, values in columns if not np.isnan(values[0])}

    @property
    def present_states(self) -> int:
        return present_count(len(self.state_names), len(self.action_names), self.history)

    def latest(self, most: int) -> np.ndarray:
        """Returns the last transitions, in the order that they happened."""
        episode = self.transitions.episode
        newest_first = np.argsort(-self.order)
        counts = np.cumsum(np.bincount(episode, minlength=len(self.order))[newest_first])
        oldest = self.order[newest_first[min(int(np.searchsorted(counts, most)), len(counts) - 1)]]
        rows = np.flatnonzero((self.order >= oldest)[episode])
        return rows[np.argsort(self.order[episode[rows]], kind="stable")][-most:]

    def where(self, transition: int | np.integer) -> str:
        if not self.origins:
            return f"Transition {transition + 1}"
        return f"{self.origins.files[self.origins.file[transition]]}, row {self.origins.line[transition]}"

    def require_usable(self) -> None:
        if fatal := [finding.message for finding in self.findings if finding.severity == "fatal"]:
            raise Refusal(fatal[0])
