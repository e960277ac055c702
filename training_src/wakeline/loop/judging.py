"""The verdict on a finished policy: measured in the job's simulator, or else modelled from its logs."""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from wakeline.judge.duel import duel
from wakeline.judge.evidence import Evidence, gather_evidence
from wakeline.judge.picking import picking_simulation
from wakeline.judge.verdict import judge
from wakeline.learners.device import prepare_cpu
from wakeline.loop.inputs import Inputs
from wakeline.policy_files.export import chances_of
from wakeline.report import render_measured_report, render_report
from wakeline_core.policy import POLICY_FILE, Actor, OnnxPolicy
from wakeline_core.result import Judgement, Measured, Result

logger = logging.getLogger(__name__)


class Judged(NamedTuple):
    judgement: Judgement
    against: Callable[[Actor], Judgement]  # Another policy.
    report: Callable[[Result], str]
    evidence: Evidence | None = None
    measured: Measured | None = None
    files: Mapping[str, bytes] = {}


def judged(inputs: Inputs, actor: Actor, policy: bytes) -> Judged:
    """`actor` runs the `policy`."""
    if simulator := inputs.simulator:
        from wakeline.worlds.measuring import measure_against, summary
        from wakeline.worlds.world import Examinee

        logs = inputs.log.dataset if inputs.job.has_logs else None
        info = OnnxPolicy(policy, POLICY_FILE).described
        examinee = Examinee(actor, chances_of(policy, info), info.lineage) if info else Examinee(actor)
        for doubt in simulator.world.doubts_about(examinee.lineage):
            logger.warning("Warning: %s", doubt.message)
            inputs.log.audit.findings.append(doubt)
        exam = simulator.world.examine(simulator, examinee, logs)
        return Judged(
            exam.judgement,
            lambda rival: measure_against(simulator, actor, rival),
            lambda result: render_measured_report(result, exam.template, exam.draw()),
            measured=summary(simulator, exam),
            files=exam.files,
        )
    prepare_cpu(threads=1)
    log, updates = inputs.log, inputs.job.judge.model_updates
    evidence = gather_evidence(log, picking_simulation(log, updates), updates)
    judgement, assessment = judge(evidence, actor)
    return Judged(
        judgement,
        lambda rival: duel(evidence, assessment, rival),
        lambda result: render_report(result, evidence, assessment, actor),
        evidence,
    )
