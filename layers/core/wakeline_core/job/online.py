"""Holds the job's sections for a simulator, online rounds and a cluster."""

import datetime
from typing import Any, Self

from pydantic import Field, JsonValue, model_validator

from wakeline_core.errors import Refusal, listed, quoted, suggestion
from wakeline_core.job.strict import Name, StrictModel
from wakeline_core.job.tasks import TASKS, TaskArguments, TaskSpec

MOST_EPISODE_STEPS, MOST_HOSTS = 1_000_000, 100  # Far above real use, so they only catch a typing error.


class SimulatorSpec(StrictModel):
    environment: str = Field(min_length=1)
    path: str | None = Field(None, min_length=1)
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    data: dict[str, Name] = Field(default_factory=dict)
    max_episode_steps: int | None = Field(None, ge=1, le=MOST_EPISODE_STEPS)
    rescale_actions: bool | None = None
    copies: int = Field(8, ge=1, le=4096)
    validation_episodes: int = Field(20, ge=1, le=100_000)
    test_episodes: int = Field(100, ge=2, le=100_000)
    test_seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="before")
    @classmethod
    def _with_the_tasks_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not (task := TASKS.get(str(given.get("environment")))):
            return given
        if isinstance(arguments := given.get("arguments"), dict):  # TOML has dates, and JSON has none.
            dates = {key: str(value) for key, value in arguments.items() if isinstance(value, datetime.date)}
            given = given | {"arguments": arguments | dates}
        return task.defaults | given

    @model_validator(mode="after")
    def _suits_its_task(self) -> Self:
        if not self.task_spec:
            if self.data:
                raise ValueError(f"data is for the built-in simulators ({listed(TASKS)}). Use arguments for your own.")
            return self
        for key in self.data:
            if key not in self.task_spec.data:
                advice = suggestion(key, self.task_spec.data) if self.task_spec.data else "It reads no files."
                raise ValueError(f"data has the unknown key {quoted(key)}. {advice}")
        unused = [
            "path",
            "max_episode_steps",
            *["test_seed"] * bool(self.task_spec.data),
        ]  # Data is replayed, not drawn.
        if idle := [key for key in unused if getattr(self, key)]:
            raise ValueError(f"{self.environment} has no use for {idle[0]}. Remove it.")
        try:
            problem = self.task_arguments().data_problem(self.data)
        except Refusal as refusal:
            problem = str(refusal)
        if problem:
            raise ValueError(problem)
        return self

    @property
    def task_spec(self) -> TaskSpec | None:
        """Returns the built-in simulator's description, or None for any other simulator."""
        return TASKS.get(self.environment)

    def task_arguments(self) -> TaskArguments:
        return self.task_spec.arguments.checked(self.arguments, "in arguments") if self.task_spec else TaskArguments()

    def rule_problem(self, rule: str) -> str | None:
        rules = self.task_arguments().rules(self.data)
        advice = suggestion(rule, rules) if rules else "Only the built-in simulators have rules."
        return None if rule in rules else f"The simulator has no rule {quoted(rule)}. {advice}"


class DemonstrationsSpec(StrictModel):
    """Declares logs that one of the simulator's rules writes before training."""

    rule: Name
    episodes: int | None = Field(None, ge=1, le=1_000_000)
    epsilon: float = Field(0.0, ge=0, le=1)


class OnlineSpec(StrictModel):
    rounds: int = Field(50, ge=0, le=1_000_000)
    steps_per_round: int | None = Field(None, ge=1, le=10_000_000)
    checkpoint_every: int = Field(1, ge=1)
    keep_rounds: bool = False
    stop_at_return: float | None = None
    patience: int | None = Field(None, ge=1)
    least_steps: int = Field(0, ge=0)
    # For the learners that keep a buffer.
    updates_per_step: float = Field(1.0, gt=0, le=100)
    buffer_capacity: int = Field(1_000_000, ge=1, le=100_000_000)
    offline_share: float | None = Field(None, ge=0, lt=1)
    exploration_start: float | None = Field(None, ge=0, le=1)
    exploration_end: float = Field(0.02, ge=0, le=1)
    exploration_steps: int = Field(10_000, ge=1)
    learning_rate_decay: float = Field(1.0, gt=0, le=1)
    conservative_weight: float | None = Field(None, ge=0)
    # For PPO.
    workers: int | None = Field(None, ge=0, le=100_000)


class ClusterSpec(StrictModel):
    instance_count: int = Field(1, ge=1, le=MOST_HOSTS)
    port: int = Field(9339, ge=1024, le=65_534)
    join_seconds: float = Field(60, gt=0, le=86_400)
    head_seconds: float = Field(200, gt=0, le=86_400)
