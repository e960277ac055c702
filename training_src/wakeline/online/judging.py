"""The verdict on a finished policy, measured in the job's simulator."""

import logging

from wakeline.online.inputs import SimulatedInputs
from wakeline.online.tasks.measuring import measure_against, summary
from wakeline.online.tasks.world import Examinee
from wakeline.policies.files.export import chances_of
from wakeline.report.pages import render_measured_report
from wakeline.training.judging import Judged
from wakeline_core.policy import POLICY_FILE, Actor, OnnxPolicy

logger = logging.getLogger(__name__)


def judged_in_simulator(inputs: SimulatedInputs, actor: Actor, policy: bytes) -> Judged:
    """`actor` runs the `policy`."""
    simulator = inputs.simulator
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
