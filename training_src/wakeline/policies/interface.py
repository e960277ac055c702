"""Holds what a job's policy is given, what it remembers, and what it may do."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.delay_line import advanced, in_differences
from wakeline.compute.indicators import Indicators
from wakeline.control.analysed_log import AnalysedLog
from wakeline.control.laws import PidLaw
from wakeline.plant.history_features import memory_rates
from wakeline.policies.rules import Switching


def float32_inside(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round the limits inwards: the float32 nearest to 0.1 is above it."""
    low32, high32 = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(low32 < low, np.nextafter(low32, np.float32(np.inf)), low32),
        np.where(high32 > high, np.nextafter(high32, np.float32(-np.inf)), high32),
    )


@dataclass(frozen=True)
class PolicyInterface:
    states: int  # Without history.
    history: int  # Earlier steps within the state.
    low: Tensor  # For each action.
    high: Tensor
    max_change: Tensor | None
    rates: Tensor | None  # Of the delay line in the memory, for each element; None for a policy that has none.
    in_a_loop: bool  # The logged controller integrates, so a policy takes over from it gently.
    switching: Switching | None
    categories: Indicators | None
    is_continuous: Tensor  # For each action, 1 or 0.

    @classmethod
    def of(cls, dataset: AnalysedLog) -> Self:
        low, high = float32_inside(dataset.action_min, dataset.action_max)
        # Less the rounding of a sum, so that the limit holds in float32.
        change = np.minimum(dataset.max_change * (1 - 1e-6) - np.spacing(np.maximum(-low, high)), 1e30)
        rates, signals = memory_rates(dataset), dataset.present_states + len(low)
        named = {place: np.arange(len(names)) for place, names in dataset.categories.items()}
        return cls(
            dataset.present_states,
            dataset.history,
            torch.from_numpy(low),
            torch.from_numpy(high),
            torch.from_numpy(change.clip(min=0)).float() if np.isfinite(dataset.max_change).any() else None,
            None if rates is None else torch.from_numpy(rates.repeat(signals)).float(),
            any(isinstance(law, PidLaw) and law.integral for law in dataset.control.laws),
            Switching.of(dataset),
            Indicators.of(dataset.present_states, named) if named else None,
            torch.tensor([float(action not in dataset.action_values) for action in range(len(low))]),
        )

    @property
    def actions(self) -> int:
        return len(self.low)

    def possible(self, action: Tensor) -> Tensor:
        """Returns the nearest action that the job allows."""
        action = action.clamp(self.low, self.high)
        return self.switching.nearest(action) if self.switching else action

    def allowed(self, last_action: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the lowest and the highest action for this step."""
        if self.max_change is None:
            return self.low, self.high
        low, high = (last_action - self.max_change, last_action + self.max_change)
        return low.clamp(self.low, self.high), high.clamp(self.low, self.high)

    def remembered(self, state: Tensor, last_action: Tensor, line: Tensor, started: Tensor) -> tuple[Tensor, Tensor]:
        """Returns what a network is shown, and the next line."""
        assert self.rates is not None
        signals = torch.cat([state, last_action], dim=-1)
        width = self.states + self.actions
        filled = torch.cat([signals] * (len(self.rates) // width), dim=-1)
        line = torch.where(started, advanced(line, signals, self.rates), filled)
        return in_differences(line, width), line
