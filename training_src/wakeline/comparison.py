"""A run's winner against the logged controller and the serving policy, on episodes that neither trained on."""

from pathlib import Path

from wakeline.inputs import announce, read_inputs
from wakeline.judge.duel import duel
from wakeline.judge.evidence import gather_evidence
from wakeline.judge.picking import picking_simulation
from wakeline.judge.verdict import judge
from wakeline.learners.device import prepare_cpu
from wakeline.logs import Dataset
from wakeline.model_files import from_archive, read_policy, require_same_columns
from wakeline.results import write_report
from wakeline_core.errors import Refusal
from wakeline_core.files import write_atomically
from wakeline_core.job import Job
from wakeline_core.policy import POLICY_FILE, Policy
from wakeline_core.result import RESULT_FILE, Comparison, Finding, Judgement, Result


def compare(job: Job, dataset: Dataset, candidate: Path, serving: tuple[int, Path] | None, out: Path) -> Result:
    """Write the candidate's policy to `out`, with its result and report made anew."""
    file, content = read_policy(candidate)
    earlier = Result.model_validate_json(from_archive(file, RESULT_FILE))
    policy, holder = Policy(content), Policy(read_policy(serving[1])[1]) if serving else None
    inputs = read_inputs(job, out, dataset=dataset, rivals=[policy, *filter(None, [holder])])
    announce(inputs)
    prepare_cpu(threads=1)
    log, updates = inputs.log, job.judge.model_updates
    evidence = gather_evidence(log, picking_simulation(log, updates), updates)
    judgement, assessment = judge(evidence, policy.act)

    versus = None
    if serving and holder:
        try:
            require_same_columns(holder.info, dataset, f"of version {serving[0]}")
            against = duel(evidence, assessment, holder.act)
        except Refusal as refusal:
            against = Judgement(verdict="cannot_tell", cause="other_columns", reason=str(refusal))
        versus = Comparison(**dict(against), version=serving[0])
    result = earlier.model_copy(update=dict(judgement) | {"versus_serving": versus})
    if result.provenance and result.provenance.logs != dataset.sources:
        result.provenance.compared_on = dataset.sources
        message = "Some logs were rewritten or removed during the run. The verdicts rest on them as they are now."
        result.findings.append(Finding(severity="warning", message=message, kind="logs_changed"))
    write_atomically(out / POLICY_FILE, content)
    return write_report(out, result, evidence, assessment, policy.act)
