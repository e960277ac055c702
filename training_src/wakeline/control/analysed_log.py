"""Holds a dataset together with what is known of the controller that wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from wakeline.control.laws import Law
from wakeline.control.recording import Recording
from wakeline.logs.dataset import Dataset
from wakeline.logs.splitting import Stretches, in_stretches
from wakeline_core.result import Health


@dataclass(frozen=True)
class Control:
    today: np.ndarray  # For each transition: the controller that runs now was in charge.
    laws: Sequence[Law] = ()
    compared: Sequence[tuple[int, int]] = ()  # Measurements and set points whose difference the reward takes.
    set_points: Sequence[int] = ()  # They move the controller, and not the plant.
    changed_at: int | None = None  # The first transition under today's controller, if another ran before.
    manual_rows: int = 0
    too_slow: Sequence[tuple[int, int]] = ()  # Measurements and set points.
    without_set_point: Sequence[tuple[int, int]] = ()  # Actions and measurements.
    recordings: Sequence[Recording] = ()  # Of the measurements whose rows are no plain samples.
    moved: Sequence[int] = ()  # States that are no loads, since the loops seem to move them.

    @property
    def is_a_loop(self) -> bool:
        return bool(self.laws or self.too_slow or self.without_set_point)


@dataclass(frozen=True, kw_only=True)
class AnalysedLog(Dataset):
    control: Control
    health: list[Health] = field(default_factory=list)

    @classmethod
    def of(cls, dataset: Dataset, control: Control | None = None) -> Self:
        """With no `control`, the log has no loop, and all of it is the baseline."""
        parts = {part.name: getattr(dataset, part.name) for part in fields(Dataset)}
        return cls(**parts, control=control or Control(np.ones(len(dataset.transitions), bool)))

    def part(self, stretches: Stretches) -> Self:
        """Returns this log with only some of its transitions."""
        control = replace(self.control, today=self.control.today[stretches.rows])
        return replace(in_stretches(self, stretches), control=control)
