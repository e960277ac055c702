"""A dataset in the learners' units, split into what may be learned from and what is kept for the verdict."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wakeline.learners.replay import Replay
from wakeline.learners.scaling import Scaling
from wakeline.logs.dataset import Dataset
from wakeline.logs.splitting import VERDICT_SHARE, set_aside, stretches


@dataclass(frozen=True)
class ScaledLog:
    dataset: Dataset
    scaling: Scaling
    replay: Replay  # Every transition, in order, with the log's own rewards.
    stretch: np.ndarray
    held_out: np.ndarray  # No part in training or in the pick.

    @classmethod
    def of(cls, dataset: Dataset, discount: float) -> Self:
        data = dataset.transitions
        stretch = stretches(data.episode)
        held_out = set_aside(stretch, VERDICT_SHARE)
        kept, limits = ~held_out, (dataset.action_min, dataset.action_max)
        scaling = Scaling.fit(
            data.state[kept], data.reward[kept], data.terminal[kept], *limits, discount, dataset.choices
        )
        state = scaling.states(data.state).astype(np.float32)
        next_state = np.where(data.terminal[:, None], state, scaling.states(data.next_state).astype(np.float32))
        action = scaling.actions(data.action).astype(np.float32)
        goes_on = np.append(np.diff(stretch) == 0, False)
        next_action = np.where(goes_on[:, None], np.roll(action, -1, axis=0), np.nan)
        replay = Replay.from_arrays(state, action, data.reward, next_state, data.terminal, next_action)
        return cls(dataset, scaling, replay, stretch, held_out)

    def for_learners(self, rows: np.ndarray) -> Replay:
        """With standardised rewards."""
        data, replay = self.dataset.transitions, self.replay.take(rows)
        replay.rows().reward.numpy()[:] = self.scaling.rewards(data.reward[rows], data.terminal[rows])
        return replay
