"""`wakeline collect`: a policy's episodes in the job's simulator, written as logs."""

import json
from pathlib import Path

import numpy as np
import tomlkit

from wakeline.logs import Dataset
from wakeline.model_files import read_policy, require_same_columns
from wakeline.online.matching import matched, random_actor
from wakeline.online.simulator import Episode, Purpose
from wakeline_core.errors import Refusal
from wakeline_core.files import require_writable_folder, write_atomically
from wakeline_core.job import Job
from wakeline_core.policy import Policy

LOG_FILE, JOB_FILE = "episodes.jsonl", "job.toml"


def collect(
    job: Job, out: str | Path, policy: str | Path | None = None, episodes: int = 100, epsilon: float = 0.0
) -> list[float]:
    """Write the logs to `out`, with a job file that reads them. With no policy, act at random. Returns the returns."""
    if not job.simulator:
        raise Refusal("The job has no [simulator] to collect episodes in. Name one.")
    if episodes < 1 or not 0 <= epsilon <= 1:
        raise Refusal("Collect at least one episode, with an epsilon from 0 to 1.")
    require_writable_folder(folder := Path(out))
    if taken := [name for name in (LOG_FILE, JOB_FILE) if (folder / name).exists()]:
        raise Refusal(f"{folder / taken[0]} is there already, and would be lost. Collect into another folder.")
    _, dataset, simulator = matched(job)
    random = np.random.default_rng(job.train.seed)
    actor = random_actor(dataset, random)
    if policy:
        file, content = read_policy(Path(policy))
        model = Policy(content)
        require_same_columns(model.info, dataset, str(file))

        def actor(states: np.ndarray) -> np.ndarray:
            return model.act(states, epsilon, random).clip(dataset.action_min, dataset.action_max)

    lines, returns = [], []
    for number, episode in enumerate(simulator.play(actor, Purpose.COLLECTION, episodes, job.train.seed, record=True)):
        lines.append(json.dumps(_sample_batch(episode, f"{job.train.seed}-{number}")) + "\n")
        returns.append(episode.total)
    write_atomically(folder / LOG_FILE, "".join(lines).encode())
    write_atomically(folder / JOB_FILE, _job_text(dataset).encode())
    return returns


def _sample_batch(episode: Episode, name: str) -> dict[str, object]:
    states, before_last = np.array(episode.states).tolist(), [False] * (episode.steps - 1)
    return {
        "type": "SampleBatch",
        "eps_id": [name] * episode.steps,
        "t": list(range(episode.steps)),
        "obs": states[:-1],
        "new_obs": states[1:],
        "actions": np.array(episode.actions).tolist(),
        "rewards": episode.rewards,
        "terminateds": [*before_last, episode.terminated],
        "truncateds": [*before_last, not episode.terminated],
    }


def _job_text(dataset: Dataset) -> str:
    logs: dict[str, object] = {"path": LOG_FILE, "time_limit": False}
    if not dataset.state_names[0].startswith("obs"):
        logs["states"] = dataset.state_names
    low, high = dataset.action_min.tolist(), dataset.action_max.tolist()
    actions: dict[str, object] = {
        n: {"min": a, "max": b} for n, a, b in zip(dataset.action_names, low, high, strict=True)
    }
    if dataset.choices is not None:
        actions = {dataset.action_names[0]: {"values": dataset.choices[:, 0].tolist()}}
    elif dataset.action_names[0] == "actions[0]":
        actions = {"actions": {"min": low, "max": high}}
    return tomlkit.dumps({"logs": logs, "actions": actions})
