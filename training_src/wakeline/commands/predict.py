"""Runs `wakeline predict`: states from the command line or from raw rows, answered as JSON lines."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from wakeline.logs.policy_inputs import PolicyInputs, inputs_from_rows
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.policy import Policy, PolicyInfo
from wakeline_core.result import RESULT_FILE, Result
from wakeline_core.runs import StoredRun

logger = logging.getLogger(__name__)


def answers(
    policy_path: Path,
    rows: str | None,
    typed_states: list[str],
    overrides: Iterable[str] = (),
    typed_actions: Sequence[str] = (),
) -> Iterator[str]:
    if bool(rows) == bool(typed_states):
        raise Refusal("Give the states either as a file of rows or with --state, as in --state 0.5,-1,2.")
    run = StoredRun.at(policy_path)
    policy, info = run.policy, run.policy.info
    if len(typed_actions) != len(typed_states) * info.has_memory:
        raise Refusal(
            f"The policy has a memory. Give a --last-action for each --state: what {listed(info.actions)} really was "
            "at the step before. Or give a log, whose rows hold that."
            if info.has_memory and not rows
            else "--last-action goes with --state, for a policy that has a memory. Leave it out."
        )
    inputs = inputs_from_rows(info, rows, overrides) if rows else _typed_inputs(info, typed_states, typed_actions)
    outputs = _step_by_step(policy, inputs) if info.has_memory else policy.predict(inputs.states)
    states, outputs = inputs.states, {name: values[inputs.order] for name, values in outputs.items()}
    verdict = _verdict_on(run.result)
    if info.state_min and (outside := (states < info.state_min) | (states > info.state_max)).any():
        names = [info.states[column] for column in np.flatnonzero(outside.any(axis=0))]
        logger.warning(
            "Warning: in %d of %d rows, %s is outside its logged range. The policy has not learned what to do there.",
            *(outside.any(axis=1).sum(), len(states), listed(names)),
        )
    for label, *row in zip(inputs.labels, *(values.tolist() for values in outputs.values()), strict=True):
        answer = {name: _shown(name, values, info) for name, values in zip(outputs, row, strict=True)}
        yield json.dumps(answer | label | verdict) + "\n"


def _shown(name: str, values: list[float], info: PolicyInfo) -> object:
    if name.startswith("action"):
        return dict(zip(info.actions, values, strict=True))
    return {"value": values[0], "in_range": bool(values[0])}.get(name, values)


def _step_by_step(policy: Policy, inputs: PolicyInputs) -> dict[str, np.ndarray]:
    """The policy watches each episode from its start, all of them side by side."""
    assert inputs.last_actions is not None and inputs.starts is not None
    first = np.flatnonzero(inputs.starts)
    lengths, memory = np.diff(first, append=len(inputs.starts)), np.zeros((len(first), policy.model.memory_width))
    outputs = {"action": np.empty(inputs.last_actions.shape), "in_range": np.empty((len(inputs.starts), 1))}
    for step in range(lengths.max()):
        going = lengths > step
        rows = first[going] + step
        given = policy.predict(inputs.states[rows], last_action=inputs.last_actions[rows], memory=memory[going])
        memory[going] = given["next_memory"]
        for name, values in outputs.items():
            values[rows] = given[name]
    return outputs


def _verdict_on(result: Result | None) -> dict[str, str]:
    if not result:
        logger.warning(
            "Warning: no %s describes this policy, so it has no verdict. Run wakeline evaluate.", RESULT_FILE
        )
        return {}
    if result.verdict != "better":
        logger.warning("Warning: the verdict on this policy is %s. %s", result.verdict, result.reason)
    return {"verdict": result.verdict}


def _typed_inputs(info: PolicyInfo, states: Sequence[str], actions: Sequence[str]) -> PolicyInputs:
    """For a policy with a memory, they are the steps of one episode."""
    typed, order = np.array([_typed("--state", text, info.states, info) for text in states]), np.arange(len(states))
    applied = np.array([_typed("--last-action", text, info.actions, info) for text in actions])
    return PolicyInputs(typed, order, [{}] * len(states), applied, order == 0)


def _typed(flag: str, text: str, names: list[str], info: PolicyInfo) -> list[float]:
    try:
        items = zip(names, text.strip("[] ").split(","), strict=True)
        return [
            info.place_of(name, item.strip(" '\"")) if name in info.categories else float(item) for name, item in items
        ]
    except ValueError:
        raise Refusal(
            f"{flag} {quoted(text)} should be {len(names)} numbers with commas between: {listed(names)}."
        ) from None
