"""`wakeline predict`: states from the command line or from raw rows, answered as JSON lines."""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from wakeline.logs.policy_inputs import inputs_from_rows
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.policy import Policy

logger = logging.getLogger(__name__)


def answers(
    policy_path: Path, rows: str | None, typed_states: list[str], overrides: Iterable[str] = ()
) -> Iterator[str]:
    if bool(rows) == bool(typed_states):
        raise Refusal("Give the states either as a file of rows or with --state, as in --state 0.5,-1,2.")
    policy = Policy(policy_path)
    info = policy.info
    if rows:
        states, labels = inputs_from_rows(info, rows, overrides)
    else:
        states, labels = np.array([_typed(text, info.states) for text in typed_states]), [{}] * len(typed_states)
    outputs = policy.predict(states)
    if info.state_min and (outside := (states < info.state_min) | (states > info.state_max)).any():
        names = [info.states[column] for column in np.flatnonzero(outside.any(axis=0))]
        logger.warning(
            "Warning: in %d of %d rows, %s is outside its logged range. The policy has not learned what to do there.",
            *(outside.any(axis=1).sum(), len(states), listed(names)),
        )
    for label, *row in zip(labels, *(values.tolist() for values in outputs.values()), strict=True):
        answer = {
            name: {"value": values[0], "q_values": values}[name]
            if "value" in name
            else dict(zip(info.actions, values, strict=True))
            for name, values in zip(outputs, row, strict=True)
        }
        yield json.dumps(answer | label) + "\n"


def _typed(text: str, names: list[str]) -> list[float]:
    try:
        state = [float(item) for item in text.strip("[] ").split(",")]
    except ValueError:
        state = []
    if len(state) != len(names):
        raise Refusal(f"--state {quoted(text)} should be {len(names)} numbers with commas between: {listed(names)}.")
    return state
