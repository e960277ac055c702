"""Defines what every simulator is to the run loop: many episodes at once, each with one or more agents."""

import functools
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from wakeline.logs import Dataset
from wakeline_core.errors import Refusal
from wakeline_core.job.online import SimulatorSpec
from wakeline_core.policy import Actor, Lineage
from wakeline_core.result import Finding, Judgement, LogFileDigest

if TYPE_CHECKING:
    from wakeline.online.tasks.simulator import Simulator


class Purpose(IntEnum):
    """Each has seeds of its own, so that no test episode was trained or validated on."""

    TRAINING, VALIDATION, TEST, PROBE, COLLECTION, COMPARISON, EXPLORATION = range(7)


def seed_for(purpose: Purpose, *numbers: int) -> int:
    return int(np.random.SeedSequence([purpose, *numbers]).generate_state(1)[0] >> 1)


class TimeStep(NamedTuple):
    """Holds the lanes that have ended or must now act.

    A lane is one agent of one episode: `episode * agents + agent`.
    """

    lane: np.ndarray
    state: np.ndarray
    reward: np.ndarray  # Since the lane's last time step.
    terminated: np.ndarray
    truncated: np.ndarray
    advice: np.ndarray | None = None  # What the environment's rule would do, if it has one.


class VectorEnv(ABC):
    """Holds episodes that are stepped together, in the simulator's own units. It is over when no lane must act."""

    @abstractmethod
    def begin(self, purpose: Purpose, seed: int, numbers: range) -> TimeStep:
        """The same arguments give the same episodes."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> TimeStep:
        """Takes one row for each lane of the last time step that has not ended."""

    def figures(self) -> dict[str, np.ndarray]:
        """Returns the task's own measures of each episode, once all are over."""
        return {}

    def close(self) -> None:  # noqa: B027 - most environments hold nothing
        pass


class TestedPolicy(NamedTuple):
    act: Actor
    chances: Actor | None = None  # Of each discrete choice, for a policy that has them.
    lineage: Lineage | None = None


@dataclass(frozen=True)
class TestResult:
    """Holds the one test of a finished policy."""

    judgement: Judgement
    returns: np.ndarray
    figures: dict[str, float | None] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    template: str = "report/measured.html.jinja"
    draw: Callable[[], dict[str, object]] = dict  # What else the template shows.


class Task(ABC):
    observations: gym.spaces.Box  # Flat.
    actions: gym.spaces.Box | gym.spaces.Discrete
    values: tuple[float, ...] | None = None  # What discrete actions are, in rising order.
    action_name = "actions"
    step_limit: int
    agents = 1
    history: tuple[int, int, int, int] | None = None  # If a state is one. See `compute.recurrent.History`.
    teacher: str | None = None  # The rule that a learner can be taught by.
    probe_rule: str | None = None  # Plays the episodes that set the scaling. Otherwise they are random.
    probe_steps = 1000
    usual_demonstrations = 100  # Episodes.
    state_arguments: tuple[str, ...] = ()  # Those that give a state its meaning.
    seen_until: Mapping[str, str] = {}  # As in `Lineage`, for a policy that trains here.
    findings: Sequence[Finding] = ()
    sources: Mapping[str, list[LogFileDigest]] = {}

    def __init__(self, spec: SimulatorSpec) -> None:
        self.spec = spec

    @abstractmethod
    def open(self, rule: str | None = None, observe: bool = True) -> VectorEnv:
        """The environment's time steps carry the `rule`'s advice. Without `observe`, their states may be empty."""

    @abstractmethod
    def run_test(self, simulator: "Simulator", policy: TestedPolicy, logs: Dataset | None) -> TestResult: ...

    @property
    def states(self) -> int:
        return self.observations.shape[0]

    @property
    def training_copies(self) -> int:
        return self.spec.copies

    def lineage(self, start: Lineage | None = None) -> Lineage:
        """Returns the lineage of a policy that trains here. It also knows what its starting policy had seen."""
        seen = dict(sorted([*self.seen_until.items(), *(start.seen_until.items() if start else ())]))
        return Lineage(
            state_arguments=self.spec.task_arguments().model_dump(include=set(self.state_arguments)), seen_until=seen
        )

    def doubts_about(self, policy: Lineage | None) -> list[Finding]:
        ours, theirs = self.lineage().state_arguments, policy.state_arguments if policy else {}
        return [
            Finding(
                severity="warning",
                kind="other_states",
                message=f"The policy was trained with {key} = {theirs[key]}, and this job has {value}, so its states "
                "mean something else. Set it as it was, in [simulator.arguments].",
            )
            for key, value in ours.items()
            if theirs.get(key, value) != value
        ]

    def for_probing(self) -> "Task":
        return self

    def episodes(self, purpose: Purpose, asked: int) -> int:
        """A simulator that replays data may have fewer."""
        return asked

    def groups(self, purpose: Purpose, count: int) -> np.ndarray:
        """Episodes of one group share their luck."""
        return np.arange(count)

    # RLlib copies its settings, and sends them to its workers, many times over. A task may be gigabytes.
    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.spec.model_dump_json(), repr(self.sources))


def open_task(spec: SimulatorSpec) -> Task:
    name = spec.task_spec.implementation if spec.task_spec else "wakeline.online.tasks.gym_task:GymTask"
    try:
        kind = pkgutil.resolve_name(name)
    except ModuleNotFoundError:
        if not (spec.task_spec and (extra := spec.task_spec.extra)):
            raise
        raise Refusal(
            f"The {spec.environment} simulator needs the {extra} extra, in an environment of its own. In a clone of "
            f"Wakeline, run: make {extra}. Or, in a new environment: pip install '.[{extra}]'"
        ) from None
    return kind(spec)


@functools.lru_cache(maxsize=1)
def _reopened(spec: str, sources: str) -> Task:
    task = open_task(SimulatorSpec.model_validate_json(spec))
    if repr(task.sources) != sources:  # It would split its dates elsewhere, and train on those that validate.
        raise Refusal("The files of [simulator.data] changed while the job was starting. Run it again.")
    return task
