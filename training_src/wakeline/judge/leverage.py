"""Works out how far a pair of state and action lies from the logged pairs, though each column may be within its range.

Leverage is the regression's own measure of such hidden extrapolation (Montgomery, Peck and Vining). It is taken on
random features, and so shares no blind spot with the models.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wakeline.plant.log_sample import LogSample

HINGES, MOST_ROWS = 256, 30_000  # They bound the fit's time.
USUAL_QUANTILE = 0.99  # Of the logged pairs' own leverage, up to which a pair is usual.
FAR_FACTOR = 10.0  # Times that, from which on nothing is known.
LOST_STEPS = 25  # So many far steps in a row, or a quarter of a short episode, and a rollout is lost for good.


@dataclass(frozen=True)
class Leverage:
    columns: Tensor  # Of the standardised states and actions.
    hinges: tuple[Tensor, Tensor]  # Weights and offsets.
    mean: Tensor  # Of the features,
    whitening: Tensor  # and what gives them unit covariance in the log.
    usual: float
    rate: float  # Of the running mean.

    @classmethod
    def of(cls, log: LogSample, relevant: np.ndarray) -> Self:
        columns = torch.from_numpy(np.flatnonzero(np.append(relevant, log.data.action.shape[1] * [True])))
        generator, rows = torch.Generator().manual_seed(0), log.with_starts(np.ones(len(log), bool))
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])
        signals = torch.from_numpy(log.signals[rows]).float()[:, columns]
        count = min(HINGES, len(rows) // 20)
        weights = torch.randn(len(columns), count, generator=generator) / len(columns) ** 0.5
        hinges = weights, torch.randn(count, generator=generator) - signals.mean(0) @ weights
        # Rows that were fitted would understate what is usual, so every fourth block of them is kept for that.
        kept = torch.arange(len(rows)) * 40 // len(rows) % 4 == 1
        features = _features(signals, hinges).double()
        mean = features[~kept].mean(0)
        values, vectors = torch.linalg.eigh(torch.atleast_2d(features[~kept].T.cov(correction=0)))
        whitening = vectors / (values.clamp(min=0) + 1e-5).sqrt()
        usual = ((features[kept] - mean) @ whitening).square().sum(-1).quantile(USUAL_QUANTILE).item()
        rate = 1 / float(np.clip(log.usual_length / 4, 1, LOST_STEPS))
        return cls(columns, hinges, mean.float(), whitening.float(), usual + 1e-9, rate)

    def lost(self, signals: Tensor) -> Tensor:
        """Maps standardised pairs [steps, ..., signals] to how far each rollout has been lost so far, from 0 to 1."""
        recent, lost = torch.zeros(signals.shape[1:-1]), []
        for steps in signals[..., self.columns].split(64):
            leverage = ((_features(steps, self.hinges) - self.mean) @ self.whitening).square().sum(-1)
            for far in ((leverage / self.usual).log() / math.log(FAR_FACTOR)).nan_to_num(1.0).clamp(0, 2):
                lost.append(recent := torch.lerp(recent, far, self.rate))
        return torch.stack(lost).cummax(0).values.clamp(max=1)


def _features(signals: Tensor, hinges: tuple[Tensor, Tensor]) -> Tensor:
    return torch.cat([signals, (signals @ hinges[0] + hinges[1]).relu()], dim=-1)
