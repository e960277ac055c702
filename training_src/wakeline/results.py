"""Picking among candidates, and writing policy.onnx and result.json."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from wakeline.export import policy_onnx
from wakeline.logs.audit import audit_logs
from wakeline.logs.dataset import Dataset
from wakeline.problem import Problem
from wakeline.run import Outcome
from wakeline_core import __version__
from wakeline_core.errors import WakelineError
from wakeline_core.files import write_atomically
from wakeline_core.job import Job
from wakeline_core.policy import POLICY_FILE, PolicyInfo
from wakeline_core.result import RESULT_FILE, Result

NO_INTERVAL = (
    "The estimated return comes from a plant model learned from the log. It ranks the candidates, but has "
    "no interval, so it does not show that the policy beats the logged controller."
)


def pick(job: Job, outcomes: Sequence[Outcome]) -> Outcome:
    def score(outcome: Outcome) -> float:
        candidate = outcome.candidate
        return -(candidate.td_mse or 0) if job.tune.objective == "td_mse" else candidate.estimated_return or 0

    healthy = [outcome for outcome in outcomes if outcome.weights]
    if not healthy:
        which = "Training" if len(outcomes) == 1 else f"Each of the {len(outcomes)} candidates"
        raise WakelineError(
            f"{which} diverged: its Q values left the range that the rewards allow, so there is no policy. "
            "Lower critic_learning_rate or the discount, and look for extreme values in the log."
        )
    return max(healthy, key=score)


def write_results(out: Path, job: Job, dataset: Dataset, problem: Problem, outcomes: Sequence[Outcome]) -> Result:
    best, audit = pick(job, outcomes), audit_logs(dataset)
    assert best.weights and best.candidate.estimated_return is not None
    info = PolicyInfo(
        algorithm=best.candidate.algorithm,
        states=dataset.state_names,
        actions=dataset.action_names,
        action_min=dataset.action_min.tolist(),
        action_max=dataset.action_max.tolist(),
    )
    policy = policy_onnx(best.weights, problem.scaling, info)
    result = Result(
        wakeline_version=__version__,
        logged_return=audit.mean_return,
        estimated_return=best.candidate.estimated_return,
        gain=None,
        verdict="cannot_tell",
        reason=NO_INTERVAL,
        objective=job.tune.objective,
        picked=best.candidate.id,
        candidates=[outcome.candidate.model_copy(update={"picked": outcome is best}) for outcome in outcomes],
        episodes=audit.episodes,
        transitions=audit.transitions,
        external=[name for name, external in zip(dataset.state_names, dataset.external, strict=True) if external],
        findings=dataset.findings,
        warm_started=problem.start is not None,
        policy_sha256=hashlib.sha256(policy).hexdigest(),
    )
    write_atomically(out / POLICY_FILE, policy)
    write_atomically(out / RESULT_FILE, result.model_dump_json(indent=2).encode() + b"\n")
    return result
