"""Writes policy.onnx, result.json and report.html."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from wakeline.judge.evidence import Evidence
from wakeline.plant.scaled_log import ScaledLog
from wakeline.training.candidates import CandidateState, exported, pick
from wakeline.training.inputs import Inputs
from wakeline_core import __version__
from wakeline_core.files import write_together
from wakeline_core.policy import POLICY_FILE
from wakeline_core.result import (
    FAVOURITE_FILE,
    PLANT_FILE,
    REPORT_FILE,
    RESULT_FILE,
    HeldOut,
    Judgement,
    Result,
    TrialsWorth,
)

UNJUDGED = Judgement(
    verdict="cannot_tell",
    cause="not_judged",
    reason="Training stopped before its end, so this policy has not been judged.",
    next_step="Run wakeline evaluate on it.",
)
SKIPPED = UNJUDGED.model_copy(update={"reason": "[judge] verdict is false, so this policy has not been judged."})


def write_unjudged(out: Path, inputs: Inputs, outcomes: Sequence[CandidateState], why: Judgement = UNJUDGED) -> Result:
    """Writes the best so far, with no report."""
    best = pick(inputs.job.tune.objective, outcomes)
    policy = exported(best, inputs.log, inputs.job.logs, inputs.lineage)
    return write_files(out, training_result(inputs, outcomes, best, why, None, policy), None, policy)


def write_files(
    out: Path,
    result: Result,
    report: Callable[[], str] | None,
    policy: bytes | None = None,
    others: Mapping[str, bytes] | None = None,
) -> Result:
    """The files change together. A fault in drawing the report loses nothing else."""
    files: dict[str, bytes | None] = {REPORT_FILE: None, PLANT_FILE: None}  # They describe an earlier policy.
    files |= {FAVOURITE_FILE: None, POLICY_FILE: policy} if policy else {}
    files |= {RESULT_FILE: result.model_dump_json(indent=2).encode() + b"\n", **(others or {})}
    try:
        files |= {REPORT_FILE: report().encode()} if report else {}
    except OSError:
        raise  # The disk is full, and the earlier files are to stay.
    except Exception:
        write_together(out, files)
        raise
    write_together(out, files)
    return result


def training_result(
    inputs: Inputs,
    outcomes: Sequence[CandidateState],
    best: CandidateState,
    judgement: Judgement,
    evidence: Evidence | None,
    policy: bytes,
) -> Result:
    result = result_of(inputs, judgement, evidence, policy)
    result.estimated_return, result.objective = best.candidate.estimated_return, inputs.job.objective
    result.picked, result.warm_started = best.candidate.id, inputs.model is not None
    result.held_out, result.trials = _held_out(inputs.log), _trials_worth(outcomes, best)
    result.candidates = [outcome.candidate.model_copy(update={"picked": outcome is best}) for outcome in outcomes]
    return result


def _trials_worth(outcomes: Sequence[CandidateState], best: CandidateState) -> TrialsWorth | None:
    theirs, own = (
        [o.score("estimated_return") for o in outcomes if o.is_rated and o.candidate.from_tuner == from_tuner]
        for from_tuner in (True, False)
    )
    if not (theirs and own):
        return None
    added, is_theirs = max(0.0, max(theirs) - max(own)), best.candidate.from_tuner
    return TrialsWorth(with_trials=max(theirs), without_trials=max(own), added=added, exported=is_theirs)


def _held_out(log: ScaledLog) -> HeldOut | None:
    dataset, rows = log.dataset, np.flatnonzero(log.held_out)
    if not len(rows):
        return None
    episodes, by_file = np.unique(dataset.transitions.episode[rows]), {}
    if origins := dataset.origins:
        for file in np.unique(origins.file[rows]):
            lines = np.unique(origins.line[rows][origins.file[rows] == file])
            breaks = np.flatnonzero(np.diff(lines) > 1)
            spans = zip(lines[np.append(0, breaks + 1)].tolist(), lines[np.append(breaks, -1)].tolist(), strict=True)
            by_file[origins.files[file]] = ",".join(f"{first}-{last}" for first, last in spans)
    numbers = episodes if dataset.numbers is None else np.unique(dataset.numbers[episodes])
    return HeldOut(transitions=len(rows), episodes=numbers.tolist(), rows=by_file)


def result_of(inputs: Inputs, judgement: Judgement, evidence: Evidence | None, policy: bytes) -> Result:
    """Returns a result with all but how the policy was trained."""
    audit, has_logs = inputs.log.audit, inputs.job.has_logs
    external = (evidence.simulation.replay.model.external if evidence else inputs.log.dataset.external).tolist()
    return Result(
        **dict(judgement),
        wakeline_version=__version__,
        logged_return=audit.mean_return if has_logs else None,
        episodes=audit.episodes * has_logs,
        transitions=audit.transitions * has_logs,
        external=[name for name, replayed in zip(audit.states, external, strict=False) if replayed],
        loops=[loop.model_copy(deep=True) for loop in audit.loops],
        health=audit.health,
        findings=audit.findings,
        policy_sha256=hashlib.sha256(policy).hexdigest(),
        provenance=inputs.provenance,
    )
