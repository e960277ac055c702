"""Runs `wakeline evaluate --pid`: a verdict on settings before they are typed in."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pydantic

from wakeline.control.health import loops_in
from wakeline.control.laws import PidLaw, Series
from wakeline.control.stated import stated_law
from wakeline.judge.tunings import add_tuning
from wakeline.logs.dataset import Dataset
from wakeline.plant.log_sample import LogSample
from wakeline.policies.law_driver import LawDriver
from wakeline.policies.laws.logged import copied_laws
from wakeline.training.inputs import announce, read_inputs
from wakeline.training.judging import evidence_in, judged_on
from wakeline.training.results import result_of
from wakeline_core.errors import Refusal, listed, quoted, suggestion
from wakeline_core.job import Job
from wakeline_core.job.controller import ControllerSpec
from wakeline_core.names import spelling
from wakeline_core.result import Result

Settings = Mapping[str, Mapping[str, float | str]]  # By the action's name, or by "" where there is one action.


def parsed(texts: Iterable[str]) -> Settings:
    """Parses PID settings from texts such as `valve:p=1.2,i=300`."""
    found = {}
    for text in texts:
        action, _, terms = text.rpartition(":")
        pairs = [term.split("=") for term in re.split(r"[,; ]+", re.sub(r"\s*=\s*", "=", terms.strip()))]
        if any(len(pair) != 2 for pair in pairs) or action in found:
            raise Refusal(
                f"--pid {quoted(text)} is not clear. Give it once for an action, as in valve:p=1.2,i=300,d=0."
            )
        found[action] = {key.lower(): value for key, value in pairs}
    return found


def evaluate_settings(job: Job, settings: Settings, out: Path) -> Result:
    if job.simulator:
        raise Refusal("PID settings are judged by the logs. Remove [simulator].")
    inputs = read_inputs(job, out)
    log, dataset = inputs.log.log_sample, inputs.log.dataset
    typed = {law.action: law for law in (_law(log, *entry) for entry in settings.items())}
    kept = {law.action: law for law in dataset.control.laws if isinstance(law, PidLaw)}
    resting = {law.action: law for law in copied_laws(log) if not log.data.action[:, law.action].std()}
    laws = resting | kept | typed
    if absent := [name for action, name in enumerate(dataset.action_names) if action not in laws]:
        raise Refusal(f"No PID was recovered for {listed(absent)}. Give its settings too, or make it a state.")
    announce(inputs)
    evidence, content = evidence_in(inputs), json.dumps(settings, sort_keys=True, default=dict).encode()
    ordered = [laws[action] for action in sorted(laws)]
    verdict = judged_on(evidence, LawDriver.of(dataset, ordered), content)[0]
    result = result_of(inputs, verdict.judgement, evidence, content)
    add_tuning(result.loops, evidence, "logged", dataset.control.laws, None)
    add_tuning(result.loops, evidence, "typed", ordered, verdict.judgement)
    return verdict.write(out, result, with_policy=False)


def _law(log: LogSample, name: str, values: Mapping[str, float | str]) -> PidLaw:
    dataset = log.dataset
    action = _place(dataset, name)
    form = dataset.controllers.get(action, ControllerSpec()).model_dump(exclude={"p", "i", "d"})
    try:
        spec = ControllerSpec.model_validate(form | dict(values), strict=False)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key, cause = "".join(f" {part}" for part in problem["loc"]), problem["msg"].removeprefix("Value error, ")
        raise Refusal(f"--pid{key}: {cause.rstrip('.')}{'.' * (cause[-1] != '?')} Its keys are p, i and d.") from None
    found = next((loop for loop in loops_in(dataset) if loop.action == action), None)
    law = spec.p and stated_law(dataset, Series(log.state, log.data.action, log.follows), action, spec, found)
    if not law:
        raise Refusal("--pid needs p, the gain or the band, as in p=1.2,i=300.")
    return law


def _place(dataset: Dataset, name: str) -> int:
    names = dataset.action_names
    if not (found := spelling(name, names) if name or len(names) > 1 else names[0]):
        raise Refusal(f"--pid names no action of the job. Write ACTION:p=... {suggestion(name, names)}")
    if names.index(found) in dataset.action_values:
        raise Refusal(f"{quoted(found)} switches between values, so no PID can drive it.")
    return names.index(found)
