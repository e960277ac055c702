"""Keeps the search's checkpoint: what was asked of the scheduler, and each task's outcomes. NumPy archives, with no
pickle.

Given the same answers, the agenda asks for the same tasks. So a search resumes by telling it the old ones again.
Where it now asks for others, as after an upgrade, what the old tasks made competes beside the new.
"""

import contextlib
import hashlib
import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, model_validator

from wakeline.compute.indicators import Indicators
from wakeline.control.laws import OnOffLaw, PidLaw
from wakeline.exporting.candidate import Laws
from wakeline.policies.controller import Controller, Trim
from wakeline.policies.interface import PolicyInterface
from wakeline.policies.laws.logged import law_of
from wakeline.search.halving import SearchTask
from wakeline.search.scheduler import Scheduler
from wakeline.training import checkpoint
from wakeline.training.candidates import CandidateState
from wakeline.training.inputs import Inputs
from wakeline_core.result import Candidate

# That release named a journal for its own code, and for every key that it had.
_CODE_OF_RELEASE_0_1 = "9a5be49c0eacf7df5ab016aa9d38234e928b3ede072ed9b2545086e7eae10e6c"
_NOT_IN_RELEASE_0_1: dict[str, Any] = {
    "train": {
        "preset",
        "schedule",
        "best_share",
        "start_from_clone",
        "critic_penalty",
        "encoder",
        "settings",
        "code_path",
    },
    "tune": {"minutes"},
    "actions": {"__all__": {"mask"}},
}

logger = logging.getLogger(__name__)


