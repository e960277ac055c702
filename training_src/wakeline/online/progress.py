"""Holds what has happened online so far, and what every way of learning online offers the run."""

from dataclasses import asdict, dataclass, field
from typing import Protocol, Self

import numpy as np
import torch

from wakeline.policies.learner import State
from wakeline_core.result import OnlineRecord

RECENT_EPISODES, MOST_RECORDED_EPISODES = 100, 5000  # RLlib's own window; and a bound on a result's size.


@dataclass
class Progress:
    iterations: int = 0  # Offline ones and rounds.
    steps: int = 0
    returns: list[float] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._figures: list[dict[str, np.ndarray]] = []

    def note(self, returns: list[float], *figures: dict[str, np.ndarray]) -> None:
        self.returns += returns
        self._figures += figures

    def take_figures(self) -> dict[str, float]:
        """Returns the means of the simulator's own measures, over the episodes since the last call."""
        noted, self._figures = self._figures, []
        return {name: float(np.concatenate([f[name] for f in noted]).mean()) for name in (noted[0] if noted else ())}

    def state(self) -> State:
        return {f"progress.{name}": torch.tensor(value, dtype=torch.float64) for name, value in asdict(self).items()}

    @classmethod
    def restored(cls, state: State | None) -> Self:
        if not state:
            return cls()
        iterations, steps, returns, validations = (state[f"progress.{name}"] for name in asdict(cls()))
        return cls(
            int(iterations), int(steps), returns.tolist(), [(int(at), mean) for at, mean in validations.tolist()]
        )

    def counters(self) -> dict[str, float]:
        counts: dict[str, float] = {"timesteps_total": self.steps, "episodes_total": len(self.returns)}
        if recent := self.returns[-RECENT_EPISODES:]:
            counts |= {"episode_return_mean": sum(recent) / len(recent)}
            counts |= {"episode_return_max": max(recent), "episode_return_min": min(recent)}
        return counts

    def record(self, stopped: str | None) -> OnlineRecord:
        blocks = np.array_split(self.returns, min(len(self.returns), MOST_RECORDED_EPISODES)) if self.returns else []
        return OnlineRecord(
            steps=self.steps,
            episodes=len(self.returns),
            stopped=stopped,
            validations=self.validations,
            episode_returns=[float(block.mean()) for block in blocks],
        )


class OnlineAlgorithm(Protocol):
    """Improves the run's learner in the simulator, and notes its steps and episodes in the run's Progress."""

    def train_round(self) -> tuple[int, dict[str, float]]:
        """Returns the count of gradient updates, and the metrics."""

    def state(self) -> State: ...

    def close(self) -> None: ...
