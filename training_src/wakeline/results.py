"""Picking among candidates, judging a policy, and writing policy.onnx, result.json and report.html."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wakeline.export import policy_onnx
from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import Actor
from wakeline.judge.verdict import judge
from wakeline.logs.audit import audit_logs
from wakeline.report import render_report
from wakeline.run import Outcome
from wakeline.scaled_log import ScaledLog
from wakeline_core import __version__
from wakeline_core.errors import WakelineError
from wakeline_core.files import write_atomically
from wakeline_core.job import Job
from wakeline_core.policy import POLICY_FILE, Policy, PolicyInfo
from wakeline_core.result import REPORT_FILE, RESULT_FILE, Candidate, Judgement, Result

UNJUDGED = Judgement(
    verdict="cannot_tell",
    cause="not_judged",
    reason="Training stopped before its end, so this policy has not been judged.",
    next_step="Run wakeline evaluate on it.",
)


@dataclass(frozen=True)
class Training:
    """The keys of result.json that tell how Wakeline came to a policy."""

    estimated_return: float | None
    objective: str
    picked: int
    candidates: list[Candidate]
    warm_started: bool


def pick(job: Job, outcomes: Sequence[Outcome]) -> Outcome:
    best = max(outcomes, key=lambda outcome: outcome.score(job.tune.objective))
    if not best.weights or best.score(job.tune.objective) == -math.inf:
        which = "Training" if len(outcomes) == 1 else "Every candidate"
        raise WakelineError(
            f"{which} diverged: its Q values left the range that the rewards allow, so there is no policy. "
            "Lower critic_learning_rate or the discount, and look for extreme values in the log."
        )
    return best


def exported(outcome: Outcome, log: ScaledLog) -> bytes:
    assert outcome.weights
    info = PolicyInfo(
        algorithm=outcome.candidate.algorithm,
        states=log.dataset.state_names,
        actions=log.dataset.action_names,
        action_min=log.dataset.action_min.tolist(),
        action_max=log.dataset.action_max.tolist(),
    )
    return policy_onnx(outcome.weights, log.scaling, info)


def write_training(
    out: Path, job: Job, log: ScaledLog, outcomes: Sequence[Outcome], warm: bool, evidence: Evidence | None
) -> Result:
    """With no evidence, the policy is saved unjudged and without a report."""
    best = pick(job, outcomes)
    policy = exported(best, log)
    candidates = [outcome.candidate.model_copy(update={"picked": outcome is best}) for outcome in outcomes]
    training = Training(best.candidate.estimated_return, job.tune.objective, best.candidate.id, candidates, warm)
    if evidence:
        return write_verdict(out, evidence, Policy(policy).act, policy, training)
    return _write(out, _result(log, UNJUDGED, log.dataset.external.tolist(), policy, training), policy)


def write_verdict(out: Path, evidence: Evidence, actor: Actor, policy: bytes, training: Training | None) -> Result:
    """With no `training`, the policy is someone else's and is not written."""
    judgement, assessment = judge(evidence, actor)
    result = _result(evidence.log, judgement, evidence.simulation.external.tolist(), policy, training)
    _write(out, result, policy if training else None)
    write_atomically(out / REPORT_FILE, render_report(result, evidence, assessment, actor).encode())
    return result


def _write(out: Path, result: Result, policy: bytes | None) -> Result:
    (out / REPORT_FILE).unlink(missing_ok=True)  # It describes an earlier policy.
    if policy:
        write_atomically(out / POLICY_FILE, policy)
    write_atomically(out / RESULT_FILE, result.model_dump_json(indent=2).encode() + b"\n")
    return result


def _result(
    log: ScaledLog, judgement: Judgement, external: list[bool], policy: bytes, training: Training | None
) -> Result:
    audit = audit_logs(log.dataset)
    return Result(
        **dict(judgement),
        **(vars(training) if training else {}),
        wakeline_version=__version__,
        logged_return=audit.mean_return,
        episodes=audit.episodes,
        transitions=audit.transitions,
        external=[name for name, replayed in zip(audit.states, external, strict=True) if replayed],
        findings=audit.findings,
        policy_sha256=hashlib.sha256(policy).hexdigest(),
    )
