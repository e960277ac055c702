"""Runs `wakeline evaluate`: a verdict on any ONNX policy with one of Wakeline's signatures."""

from collections.abc import Mapping
from pathlib import Path

from wakeline.commands.dispatch import inputs_for, judged
from wakeline.commands.what_if import Settings, evaluate_settings
from wakeline.exporting.driving import FileDriver
from wakeline.exporting.reading import read_policy, require_same_columns
from wakeline.training.inputs import PathLike, announce
from wakeline.training.results import result_of
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.policy import OnnxPolicy
from wakeline_core.result import Result


def evaluate(job: Job, policy: PathLike | Settings, out: PathLike) -> Result:
    """Write result.json and report.html to `out`. In place of a file, it takes PID settings by their action."""
    if isinstance(policy, Mapping):
        return evaluate_settings(job, policy, Path(out))
    file, content = read_policy(Path(policy))
    model = OnnxPolicy(content, file)
    if model.has_memory and job.simulator:
        raise Refusal(f"{file} has a memory, and only logs can judge such a policy. Remove [simulator].")
    inputs = inputs_for(job, Path(out), rivals=[model])
    if model.described:
        require_same_columns(model.described, inputs.log.dataset, str(file))
    driver = FileDriver(model, inputs.log.dataset)
    driver.require_allowed_actions()
    announce(inputs)
    verdict = judged(inputs, driver, content)
    return verdict.write(Path(out), result_of(inputs, verdict.judgement, verdict.evidence, content), with_policy=False)
