"""The verdict on a finished policy, modelled from the job's logs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from wakeline.compute.device import prepare_cpu
from wakeline.judge.evidence import Evidence, gather_evidence
from wakeline.judge.verdict import compare_policies, judge
from wakeline.plant.picking import picking_simulation
from wakeline.policies.files.driving import FileDriver
from wakeline.report.pages import render_report
from wakeline.training.inputs import Inputs
from wakeline_core.result import Judgement, Measured, Result


class Judged(NamedTuple):
    judgement: Judgement
    against: Callable[[FileDriver], Judgement]  # Another policy.
    report: Callable[[Result], str]
    evidence: Evidence | None = None
    measured: Measured | None = None
    files: Mapping[str, bytes] = {}


def judged_by_logs(inputs: Inputs, driver: FileDriver) -> Judged:
    prepare_cpu(threads=1)
    log, updates = inputs.log, inputs.job.judge.model_updates
    evidence = gather_evidence(log, picking_simulation(log.excerpt, updates) if log.was_trained_on else None, updates)
    judgement, assessment = judge(evidence, driver)
    return Judged(
        judgement,
        lambda rival: compare_policies(evidence, assessment, rival),
        lambda result: render_report(result, evidence, assessment),
        evidence,
    )
