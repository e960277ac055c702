"""Gives the weights that a warm start begins with: a saved network's own, or a clone's where the policy is a law."""

from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.tape import outside_the_tape
from wakeline.compute.transition_table import TransitionTable
from wakeline.exporting.candidate import PolicyFile
from wakeline.exporting.driving import FileDriver
from wakeline.exporting.warm_start import Start
from wakeline.plant.log_sample import positions_in_runs
from wakeline.plant.scaled_log import ScaledLog
from wakeline.policies.clones import as_a_start, cloned, cloning_updates
from wakeline.policies.interface import PolicyInterface
from wakeline.training.inputs import Inputs
from wakeline.training.problem import Problem, TrainingProblem

P = TypeVar("P", bound=TrainingProblem)
NOISE = 0.4  # Of the logged actions' deviation. From 0.1 to 1, a clone of a PI rates within 5% of the law.
WINDOW, MOST_WINDOWS = 256, 800  # With no plant model, the law follows the log through such windows, side by side.


def with_its_start(problem: P, inputs: Inputs) -> P:
    if not (model := inputs.model):
        return problem
    log, config = inputs.log, problem.config
    if model.tensors:
        return replace(problem, start=model.in_units_of(log.scaling, problem.transitions, config.encoder))
    deviation = torch.from_numpy(log.dataset.transitions.action.std(axis=0)).float()
    teacher = _Teacher(PolicyFile(model.content).driver(log), PolicyInterface.of(log.dataset), NOISE * deviation)
    if isinstance(problem, Problem) and problem.rates:
        problem.simulation.trace(teacher)
    else:
        _follow_the_log(teacher, log)
    features, actions = (torch.cat(part).double().numpy() for part in zip(*teacher.examples, strict=True))
    state, action, nothing = log.scaling.states(features), log.scaling.actions(actions), np.zeros(len(features))
    shown = TransitionTable.from_arrays(state, action, nothing, state, nothing, action)
    clone = cloned(config, shown, cloning_updates(config, shown))
    return replace(problem, start=Start("bc", as_a_start(clone, config), is_a_clone=True))


@dataclass
class _Teacher:
    """Drives by a law with noise added, and keeps what a network would see and what the law did (DART, Laskey 2017).

    A clone that has never seen the loop pushed off its path does not learn to come back, and is unstable.
    """

    law: FileDriver
    interface: PolicyInterface
    noise: Tensor
    examples: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    generator: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    @property
    def _widths(self) -> list[int]:
        line = 0 if self.interface.rates is None else len(self.interface.rates)
        return [self.law.memory_width, line, 1, self.interface.actions]

    @property
    def memory_width(self) -> int:
        return sum(self._widths)

    def _keep(self, features: Tensor, action: Tensor) -> tuple[()]:
        self.examples.append((features.flatten(0, -2).clone(), action.flatten(0, -2).clone()))
        return ()

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        own, line, flag, given = memory.split(self._widths, dim=-1)
        features, started = state, flag > 0.5
        if self.interface.rates is not None:
            features, line = self.interface.remembered(state, last_action, line, started)
        # The law is not told of the noise, or it would take that for an operator, and follow it.
        action, own = self.law.step(state, torch.where(started, given, last_action), own)
        outside_the_tape(self._keep, features, action)
        applied = self.interface.possible(action + self.noise * torch.randn(action.shape, generator=self.generator))
        return applied, torch.cat([own, line, torch.ones_like(flag), action], dim=-1)


def _follow_the_log(teacher: _Teacher, log: ScaledLog) -> None:
    data, follows = log.dataset.transitions, np.diff(log.segment, prepend=-1) == 0
    starts = np.flatnonzero((positions_in_runs(follows) % WINDOW == 0) & ~log.held_out)
    rows, has_a_next = np.random.default_rng(0).permutation(starts)[:MOST_WINDOWS], np.append(follows[1:], False)
    action, memory = torch.tensor(data.action[rows]).float(), torch.zeros(len(rows), teacher.memory_width)
    while len(rows) and len(teacher.examples) < WINDOW:
        action, memory = teacher.step(torch.tensor(data.state[rows]).float(), action, memory)
        goes_on = has_a_next[rows]
        rows, action, memory = rows[goes_on] + 1, action[goes_on], memory[goes_on]
