"""Gives the verdict on a finished policy, measured in the job's simulator."""

import logging
from collections.abc import Sequence

from wakeline.exporting.policy_files import chances_of
from wakeline.online.inputs import SimulatedInputs
from wakeline.online.tasks.measuring import measure_against, summary
from wakeline.online.tasks.task import TestedPolicy
from wakeline.report.pages import render_measured_report
from wakeline.training.candidates import CandidateState, exported, pick
from wakeline.training.judging import Judged
from wakeline.training.results import training_result
from wakeline_core.policy import POLICY_FILE, Actor, OnnxPolicy, Policy
from wakeline_core.result import Result

logger = logging.getLogger(__name__)


def judged_in_simulator(inputs: SimulatedInputs, actor: Actor, policy: bytes) -> Judged:
    """`actor` runs the `policy`."""
    simulator = inputs.simulator
    logs = inputs.log.dataset if inputs.job.has_logs else None
    info = OnnxPolicy(policy, POLICY_FILE).described
    tested_policy = TestedPolicy(actor, chances_of(policy, info), info.lineage) if info else TestedPolicy(actor)
    for doubt in simulator.task.doubts_about(tested_policy.lineage):
        logger.warning("Warning: %s", doubt.message)
        inputs.log.audit.findings.append(doubt)
    test = simulator.task.run_test(simulator, tested_policy, logs)
    return Judged(
        policy,
        test.judgement,
        lambda rival: measure_against(simulator, actor, rival.act),
        lambda result: render_measured_report(result, test.template, test.draw()),
        measured=summary(simulator, test),
        files=test.files,
    )


def tested(inputs: SimulatedInputs, outcomes: Sequence[CandidateState]) -> tuple[Judged, Result]:
    """Returns the candidate with the best validation return, on episodes that it was not picked on."""
    best = pick(inputs.job.tune.objective, outcomes)
    policy = exported(best, inputs.log, inputs.job.logs, inputs.lineage)
    verdict = judged_in_simulator(inputs, Policy(policy).act, policy)
    return verdict, training_result(inputs, outcomes, best, verdict.judgement, None, policy)
