"""Anybody's policy file, run in a job's terms: its answers are checked, and kept within the job's limits."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wakeline.logs.dataset import Dataset
from wakeline_core.errors import Refusal, quoted
from wakeline_core.policy import OnnxPolicy

_CHECKED_ROWS = 4096


@dataclass(frozen=True)
class FileDriver:
    model: OnnxPolicy
    dataset: Dataset

    @property
    def memory_width(self) -> int:
        return self.model.memory_width

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        given = (part.flatten(0, -2).contiguous().numpy() for part in (state, last_action, memory))
        asked, remembered = self._answers(*given)
        action = torch.from_numpy(self._within_limits(asked)).float().view(last_action.shape)
        if np.isfinite(self.dataset.max_change).any():
            change = torch.from_numpy(self.dataset.max_change).float()
            action = action.clamp(last_action - change, last_action + change)
        return action, torch.from_numpy(remembered).view(memory.shape)

    def act(self, states: np.ndarray) -> np.ndarray:
        """For a policy with no memory."""
        return self._within_limits(self._answers(states.astype(np.float32), None, np.zeros((len(states), 0)))[0])

    def _within_limits(self, actions: np.ndarray) -> np.ndarray:
        return np.clip(actions, self.dataset.action_min, self.dataset.action_max)

    def _answers(
        self, states: np.ndarray, last: np.ndarray | None, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        model, count = self.model, len(self.dataset.action_names)
        answers = model.run(states, ["action", "next_memory"][: 1 + model.has_memory], last, memory)
        actions, remembered = np.asarray(answers["action"], np.float64), answers.get("next_memory", memory)
        if actions.shape != (len(states), count):
            raise Refusal(
                f"{model.origin} has another shape: for {len(states)} states its action is {list(actions.shape)}, but "
                f"this job needs [batch, {count}]. Export it with that shape."
            )
        if remembered.shape != memory.shape:
            raise Refusal(f"{model.origin} has another shape: its next_memory is not as wide as its memory. Mend it.")
        if not np.isfinite(actions).all():
            raise Refusal(
                f"{model.origin} gives an action that is not a finite number, for a state like the log's. Mend it."
            )
        return actions, remembered

    def require_allowed_actions(self) -> None:
        """A policy in other units, or that gives indexes, would otherwise be judged as something it is not."""
        dataset, data = self.dataset, self.dataset.transitions
        rows = slice(None, None, max(1, len(data) // _CHECKED_ROWS))
        states, last = data.state[rows].astype(np.float32), data.action[rows].astype(np.float32)
        actions = self._answers(states, last, np.zeros((len(states), self.memory_width), np.float32))[0]
        allowed = self._within_limits(actions)
        for column, values in enumerate(() if dataset.choices is None else map(np.unique, dataset.choices.T)):
            allowed[:, column] = values[np.abs(actions[:, [column]] - values).argmin(axis=1)]
        wrong = np.abs(actions - allowed) > 1e-3 * (dataset.action_max - dataset.action_min) + 1e-6 * np.abs(allowed)
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            limits = f"outside the limits {dataset.action_min[column]:g} to {dataset.action_max[column]:g}"
            raise Refusal(
                f"{self.model.origin} sets {quoted(dataset.action_names[column])} to {actions[row, column]:g}, which "
                f"is {limits if dataset.choices is None else 'not a declared value'}. A policy gives actions in the "
                "log's units, within [actions]."
            )
