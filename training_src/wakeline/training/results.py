"""Picking among candidates, judging a policy, and writing policy.onnx, result.json and report.html."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from wakeline.judge.evidence import Evidence
from wakeline.judge.verdict import can_rank, judge
from wakeline.plant.scaled_log import ScaledLog
from wakeline.policies.files.export import policy_onnx
from wakeline.report.pages import render_report
from wakeline.training.inputs import Inputs
from wakeline.training.run import CandidateState
from wakeline_core import __version__
from wakeline_core.errors import WakelineError
from wakeline_core.files import write_atomically
from wakeline_core.job import Job
from wakeline_core.job.logs import LogsSpec
from wakeline_core.policy import POLICY_FILE, Lineage, Policy, PolicyInfo
from wakeline_core.result import REPORT_FILE, RESULT_FILE, Judgement, Result

logger = logging.getLogger(__name__)

# What `predict` needs to build the policy's inputs from raw rows. How a file is spelled may differ by then.
_ROW_KEYS = {"episode", "agent", "episode_period", "time", "terminal", "missing", "hold", "max_gap", "period"}
_ROW_KEYS |= {"history", "columns", "tag", "value"}
UNJUDGED = Judgement(
    verdict="cannot_tell",
    cause="not_judged",
    reason="Training stopped before its end, so this policy has not been judged.",
    next_step="Run wakeline evaluate on it.",
)


def pick(job: Job, outcomes: Sequence[CandidateState], evidence: Evidence | None = None) -> CandidateState:
    """The best by the objective; or the best clone, if the `evidence` is that no model of this log can rank."""
    if evidence and job.tune.objective == "estimated_return" and not can_rank(evidence):
        clones = [
            o for o in outcomes if o.weights and o.candidate.algorithm == "bc" and o.candidate.refined_from is None
        ]
        outcomes = clones or outcomes
    best = max(outcomes, key=lambda outcome: outcome.score(job.tune.objective))
    if not best.weights or best.score(job.tune.objective) == -math.inf:
        which = "Training" if len(outcomes) == 1 else "Every candidate"
        raise WakelineError(
            f"{which} diverged: its Q values left the range that the rewards allow, so there is no policy. "
            "Lower critic_learning_rate or the discount, and look for extreme values in the log."
        )
    return best


def exported(
    outcome: CandidateState, log: ScaledLog, spec: LogsSpec | None = None, lineage: Lineage | None = None
) -> bytes:
    """A policy that trained in a simulator has a `lineage`, and has seen more than the log's ranges."""
    assert outcome.weights
    choices = () if log.dataset.choices is None else zip(log.dataset.action_names, log.dataset.choices.T, strict=True)
    info = PolicyInfo(
        algorithm=outcome.candidate.algorithm,
        states=log.dataset.state_names,
        actions=log.dataset.action_names,
        action_min=log.dataset.action_min.tolist(),
        action_max=log.dataset.action_max.tolist(),
        logs=spec.model_dump(mode="json", include=_ROW_KEYS, exclude_defaults=True) if spec else {},
        action_values={name: sorted(set(values.tolist())) for name, values in choices},
        control_period=log.dataset.control_period,
        state_min=log.dataset.transitions.state.min(axis=0).tolist() if not lineage else [],
        state_max=log.dataset.transitions.state.max(axis=0).tolist() if not lineage else [],
        lineage=lineage,
    )
    return policy_onnx(outcome.weights, log.scaling, info, log.fingerprints)


def write_training(
    out: Path,
    job: Job,
    inputs: Inputs,
    outcomes: Sequence[CandidateState],
    evidence: Evidence | None,
    first_step: str = "",
) -> Result:
    """With no evidence, the policy is saved unjudged and without a report. `first_step` precedes the judge's advice."""
    best = pick(job, outcomes, evidence)
    if best is not pick(job, outcomes):
        logger.info("No model of this log can rank policies, so the pick is the clone of the logged controller.")
    policy = exported(best, inputs.log, job.logs, inputs.lineage)
    if not evidence:
        return write_files(out, training_result(job, inputs, outcomes, best, UNJUDGED, None, policy), None, policy)
    actor = Policy(policy).act
    judgement, assessment = judge(evidence, actor)
    if first_step and judgement.verdict != "better":
        judgement.next_step = f"{first_step} If that does not help: {judgement.next_step}"
    result = training_result(job, inputs, outcomes, best, judgement, evidence, policy)
    return write_files(out, result, lambda: render_report(result, evidence, assessment, actor), policy)


def write_files(
    out: Path,
    result: Result,
    report: Callable[[], str] | None,
    policy: bytes | None = None,
    others: Mapping[str, bytes] | None = None,
) -> Result:
    """The report is drawn last, so that a fault there loses nothing else."""
    (out / REPORT_FILE).unlink(missing_ok=True)  # It describes an earlier policy.
    if policy:
        write_atomically(out / POLICY_FILE, policy)
    write_atomically(out / RESULT_FILE, result.model_dump_json(indent=2).encode() + b"\n")
    for name, content in (others or {}).items():
        write_atomically(out / name, content)
    if report:
        write_atomically(out / REPORT_FILE, report().encode())
    return result


def training_result(
    job: Job,
    inputs: Inputs,
    outcomes: Sequence[CandidateState],
    best: CandidateState,
    judgement: Judgement,
    evidence: Evidence | None,
    policy: bytes,
) -> Result:
    result = result_of(inputs, judgement, evidence, policy)
    result.estimated_return, result.objective = best.candidate.estimated_return, job.objective
    result.picked, result.warm_started = best.candidate.id, inputs.model is not None
    result.candidates = [outcome.candidate.model_copy(update={"picked": outcome is best}) for outcome in outcomes]
    return result


def result_of(inputs: Inputs, judgement: Judgement, evidence: Evidence | None, policy: bytes) -> Result:
    """All but how the policy was trained."""
    audit, has_logs = inputs.log.audit, inputs.job.has_logs
    external = (evidence.simulation.external if evidence else inputs.log.dataset.external).tolist()
    return Result(
        **dict(judgement),
        wakeline_version=__version__,
        logged_return=audit.mean_return if has_logs else None,
        episodes=audit.episodes * has_logs,
        transitions=audit.transitions * has_logs,
        external=[name for name, replayed in zip(audit.states, external, strict=True) if replayed],
        findings=audit.findings,
        policy_sha256=hashlib.sha256(policy).hexdigest(),
        provenance=inputs.provenance,
    )
