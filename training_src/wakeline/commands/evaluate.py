"""Runs `wakeline evaluate`: a verdict on any ONNX policy with one of Wakeline's signatures."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path

from wakeline.commands.dispatch import inputs_for, judged
from wakeline.commands.what_if import Settings, evaluate_settings
from wakeline.exporting.driving import FileDriver
from wakeline.exporting.reading import read_policy, require_same_columns
from wakeline.training.inputs import PathLike, announce
from wakeline.training.results import result_of
from wakeline_core.errors import Refusal
from wakeline_core.files import write_together
from wakeline_core.job import Job
from wakeline_core.policy import POLICY_FILE, OnnxPolicy
from wakeline_core.result import PLANT_FILE, RESULT_FILE, Result
from wakeline_core.runs import result_in

logger = logging.getLogger(__name__)


def evaluate(job: Job, policy: PathLike | Settings, out: PathLike) -> Result:
    """Write result.json and report.html to `out`. In place of a file, it takes PID settings by their action."""
    if isinstance(policy, Mapping):
        _holds_a_verdict(Path(out), None)
        return evaluate_settings(job, policy, Path(out))
    file, content = read_policy(Path(policy))
    model = OnnxPolicy(content, file)
    if model.has_memory and job.simulator:
        raise Refusal(f"{file} has a memory, and only logs can judge such a policy. Remove [simulator].")
    only_the_plant = _holds_a_verdict(Path(out), content)
    inputs = inputs_for(job, Path(out), rivals=[model])
    if model.described:
        require_same_columns(model.described, inputs.log.dataset, str(file))
    driver = FileDriver(model, inputs.log.dataset)
    driver.require_allowed_actions()
    announce(inputs)
    verdict = judged(inputs, driver, content)
    result = result_of(inputs, verdict.judgement, verdict.evidence, content)
    if not only_the_plant:
        return verdict.write(Path(out), result, with_policy=False)
    write_together(Path(out), verdict.with_the_plant())
    logger.info("The run keeps its own %s and report.", RESULT_FILE)
    return result


def _holds_a_verdict(out: Path, policy: bytes | None) -> bool:
    """Refuses to replace what a run says of its policy. One that has no model of its plant may still be given that."""
    result, file = result_in(out), out / POLICY_FILE
    if not result or not file.is_file() or hashlib.sha256(own := file.read_bytes()).hexdigest() != result.policy_sha256:
        return False
    if own == policy and (result.picked is None or result.cause == "not_judged"):
        return False
    if own == policy and not (out / PLANT_FILE).exists():
        return True
    raise Refusal(f"{out} holds a run, whose verdict this would replace. Give --out another folder.")
