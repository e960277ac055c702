"""Runs `wakeline collect` and `[demonstrations]`: episodes in the job's simulator, written as logs."""

import hashlib
import io
import json
import logging
from pathlib import Path

import numpy as np
import tomlkit

from wakeline.exporting.reading import read_policy, require_same_columns
from wakeline.logs import Dataset
from wakeline.online.tasks.matching import paired
from wakeline.online.tasks.recording import joined, recorded
from wakeline.online.tasks.runner import Moves
from wakeline.online.tasks.task import Purpose, Task
from wakeline_core.errors import Refusal
from wakeline_core.files import require_writable_folder, write_together
from wakeline_core.job import Job
from wakeline_core.job.logs import LogsSpec
from wakeline_core.policy import Actor, Policy

JOB_FILE = "job.toml"

logger = logging.getLogger(__name__)


def collect(
    job: Job,
    out: str | Path,
    policy: str | Path | None = None,
    episodes: int = 100,
    epsilon: float = 0.0,
    rule: str | None = None,
    form: str = "jsonl",
) -> list[float]:
    """Write the logs to `out`, with a job file that reads them. Returns each trajectory's return.

    A `policy` acts, or one of the simulator's own rules; with neither, the actions are random.
    """
    if not job.simulator:
        raise Refusal("The job has no [simulator] to collect episodes in. Name one.")
    if episodes < 1 or not 0 <= epsilon <= 1:
        raise Refusal("Collect at least one episode, with an epsilon from 0 to 1.")
    if rule and (problem := "Give a policy or a rule, not both." if policy else job.simulator.rule_problem(rule)):
        raise Refusal(problem)
    if form not in ("jsonl", "npz"):
        raise Refusal('The logs can be written as "jsonl" or "npz". Choose one.')
    require_writable_folder(folder := Path(out))
    if taken := [name for name in (f"episodes.{form}", JOB_FILE) if (folder / name).exists()]:
        raise Refusal(f"{folder / taken[0]} is there already, and would be lost. Collect into another folder.")
    _, dataset, simulator = paired(job)
    player: Actor | str | None = rule
    if policy:
        file, content = read_policy(Path(policy))
        model = Policy(content)
        require_same_columns(model.info, dataset, str(file))
        player = model.act
    moves = joined(recorded(simulator, dataset, player, Purpose.COLLECTION, episodes, job.train.seed, epsilon))
    _write(folder / f"episodes.{form}", moves, simulator.task, job.train.seed, dataset)
    return np.bincount(np.unique(moves.lane, return_inverse=True)[1], moves.reward).tolist()


def with_demonstrations(job: Job, task: Task, folder: Path) -> Job:
    """Returns the job with its demonstrations as its logs.

    They are named for all that decides them, and written once.
    """
    assert job.demonstrations and job.simulator
    asked = job.demonstrations
    identity = job.model_dump(
        mode="json",
        include={"demonstrations": True, "actions": True, "train": {"seed"}, "simulator": True},
        exclude={"simulator": {"data", "validation_episodes", "test_episodes", "test_seed"}},
    )
    digest = hashlib.sha256(repr([identity, task.sources]).encode()).hexdigest()[:16]
    file = folder / "demonstrations" / digest / "episodes.npz"
    if not file.exists():
        episodes = asked.episodes or task.usual_demonstrations
        logger.info("Recording %d episodes of the rule %s in %s.", episodes, asked.rule, file.parent)
        _, dataset, simulator = paired(job, task=task)
        runners = recorded(simulator, dataset, asked.rule, Purpose.COLLECTION, episodes, job.train.seed, asked.epsilon)
        _write(file, joined(runners), task, job.train.seed, dataset)
    return job.model_copy(update={"logs": LogsSpec(path=str(file), time_limit=False), "demonstrations": None})


def _write(file: Path, moves: Moves, task: Task, seed: int, dataset: Dataset) -> None:
    """Writes the episodes with RLlib's names, and one trajectory for each agent."""
    first = np.flatnonzero(np.diff(moves.lane, prepend=-1))
    columns = {
        "eps_id": np.char.add(f"{seed}-", (moves.lane // task.agents).astype(str)),
        **({"agent_index": moves.lane % task.agents} if task.agents > 1 else {}),
        "t": np.arange(len(moves.lane)) - np.repeat(first, np.diff(first, append=len(moves.lane))),
        "obs": moves.state,
        "new_obs": moves.next_state,
        "actions": moves.action,
        "rewards": moves.reward,
        "terminateds": moves.terminated,
        "truncateds": moves.truncated & ~moves.terminated,
    }
    content = io.BytesIO()
    if file.suffix == ".npz":
        np.savez_compressed(content, **columns)
    else:
        for parts in zip(*(np.split(values, first[1:]) for values in columns.values()), strict=True):
            batch = {name: part.tolist() for name, part in zip(columns, parts, strict=True)}
            content.write(json.dumps({"type": "SampleBatch"} | batch).encode() + b"\n")
    write_together(file.parent, {JOB_FILE: _job_text(dataset, file.name).encode(), file.name: content.getvalue()})


def _job_text(dataset: Dataset, log_file: str) -> str:
    logs: dict[str, object] = {"path": log_file, "time_limit": False}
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
