"""Makes test vectors for commissioning: one made-up run, and what the ONNX file answers at each step."""

import csv
import io
from typing import NamedTuple

import numpy as np

from wakeline_core.policy import Policy, PolicyInfo

# So that one run has a handover, control and a bad reading. The first few steps have all three too.
STEPS, WATCHED_STEPS, BAD_STEPS, FIRST_FEW = 300, (0, 1, *range(8, 40)), (5, 200), 8


class Vectors(NamedTuple):
    """Each part is [steps, width]. With no memory, `last_action` has no width."""

    state: np.ndarray
    last_action: np.ndarray
    action: np.ndarray
    in_range: np.ndarray

    def as_csv(self, info: PolicyInfo) -> str:
        parts = {"state": info.states, "last_action": info.actions * info.has_memory, "action": info.actions}
        table = csv.writer(text := io.StringIO())
        table.writerow(["step", *(f"{part} {name}" for part in parts for name in parts[part]), "in_range"])
        table.writerows([step, *(f"{x:.9g}" for x in row)] for step, row in enumerate(np.hstack(self)))
        return text.getvalue()


def vectors_of(policy: Policy) -> Vectors:
    info, random, rows = policy.info, np.random.default_rng(0), []
    low, high = (
        np.array([info.state_min, info.state_max]) if info.state_min else np.outer([-1, 1], [1] * len(info.states))
    )
    applied = np.add(info.action_min, info.action_max) / 2
    for name, values in info.action_values.items():
        applied[info.actions.index(name)] = values[0]
    controller, wander = policy.controller(), 0.1 * random.normal(size=len(low))
    for step in range(STEPS):
        wander = 0.95 * wander + 0.06 * random.normal(size=len(low))
        state = (low + (high - low) * (0.5 + wander).clip(0, 1)).astype(np.float32)
        for column, label in enumerate(info.states):
            if names := info.categories.get(label) or info.categories.get(label.rpartition("[t-")[0]):
                state[column] = step * len(names) // STEPS
        if step in BAD_STEPS and "in_range" in policy.model.outputs and info.states[0] not in info.categories:
            state[0] = 1e32
        last_action = applied.astype(np.float32)[: len(applied) * info.has_memory]
        action = controller.step(state, last_action if info.has_memory else None)
        rows.append((state, last_action, action, [float(bool(controller.in_range))]))
        applied = applied if step in WATCHED_STEPS else action
    return Vectors(*map(np.array, zip(*rows, strict=True)))
