"""`wakeline evaluate`: a verdict on any ONNX policy with Wakeline's signature."""

from pathlib import Path

import numpy as np

from wakeline.commands.choosing import inputs_for, judged
from wakeline.logs.dataset import Dataset
from wakeline.plant.scaled_log import ScaledLog
from wakeline.policies.files.reading import read_policy, require_same_columns
from wakeline.training.inputs import PathLike, announce
from wakeline.training.results import result_of, write_files
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job import Job
from wakeline_core.policy import OnnxPolicy
from wakeline_core.result import Result


def evaluate(job: Job, policy: PathLike, out: PathLike) -> Result:
    """Write result.json and report.html to `out`."""
    file, content = read_policy(Path(policy))
    model = OnnxPolicy(content, file)
    inputs = inputs_for(job, Path(out), rivals=[model])
    log, dataset = inputs.log, inputs.log.dataset
    if model.described:
        require_same_columns(model.described, dataset, str(file))
    _require_allowed_actions(model, log, file)
    announce(inputs)

    def actor(states: np.ndarray) -> np.ndarray:
        actions = _actions(model, states, dataset, file)
        return np.clip(actions, dataset.action_min, dataset.action_max)

    verdict = judged(inputs, actor, content)
    result = result_of(inputs, verdict.judgement, verdict.evidence, content)
    result.measured = verdict.measured
    return write_files(Path(out), result, lambda: verdict.report(result), others=verdict.files)


def _actions(model: OnnxPolicy, states: np.ndarray, dataset: Dataset, file: Path) -> np.ndarray:
    actions = np.asarray(model.run(states.astype(np.float32), ["action"])["action"], np.float64)
    if actions.shape != (len(states), len(dataset.action_names)):
        raise Refusal(
            f"{file} has another shape: for {len(states)} states its action is {list(actions.shape)}, but this job "
            f"needs [batch, {len(dataset.action_names)}]. Export it with that shape."
        )
    if not np.isfinite(actions).all():
        raise Refusal(f"{file} gives an action that is not a finite number, for a state like the logged ones. Mend it.")
    return actions


def _require_allowed_actions(model: OnnxPolicy, log: ScaledLog, file: Path) -> None:
    """A policy in other units, or that gives indexes, would otherwise be judged as something it is not."""
    dataset, states = log.dataset, log.dataset.transitions.state
    actions = _actions(model, states[:: max(1, len(states) // 4096)], dataset, file)
    allowed = log.scaling.logged_actions(log.scaling.actions(actions))
    wrong = np.abs(actions - allowed) > 1e-3 * (dataset.action_max - dataset.action_min) + 1e-6 * np.abs(allowed)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        limits = f"outside the limits {dataset.action_min[column]:g} to {dataset.action_max[column]:g}"
        raise Refusal(
            f"{file} sets {quoted(dataset.action_names[column])} to {actions[row, column]:g}, which is "
            f"{limits if dataset.choices is None else 'not a declared value'}. A policy gives actions in the log's "
            "units, within [actions]."
        )
