"""Runs anybody's policy file in a job's terms: its answers are checked, and kept within the job's limits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.tape import outside_the_tape
from wakeline.logs.dataset import Dataset
from wakeline.policies.rules import Switching
from wakeline_core.errors import Refusal, quoted
from wakeline_core.policy import OnnxPolicy

_CHECKED_ROWS = 4096  # A policy in the wrong units shows in a sample.


@dataclass(frozen=True)
class FileDriver:
    model: OnnxPolicy
    dataset: Dataset

    @property
    def memory_width(self) -> int:
        return self.model.memory_width + (self._switching.memory_width if self._switching else 0)

    @cached_property
    def _switching(self) -> Switching | None:
        return Switching.of(self.dataset) if self.dataset.min_hold else None

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        memory, holds = memory.tensor_split([self.model.memory_width], dim=-1)
        action, memory = outside_the_tape(self._run, state, last_action, memory)
        if np.isfinite(self.dataset.max_change).any():
            change = torch.from_numpy(self.dataset.max_change).float()
            action = action.clamp(last_action - change, last_action + change)
        if switching := self._switching:
            holds = switching.watched(switching.nearest(last_action), holds)
            action = switching.held(action, holds)
        return action, torch.cat([memory, holds], dim=-1)

    def _run(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        given = (part.flatten(0, -2).contiguous().numpy() for part in (state, last_action, memory))
        asked, remembered = self._answers(*given)
        action = torch.from_numpy(self._within_limits(asked)).float().view(last_action.shape)
        return action, torch.from_numpy(remembered).view(memory.shape)

    def act(self, states: np.ndarray) -> np.ndarray:
        """Maps states to actions, for a policy with no memory."""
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
        actions = self._answers(states, last, np.zeros((len(states), self.model.memory_width), np.float32))[0]
        allowed = self._within_limits(actions)
        for column, masks in dataset.masks.items():
            for value, mask in zip(dataset.action_values[column], masks, strict=True):
                if mask is not None and (np.isclose(actions[:, column], value) & (states[:, mask] == 0)).any():
                    raise Refusal(
                        f"{self.model.origin} sets {quoted(dataset.action_names[column])} to {value:g} where the mask "
                        f"{quoted(dataset.state_names[mask])} forbids it. Put the mask inside the policy."
                    )
        for column, values in dataset.action_values.items():
            allowed[:, column] = values[np.abs(actions[:, [column]] - values).argmin(axis=1)]
        wrong = np.abs(actions - allowed) > 1e-3 * (dataset.action_max - dataset.action_min) + 1e-6 * np.abs(allowed)
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            limits = f"outside the limits {dataset.action_min[column]:g} to {dataset.action_max[column]:g}"
            limits = "not a declared value" if column in dataset.action_values else limits
            raise Refusal(
                f"{self.model.origin} sets {quoted(dataset.action_names[column])} to {actions[row, column]:g}, which "
                f"is {limits}. A policy gives actions in the "
                "log's units, within [actions]."
            )
