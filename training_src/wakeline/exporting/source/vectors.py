"""Writes test vectors for commissioning: one made-up run, and what the ONNX file answers at each step."""

import csv
import io

import numpy as np

from wakeline_core.policy import Policy

STEPS, WATCHED_STEPS, BAD_STEP = 300, 40, 200  # So that one run has a handover, control and a bad reading.


def vectors_csv(policy: Policy) -> str:
    info, random, rows = policy.info, np.random.default_rng(0), []
    known = (
        (info.state_min, info.state_max) if info.state_min else (-np.ones(len(info.states)), np.ones(len(info.states)))
    )
    low, high = np.array(known)
    applied = np.add(info.action_min, info.action_max) / 2
    for name, values in info.action_values.items():
        applied[info.actions.index(name)] = values[0]
    controller, wander = policy.controller(), np.zeros(len(low))
    for step in range(STEPS):
        wander = 0.95 * wander + 0.06 * random.normal(size=len(low))
        state = low + (high - low) * (0.5 + wander).clip(0, 1)
        for column, label in enumerate(info.states):
            if names := info.categories.get(label) or info.categories.get(label.rpartition("[t-")[0]):
                state[column] = step * len(names) // STEPS
        if info.has_memory and step == BAD_STEP:
            state[0] = 1e32
        last_action = applied.astype(np.float32)[: len(applied) * info.has_memory]
        action = controller.step(state, last_action if info.has_memory else None)
        rows.append(
            [
                step,
                *(f"{x:.9g}" for x in (*state.astype(np.float32), *last_action, *action)),
                int(bool(controller.in_range)),
            ]
        )
        applied = action if step >= WATCHED_STEPS else applied
    parts = {"state": info.states, "last_action": info.actions * info.has_memory, "action": info.actions}
    text = io.StringIO()
    csv.writer(text).writerows(
        [["step", *(f"{part} {name}" for part in parts for name in parts[part]), "in_range"], *rows]
    )
    return text.getvalue()
