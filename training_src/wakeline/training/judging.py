"""Gives the verdict on a finished policy, modelled from the job's logs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from wakeline.compute.device import prepare_cpu
from wakeline.control.laws import Law
from wakeline.exporting.driving import FileDriver
from wakeline.exporting.reading import require_same_columns
from wakeline.judge.advice import checked_advice
from wakeline.judge.causes import no_basis
from wakeline.judge.drift import stored_plant
from wakeline.judge.evidence import Evidence, gather_evidence, modeller_for
from wakeline.judge.interval import USUAL_LEVEL, Assessment
from wakeline.judge.verdict import compare_policies, judge
from wakeline.plant.replay import Driver
from wakeline.training.inputs import Inputs
from wakeline.training.results import write_files
from wakeline_core.errors import Refusal
from wakeline_core.result import PLANT_FILE, Comparison, Judgement, Measured, Result


@dataclass(frozen=True)
class Judged:
    """Holds a policy file with its verdict, by the logs or by a simulator."""

    policy: bytes
    judgement: Judgement
    against: Callable[[FileDriver], Judgement]  # Another policy.
    report: Callable[[Result], str]
    evidence: Evidence | None = None
    measured: Measured | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)

    def write(self, out: Path, result: Result, with_policy: bool = True) -> Result:
        """`result` gets this verdict."""
        result = result.model_copy(update=dict(self.judgement) | {"measured": self.measured})
        if self.evidence:
            result.health = checked_advice(self.evidence, result.health)
        if (
            result.verdict == "cannot_tell"
            and result.cause != "sticking_valve"
            and (advice := [own.advice for own in result.health if own.advice])
        ):
            result.next_step += f" Advice from the loop's health, and no verdict: {advice[0]}"
        policy = self.policy if with_policy else None
        return write_files(out, result, lambda: self.report(result), policy, self.with_the_plant())

    def with_the_plant(self) -> dict[str, bytes]:
        """Returns its further files, and the model of the plant among them."""
        if not self.evidence:
            return dict(self.files)
        return {**self.files, PLANT_FILE: stored_plant(self.evidence, is_sound=not no_basis(self.evidence)).packed()}


def evidence_in(inputs: Inputs) -> Evidence:
    prepare_cpu(threads=1)
    modeller = modeller_for(inputs.log, inputs.job.judge.model_updates, inputs.device)
    return gather_evidence(modeller, modeller.picking() if inputs.log.was_trained_on else None)


def judged_by_logs(inputs: Inputs, driver: FileDriver, policy: bytes) -> Judged:
    return judged_on(evidence_in(inputs), driver, policy)[0]


def judged_on(
    evidence: Evidence,
    driver: Driver,
    policy: bytes,
    level: float = USUAL_LEVEL,
    assessment: Assessment | None = None,
    laws: Sequence[Law] = (),
) -> tuple[Judged, Assessment]:
    """`driver` runs the `policy`. Its `assessment` saves replaying it again."""
    judgement, assessment = judge(evidence, driver, level, assessment, laws)
    against, report = partial(compare_policies, evidence, assessment), partial(report_on, evidence, assessment)
    return Judged(policy, judgement, against, report, evidence), assessment


def report_on(evidence: Evidence, assessment: Assessment, result: Result) -> str:
    from wakeline.report.pages import render_report, report_parts  # Matplotlib is slow to import.

    return render_report(result, report_parts(result, evidence, assessment))


def versus_serving(inputs: Inputs, judged: Judged) -> Comparison | None:
    if not inputs.serving:
        return None
    (version, incumbent), dataset = inputs.serving, inputs.log.dataset
    try:
        require_same_columns(incumbent.info, dataset, f"of version {version}")
        rivalry = judged.against(FileDriver(incumbent.model, dataset))
    except Refusal as refusal:
        rivalry = Judgement(verdict="cannot_tell", cause="other_columns", reason=str(refusal))
    return Comparison(**dict(rivalry), version=version)
