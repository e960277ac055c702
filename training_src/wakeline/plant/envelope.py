"""Holds the range of each state and action that the log vouches for.

Plants trip when one variable passes a limit, and a limit that the log never reached leaves no trace in it.
A model then says that further is better for ever, so a policy must pay for going there.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wakeline.plant.log_sample import LogSample
from wakeline.plant.model import is_saturated

RARE_SHARE = 0.001  # Of the rows. So few say too little of what lies there.
OVERSHOOT = 0.2  # Of the set point's span: good control may pass the set point by this much.
# In standard deviations. Where the outer hundredth of the rows is thinner than WALL, they pile up against a natural
# bound, such as an empty tank. That needs no envelope.
WALL, NARROWEST_TAIL = 0.05, 0.25
# In spans of the logged range: how far beyond it a model is still trusted, and from where on not at all. A state may
# have a trip there. An action has only a curve that was not seen, and good control needs bolder moves than poor.
TRUSTED_STATES, TRUSTED_ACTIONS = (0.05, 0.3), (0.5, 1.5)
TOWARDS_A_LIMIT = 1.5  # In the same spans. Where the job says how far is safe, only the model's own doubt is left.


@dataclass(frozen=True)
class OperatingEnvelope:
    """Each tensor is [2, columns]: for minus the standardised value, then for the value."""

    start: Tensor  # Of the penalty, for each state.
    slope: Tensor  # 0 where there is none.
    price: float  # The span of the logged rewards.
    trusted: Tensor  # For each state and then each action,
    fading: Tensor  # and how fast that trust falls.
    beyond: float  # How far a limit lets a policy leave the log, in spans.
    floor: float  # What a step is taken to earn at worst: as little as the log's worst, or nothing if that is less.

    @classmethod
    def around(cls, log: LogSample, rows: np.ndarray, external: np.ndarray) -> Self:
        states, sides = len(external), np.stack([-log.signals[rows], log.signals[rows]], axis=1)
        thin, start, farthest = np.quantile(sides, [0.99, 1 - RARE_SHARE, 1], axis=0)
        walled = (farthest - thin <= WALL) | is_saturated(sides.reshape(len(sides), -1)).reshape(2, -1)
        slope = (~walled / np.maximum(farthest - start, NARROWEST_TAIL))[:, :states] * ~external
        for measured, wanted in log.dataset.control.compared:  # A sluggish loop never got as far as it was asked to.
            asked = (log.state[rows, wanted] - log.units[0][measured]) / log.units[1][measured]
            if np.ptp(asked) <= farthest[:, measured].sum() / (1 - 2 * OVERSHOOT):
                reach = np.array([-asked.min(), asked.max()]) + OVERSHOOT * np.ptp(asked)
                start[:, measured] = np.maximum(start[:, measured], reach)
        further = _towards_the_limits(log, rows)
        low, high = np.quantile(log.data.reward[rows], [0.01, 0.99]).tolist()
        actions, span = sides.shape[2] - states, np.maximum(farthest.sum(axis=0), 1e-3)
        near, far = np.transpose([TRUSTED_STATES] * states + [TRUSTED_ACTIONS] * actions) * span
        fading = np.append(~external, np.ones(actions)) / (far - near)
        parts = (start + further)[:, :states], slope, farthest + further + near, np.tile(fading, (2, 1))
        start, slope, trusted, fading = (torch.from_numpy(part).float() for part in parts)
        beyond = float((further / span)[:, :states].max())
        return cls(start, slope, high - low or abs(high), trusted, fading, beyond, min(low, 0.0))

    def relaxed(self) -> Self:
        """Returns the envelope with a penalty only where trust fades. A good gait is often at the edge of what a noisy
        one reached.
        """
        states = self.start.shape[1]
        return replace(self, start=self.trusted[:, :states], slope=self.fading[:, :states])

    def penalty(self, state: Tensor) -> Tensor:
        """Maps standardised states [..., states] to a cost in reward units: nothing inside, and `price` about where the
        log ends.
        """
        below, above = (-state - self.start[0]).relu(), (state - self.start[1]).relu()
        return self.price * torch.addcmul(below * self.slope[0], above, self.slope[1]).amax(-1)

    def distrust(self, signals: Tensor) -> Tensor:
        """Returns the distrust for each state and action, from 0 to 1."""
        return ((torch.stack([-signals, signals], dim=-2) - self.trusted) * self.fading).amax(-2).clamp(0, 1)


def _towards_the_limits(log: LogSample, rows: np.ndarray) -> np.ndarray:
    """Returns [2, signals]: how much further each may go. What moved with a limited quantity in the log goes along with
    it.
    """
    signals, further = log.signals[rows], np.zeros((2, log.signals.shape[1]))
    for limit in log.dataset.limits:
        value = limit.value(np.column_stack([log.state, log.data.action])[rows])
        together = (value - value.mean()) / limit.spread @ (signals - signals.mean(axis=0)) / len(value)
        for sign, end in ((-1, limit.spec.min), (1, limit.spec.max)):
            if end is not None:
                room = np.clip(sign * end - np.quantile(sign * value, 0.99), 0, TOWARDS_A_LIMIT * np.ptp(value))
                # Noise and lags hide about half of how two signals go together.
                along = np.clip(2 * sign * together, -1, 1) * room / limit.spread
                further = np.maximum(further, [-along, along])
    return further
