"""Holds what the launcher hands to a trial, defined once for both sides."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import Field

from wakeline_core.job import Job
from wakeline_core.job.spec import Objective, TrainSpec
from wakeline_core.job.strict import Names

TRAIN_CHANNEL, MODEL_CHANNEL, JOB_CHANNEL = "train", "model", "job"
# The list of the run's logs; the policy that serves; and, in the closing job, the run's winner.
RUN_CHANNEL, SERVING_CHANNEL, CANDIDATE_CHANNEL = "run", "serving", "candidate"
WINNER_CHANNELS = (CANDIDATE_CHANNEL, "second", "third")
WATCHED_CHANNEL = "watched"  # A model whose plant the fresh logs are held against.
SIMULATOR_CHANNEL = "simulator"  # The code of a user's own environment.
CODE_CHANNEL = "own_code"  # A user's own encoder and learners.
SOURCE_CHANNEL = "code"  # The bundle, for a job that has no network to fetch it by.
JOB_FILE = "job.toml"
LONGEST_NAME = 32  # SageMaker's limit for a tuning job. Every run's name has this length.


class Hyperparameters(TrainSpec):
    """Holds any `[train]` key, and what else a trial needs to run with no job file."""

    number_of_state_variables: int | None = Field(None, ge=1)
    number_of_actions: int | None = Field(None, ge=1)
    state_names: Names | None = None
    action_names: Names | None = None
    logs_pattern: str | None = None
    data_patterns: dict[str, str] = Field(default_factory=dict)
    objective: Objective | None = None
    model_updates: int | None = Field(None, ge=1)
    cold_if_unfit: bool = False
    improve: bool = False  # After the learner, also refine it and retune any logged law.
    serving_version: int | None = Field(None, ge=1)
    search_minutes: float | None = Field(None, gt=0)  # With winners: search beside them for this long at most.
    ray_token_parameter: str | None = None


def data_channel(name: str) -> str:
    """Names the channel for one of `[simulator.data]`."""
    return f"data_{name}"


def further_logs(job: Job) -> dict[str, str]:
    """Returns the logs' locations after the first, by their names as data."""
    return {f"logs_{number}": path for number, path in enumerate(job.logs.more_paths, 2)}


def channel_folder(environment: Mapping[str, str], name: str) -> Path | None:
    folder = environment.get(f"SM_CHANNEL_{name.upper()}")
    return Path(folder) if folder else None


def job_from_names(logs: str, states: Sequence[str] | None, actions: Sequence[str] | None) -> Job:
    """Returns the job when there is no job file. Its actions have the logged range as their limits."""
    document = {"logs": {"path": logs, "states": states}, "actions": {name: {} for name in actions or ()}}
    return Job.checked(document, "The names of the states and actions")
