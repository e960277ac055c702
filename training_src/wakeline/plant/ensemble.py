"""Runs rollouts in a probabilistic ensemble (Chua et al. 2018), for plants that are no regulated loops.

A walking robot under another policy is soon out of phase with its log, so no logged residual is added back. Such a
model is also too kind to a policy that strays: it draws every rollout back to the gaits that it has seen. So each lane
keeps count of how far its actions have departed from those of the logging policies.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.delay_line import advanced
from wakeline.compute.networks import Layers, forward
from wakeline.plant.behaviour import FARTHEST, HEADS, Behaviour
from wakeline.plant.replay import LoggedRow, Outcome, Replay, RolloutState

# Of the departure's peak, in squared deviations of the logged noise: where trust starts to fade, and where it is gone.
# On locomotion logs, estimates held below the first, and policies beyond the second fell where the model had them run.
TRUSTED_DEPARTURE, UNTRUSTED_DEPARTURE = 0.25, 1.0
LEAST_LOG_DEVIATION, MOST_LOG_DEVIATION = -5.0, 3.0  # Of an output's spread.


def log_deviation(raw: Tensor) -> Tensor:
    return F.softplus(raw - LEAST_LOG_DEVIATION) + LEAST_LOG_DEVIATION


@dataclass(frozen=True, kw_only=True)
class Ensemble(Replay):
    """Each member predicts the moved states' changes and the reward's other columns, their spread, and an end.

    A lane's `support` is each head's recent departure, each head's peak of that, this step's departure from the
    nearest head, and the deviation that the member predicted for this step.
    """

    family: ClassVar[str] = "ensemble"

    networks: Layers  # To the means, less the linear part; the log deviations; and the log odds of an end.
    linear: Tensor  # [inputs + 1, outputs]
    sizes: Tensor  # [outputs]: the spread of what the linear part leaves over.
    held: Tensor  # [states]: it never changes within an episode.
    survived: Tensor  # [2, states]: beyond these, no episode of the log went on.
    other_bounds: Tensor  # [2, others]: their logged range.
    behaviour: Behaviour
    curvature: float  # From 0 for a linear plant, whose answer to any action is known, to 1.
    memory_rate: float  # Of the recent departure.
    noise: Tensor  # [members, draws, states]: standard normal, or zero for a state that has no noise of its own.

    def first(self, count: int) -> Self:
        return replace(
            super().first(count), networks=[layer[:count] for layer in self.networks], noise=self.noise[:count]
        )

    def shuffle_residuals(self, rows: Tensor) -> Self:
        return self

    def distrust(self, lanes: RolloutState) -> Tensor:
        peak = lanes.support[..., HEADS : 2 * HEADS].amin(-1)
        return ((self.curvature * peak - TRUSTED_DEPARTURE) / (UNTRUSTED_DEPARTURE - TRUSTED_DEPARTURE)).clamp(0, 1)

    def step_departure(self, lanes: RolloutState) -> Tensor:
        """Returns how far the last action was from the nearest logging policy's, weighted by the plant's curvature."""
        return self.curvature * lanes.support[..., -2]

    def step_uncertainty(self, lanes: RolloutState) -> Tensor:
        """Returns the deviation that was predicted for the last step, in the spread of what a linear model misses."""
        return lanes.support[..., -1]

    def _first_support(self, rows: Tensor) -> Tensor:
        return self.table.new_zeros(len(rows), 2 * HEADS + 2)

    def _outcome(
        self,
        lanes: RolloutState,
        rows: Tensor,
        row: LoggedRow,
        applied: Tensor,
        own: Tensor | float,
        with_residuals: bool,
    ) -> Outcome:
        model, moved = self.model, len(self.model.placed)
        line = advanced(lanes.line, torch.cat([lanes.state, applied], dim=-1), model.dynamics.rates)
        inputs = torch.cat([line, *model.indicators(lanes.state, applied)], dim=-1)
        output = forward(self.networks, inputs.flatten(1, 2), F.silu).unflatten(1, inputs.shape[1:3])
        rest, raw, odds = output.split([len(self.sizes), len(self.sizes), 1], dim=-1)
        mean, deviation = (
            torch.addcmul(inputs @ self.linear[:-1] + self.linear[-1], rest, self.sizes),
            log_deviation(raw).clamp(max=MOST_LOG_DEVIATION).exp(),
        )
        state = lanes.state + mean[..., :moved] @ model.placed
        if with_residuals:
            draws = self.noise.index_select(1, rows % self.noise.shape[1])[:, None]
            state = torch.addcmul(state, (deviation * self.sizes)[..., :moved] @ model.placed, draws)
        state = torch.where(self.held, lanes.state, torch.where(model.external, row.next_state, state))
        state, goes_on = state.nan_to_num().clamp(model.bounds[0], model.bounds[1]), None
        if model.can_end:
            inside = ((state >= self.survived[0]) & (state <= self.survived[1])).float().amin(-1)
            goes_on = (-odds[..., 0]).sigmoid() * inside
        others = torch.where(
            model.other_units[2] > 0, mean[..., moved:].clamp(*self.other_bounds), self.others.index_select(0, rows)
        )
        support = self._support(lanes, deviation.square().mean(-1, keepdim=True).sqrt())
        return Outcome(state, others, line, lanes.outcome_line, goes_on, support)

    def _support(self, lanes: RolloutState, uncertainty: Tensor) -> Tensor:
        inputs = self.behaviour.inputs(lanes.state, lanes.line[..., : self.states], lanes.last_action)
        departure = self.behaviour.departure(self.behaviour.heads(inputs), lanes.action)
        recent = torch.lerp(lanes.support[..., :HEADS], departure.detach().clamp(max=FARTHEST), self.memory_rate)
        peak = torch.maximum(lanes.support[..., HEADS : 2 * HEADS], recent)
        nearest = departure.gather(-1, recent.argmin(-1, keepdim=True))
        return torch.cat([recent, peak, nearest, uncertainty], dim=-1)
