"""The job's sections for a simulator, online rounds and a cluster."""

from pydantic import Field, JsonValue

from wakeline_core.strict import StrictModel

MOST_EPISODE_STEPS, MOST_HOSTS = 1_000_000, 100


class SimulatorSpec(StrictModel):
    environment: str = Field(min_length=1)
    path: str | None = Field(None, min_length=1)
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    max_episode_steps: int | None = Field(None, ge=1, le=MOST_EPISODE_STEPS)
    rescale_actions: bool | None = None
    copies: int = Field(8, ge=1, le=4096)
    validation_episodes: int = Field(20, ge=1, le=100_000)
    test_episodes: int = Field(100, ge=2, le=100_000)


class OnlineSpec(StrictModel):
    rounds: int = Field(50, ge=0, le=1_000_000)
    steps_per_round: int | None = Field(None, ge=1, le=10_000_000)
    checkpoint_every: int = Field(1, ge=1)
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
