"""A run's winner against the logged controller and the serving policy, on episodes that neither trained on."""

from collections.abc import Callable
from pathlib import Path

from wakeline.inputs import Inputs, announce, read_inputs
from wakeline.judge.duel import duel
from wakeline.judge.evidence import gather_evidence
from wakeline.judge.picking import picking_simulation
from wakeline.judge.verdict import judge
from wakeline.learners.device import prepare_cpu
from wakeline.logs import Dataset
from wakeline.model_files import from_archive, read_policy, require_same_columns
from wakeline.report import render_measured_report, render_report
from wakeline.results import write_files
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.policy import Policy
from wakeline_core.result import RESULT_FILE, Comparison, Finding, Judgement, Result


def compare(job: Job, dataset: Dataset, candidate: Path, serving: tuple[int, Path] | None, out: Path) -> Result:
    """Write the candidate's policy to `out`, with its result and report made anew."""
    file, content = read_policy(candidate)
    earlier = Result.model_validate_json(from_archive(file, RESULT_FILE))
    policy, holder = Policy(content), Policy(read_policy(serving[1])[1]) if serving else None
    inputs = read_inputs(job, out, dataset=dataset, rivals=[policy, *filter(None, [holder])])
    announce(inputs)
    judgement, against, report = (_measured if inputs.simulator else _modelled)(inputs, policy)

    versus = None
    if serving and holder:
        try:
            require_same_columns(holder.info, dataset, f"of version {serving[0]}")
            rivalry = against(holder)
        except Refusal as refusal:
            rivalry = Judgement(verdict="cannot_tell", cause="other_columns", reason=str(refusal))
        versus = Comparison(**dict(rivalry), version=serving[0])
    result = earlier.model_copy(update=dict(judgement) | {"versus_serving": versus})
    if result.provenance and result.provenance.logs != dataset.sources:
        result.provenance.compared_on = dataset.sources
        message = "Some logs were rewritten or removed during the run. The verdicts rest on them as they are now."
        result.findings.append(Finding(severity="warning", message=message, kind="logs_changed"))
    return write_files(out, result, lambda: report(result), content)


# The verdict against the logs, a way to one against another policy, and a way to the report.
_Judged = tuple[Judgement, Callable[[Policy], Judgement], Callable[[Result], str]]


def _modelled(inputs: Inputs, policy: Policy) -> _Judged:
    prepare_cpu(threads=1)
    log, updates = inputs.log, inputs.job.judge.model_updates
    evidence = gather_evidence(log, picking_simulation(log, updates), updates)
    judgement, assessment = judge(evidence, policy.act)
    return (
        judgement,
        lambda rival: duel(evidence, assessment, rival.act),
        lambda result: render_report(result, evidence, assessment, policy.act),
    )


def _measured(inputs: Inputs, policy: Policy) -> _Judged:
    from wakeline.online.measuring import measure, measure_against

    simulator = inputs.simulator
    assert simulator
    judgement, _ = measure(simulator, policy.act, inputs.log.dataset if inputs.job.has_logs else None)
    return judgement, lambda rival: measure_against(simulator, policy.act, rival.act), render_measured_report
