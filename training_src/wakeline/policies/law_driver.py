"""Holds a law as the plant's own controller runs it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from wakeline.control.analysed_log import AnalysedLog
from wakeline.control.laws import Law
from wakeline.policies.controller import Controller
from wakeline.policies.interface import PolicyInterface
from wakeline.policies.laws.logged import typed_law_of


@dataclass(frozen=True)
class LawDriver:
    """It has a memory, and keeps no rule of the job's but the limits."""

    controller: Controller
    laws: Sequence[Law]

    @classmethod
    def of(cls, dataset: AnalysedLog, laws: Sequence[Law]) -> "LawDriver":
        interface = PolicyInterface.of(
            replace(dataset, memory="auto", max_change=dataset.max_change + np.inf, min_hold={})
        )
        return cls(Controller(interface, typed_law_of([laws], interface)), laws)

    @property
    def memory_width(self) -> int:
        return self.controller.memory_width

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.controller.step(state[..., : self.controller.interface.states], last_action, memory)
