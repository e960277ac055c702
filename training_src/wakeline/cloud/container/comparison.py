"""A run's winner against the logged controller and the serving policy, on episodes that neither trained on."""

from pathlib import Path

from wakeline.commands.choosing import inputs_for, judged
from wakeline.policies.files.driving import FileDriver
from wakeline.policies.files.reading import from_archive, read_policy, require_same_columns
from wakeline.training.inputs import announce
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.policy import Policy
from wakeline_core.result import RESULT_FILE, Comparison, Finding, Judgement, Result


def compare(job: Job, candidate: Path, serving: tuple[int, Path] | None, out: Path) -> Result:
    """Write the candidate's policy to `out`, with its result and report made anew."""
    file, content = read_policy(candidate)
    earlier = Result.model_validate_json(from_archive(file, RESULT_FILE))
    policy, incumbent = Policy(content), Policy(read_policy(serving[1])[1]) if serving else None
    inputs = inputs_for(job, out, rivals=[policy, *filter(None, [incumbent])])
    announce(inputs)
    dataset = inputs.log.dataset
    verdict = judged(inputs, FileDriver(policy.model, dataset), content)

    versus = None
    if serving and incumbent:
        try:
            require_same_columns(incumbent.info, dataset, f"of version {serving[0]}")
            rivalry = verdict.against(FileDriver(incumbent.model, dataset))
        except Refusal as refusal:
            rivalry = Judgement(verdict="cannot_tell", cause="other_columns", reason=str(refusal))
        versus = Comparison(**dict(rivalry), version=serving[0])
    result = earlier.model_copy(update={"versus_serving": versus})
    if job.has_logs and result.provenance and result.provenance.logs != dataset.sources:
        result.provenance.compared_on = dataset.sources
        message = "Some logs were rewritten or removed during the run. The verdicts rest on them as they are now."
        result.findings.append(Finding(severity="warning", message=message, kind="logs_changed"))
    return verdict.write(out, result)
