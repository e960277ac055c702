"""Asks a policy for its action at each step, with the memory, the history and the sensor checks that it needs."""

import base64
from collections import deque

import numpy as np

from wakeline.logs.episodes.history import present_count
from wakeline_core.errors import Refusal
from wakeline_core.policy import MONITOR_KEY, TRUSTED_SPANS, OnnxPolicy, Policy


class Adviser:
    def __init__(self, policy: Policy) -> None:
        info, self._policy = policy.info, policy
        history = 0 if info.has_memory else int(str(info.logs.get("history", 0)))
        self.states = info.states[: present_count(len(info.states), len(info.actions), history)]
        self._controller, self._past = policy.controller(), deque[list[float]](maxlen=history + 1)
        text = policy.metadata.get(MONITOR_KEY)
        self._monitor = OnnxPolicy(base64.b64decode(text), MONITOR_KEY) if text else None
        self._memory = np.zeros((1, self._monitor.memory_width if self._monitor else 0), np.float32)

    def action(self, state: list[float], applied: list[float]) -> np.ndarray | None:
        """Returns None where a reading cannot be trusted."""
        if self._policy.info.has_memory:
            action = self._controller.step(state, applied)
            return action if self._controller.in_range else None
        if self._past:
            self._past[0] += applied
        self._past.appendleft(list(state))
        inputs = np.array([value for step in self._past for value in step])
        if len(inputs) < len(self._policy.info.states):  # The plant is taken to have rested until now.
            inputs = np.append(inputs, np.resize([*self._past[-1][: len(state)], *applied], self._missing(inputs)))
        try:
            action = self._controller.step(inputs)
        except Refusal:
            return None
        if not (self._controller.in_range if "in_range" in self._policy.model.outputs else self._is_near(inputs)):
            return None
        return self._monitored(action, state, applied) if self._monitor else action

    def _missing(self, inputs: np.ndarray) -> int:
        return len(self._policy.info.states) - len(inputs)

    def _is_near(self, inputs: np.ndarray) -> bool:
        """Checks the range for a stored policy that does not do so itself."""
        info = self._policy.info
        low, high = np.array([info.state_min, info.state_max]) if info.state_min else (0.0, 0.0)
        room = np.where(high > low, TRUSTED_SPANS * (high - low), np.inf)
        return bool(((inputs > low - room) & (inputs < high + room)).all())

    def _monitored(self, action: np.ndarray, state: list[float], applied: list[float]) -> np.ndarray | None:
        assert self._monitor
        info, (states, last) = self._policy.info, (np.array([row], np.float32) for row in (state, applied))
        least, most = np.transpose([info.possible_readings(name) for name in info.actions])
        if not ((last > least) & (last < most)).all():
            return None
        checked = self._monitor.run(states, self._monitor.outputs, last, self._memory)
        self._memory = checked["next_memory"]
        if not checked["in_range"].item():
            return None
        return action if checked["acts"].item() else checked["action"][0].clip(info.action_min, info.action_max)