class _Entry(BaseModel):
    """Holds one task that has ended."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format_version: Literal[2] = 2
    asked: list[bool]  # For each task that was begun since the last entry, whether the search was closing.
    seconds: float  # Of search so far.
    population: int
    candidates: list[Candidate]
    pids: dict[int, list[PidLaw]] = {}  # By candidate.
    switches: dict[int, list[OnOffLaw]] = {}

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, entry: dict[str, Any]) -> dict[str, Any]:
        is_first = entry.get("format_version") == 1
        return entry | {"format_version": 2, "asked": [closing for closing, _ in entry["asked"]]} if is_first else entry


def with_its_journal(folder: Path, inputs: Inputs) -> tuple[Inputs, "Journal"]:
    """A search that release 0.1.0 began goes on with the sizes and the held-out rows that it had then."""
    unsized = replace(inputs, job=inputs.unsized)
    searched = inputs.unsized.model_dump_json(include={"train", "tune", "actions"}, exclude=_NOT_IN_RELEASE_0_1)
    released = _named(folder, unsized, searched + _CODE_OF_RELEASE_0_1)
    if released.is_dir():
        inputs = inputs.as_trained(inputs.unsized, "blocks", screened=False)
        return inputs, Journal(released, inputs)
    searched = inputs.unsized.model_dump_json(
        include={"train", "tune", "actions"},
        exclude={"tune": {"minutes"}, "train": {"code_path"}},
        exclude_defaults=True,
    )
    # More minutes may size the networks otherwise. The search then begins anew.
    return inputs, Journal(
        _named(folder, replace(inputs, job=inputs.job.with_train(updates_per_iteration=1)), searched), inputs
    )


def _named(folder: Path, inputs: Inputs, searched: str) -> Path:
    identity = checkpoint.checkpoint_path(folder, inputs, []).name + searched
    return folder / f"search-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


class Journal:
    def __init__(self, folder: Path, inputs: Inputs) -> None:
        self._folder, self._inputs = folder, inputs
        self._asked: list[bool] = []
        self._entries: list[_Entry] = []
        while (path := self._path(len(self._entries))).exists():
            if not (entry := _entry_in(path)):
                logger.warning("The checkpoint %s is damaged, so the search goes on from the one before.", path)
                break
            self._entries.append(entry)
        self.seconds, self.population = next(((e.seconds, e.population) for e in self._entries[-1:]), (0.0, 0))
        self._count = 0

    def _path(self, number: int) -> Path:
        return self._folder / f"task-{number}.npz"

    def resume(self, scheduler: Scheduler) -> list[SearchTask]:
        """Gives the tasks that were under way."""
        pending: list[SearchTask] = []
        for entry in self._entries:
            pending += filter(None, [scheduler.next_task(closing) for closing in entry.asked])
            task = next(
                (task for task in pending if _names(c.candidate for c in task.outcomes) == _names(entry.candidates)),
                None,
            )
            outcomes = task and _outcomes(self._path(self._count), entry, self._inputs)
            if not task or not outcomes:  # A model that was fitted in another time may lead elsewhere.
                self._asked = entry.asked
                break
            pending = [other for other in pending if other is not task]
            scheduler.report(task, outcomes)
            self._count += 1
        for number, stale in enumerate(range(self._count, len(self._entries)), len(self._kept())):
            self._path(stale).rename(self._folder / f"kept-{number:06}.npz")
        if self._entries:
            logger.info("Resuming the search after %d tasks and %.0f s.", len(self._entries), self.seconds)
        return pending

    def _kept(self) -> list[Path]:
        return sorted(self._folder.glob("kept-*.npz"))

    def left_over(self) -> list[CandidateState]:
        """Returns the latest form of each candidate from the tasks that the scheduler did not ask for again."""
        found = {}
        for path in self._kept():
            for outcome in ((entry := _entry_in(path)) and _outcomes(path, entry, self._inputs)) or ():
                found[repr(_names([outcome.candidate]))] = outcome
        return [outcome for outcome in found.values() if outcome.policy]

    def asked(self, closing: bool) -> None:
        self._asked.append(closing)

    def record(self, outcomes: Sequence[CandidateState], seconds: float, population: int) -> None:
        entry = _Entry(
            asked=self._asked, seconds=seconds, population=population, candidates=[o.candidate for o in outcomes]
        )
        arrays = {name: array for outcome in outcomes for name, array in checkpoint.arrays_of(outcome).items()}
        for outcome in outcomes:
            if outcome.laws:
                kind = entry.pids if isinstance(outcome.laws[0], PidLaw) else entry.switches
                kind[outcome.candidate.id] = list(outcome.laws)  # type: ignore[arg-type]
            if isinstance(outcome.policy, Laws) and (trim := outcome.policy.controller.trim):  # A task has one at most.
                arrays |= {f"trim.{number}": layer.numpy() for number, layer in enumerate(trim.layers)}
                arrays |= {
                    f"trim_{name}": part.numpy() for name, part in trim._asdict().items() if torch.is_tensor(part)
                }
                arrays |= {f"trim_names.{n}": part.numpy() for n, part in enumerate(trim.categories or ())}
        checkpoint.write_archive(self._path(self._count), entry, arrays)
        self._asked, self._count = [], self._count + 1

    def remove(self) -> None:
        """Once the result is written, the same command searches anew."""
        shutil.rmtree(self._folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self._folder.parent.rmdir()


def _entry_in(path: Path) -> _Entry | None:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return _Entry.model_validate_json(archive["record"].item())
    except checkpoint.DAMAGE:
        return None


def _outcomes(path: Path, entry: _Entry, inputs: Inputs) -> list[CandidateState] | None:
    interface = PolicyInterface.of(inputs.log.dataset)
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive if name != "record"}
        tensors, outcomes = {name: torch.from_numpy(array) for name, array in arrays.items()}, []
        layers, names = ([tensors[n] for n in tensors if n.startswith(kind)] for kind in ("trim.", "trim_names."))
        trim = Trim(layers, *(tensors.get(f"trim_{name}") for name in Trim._fields[1:])) if layers else None  # type: ignore[arg-type]
        trim = trim._replace(categories=Indicators(*names)) if trim and names else trim
        for candidate in entry.candidates:
            if laws := entry.pids.get(candidate.id) or entry.switches.get(candidate.id):
                controller = Controller(interface, law_of([laws], interface), trim)
                outcomes.append(CandidateState(candidate, Laws(laws, controller)))
            else:
                learned = candidate.settings and candidate.kept_at_update is not None
                outcomes.append(
                    checkpoint.outcome_from(candidate, arrays, inputs) if learned else CandidateState(candidate)
                )
    except checkpoint.DAMAGE:
        return None
    return outcomes


def _names(candidates: Iterable[Candidate]) -> list[object]:
    return [(candidate.id, candidate.algorithm, candidate.settings) for candidate in candidates]
