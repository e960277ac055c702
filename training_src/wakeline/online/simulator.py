"""The job's simulator in the log's units, and whole episodes in it."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wakeline.online.environment import Environment, Step
from wakeline_core.online_job import SimulatorSpec

Actor = Callable[[np.ndarray], np.ndarray]


class Purpose(IntEnum):
    """Each has seeds of its own, so that no test episode was trained or validated on."""

    TRAINING, VALIDATION, TEST, PROBE, COLLECTION, COMPARISON, EXPLORATION = range(7)


def seed_for(purpose: Purpose, *numbers: int) -> int:
    return int(np.random.SeedSequence([purpose, *numbers]).generate_state(1)[0] >> 1)


class Episode(NamedTuple):
    steps: int
    total: float  # Undiscounted.
    terminated: bool
    # Only if it was recorded: the states, one more than the actions and the rewards.
    states: list[np.ndarray]
    actions: list[np.ndarray]
    rewards: list[float]


@dataclass(frozen=True)
class Simulator:
    spec: SimulatorSpec
    step_limit: int
    # From the job's actions to the environment's: `gain * action + shift`, or for discrete ones, value to value.
    gain: np.ndarray
    shift: np.ndarray
    own_values: dict[float, int] | None

    def step(self, environment: Environment, action: np.ndarray) -> Step:
        if self.own_values is None:
            return environment.step(self.gain * action + self.shift)
        values, chosen = self.own_values, float(action[0])
        nearest = chosen if chosen in values else min(values, key=lambda value: abs(value - chosen))
        return environment.step(np.array([values[nearest]]))

    def play(
        self, actor: Actor, purpose: Purpose, count: int, seed: int = 0, record: bool = False
    ) -> Generator[Episode, None, None]:
        """The same episodes for every actor. Several copies step together, so that it is asked in batches."""
        with ExitStack() as stack:
            copies = [stack.enter_context(closing(Environment(self.spec))) for _ in range(min(count, self.spec.copies))]
            for first in range(0, count, len(copies)):
                seeds = [seed_for(purpose, seed, number) for number in range(first, min(count, first + len(copies)))]
                yield from self._together(actor, copies, seeds, record)

    def _together(self, actor: Actor, copies: list[Environment], seeds: Sequence[int], record: bool) -> list[Episode]:
        now = {place: copies[place].reset(seed) for place, seed in enumerate(seeds)}
        episodes = [Episode(0, 0.0, False, [state], [], []) for state in now.values()]
        while now:
            for place, action in zip(list(now), actor(np.array(list(now.values()))), strict=True):
                step, (steps, total, _, states, actions, rewards) = self.step(copies[place], action), episodes[place]
                episodes[place] = Episode(steps + 1, total + step.reward, step.terminated, states, actions, rewards)
                if record:
                    states.append(step.state)
                    actions.append(action)
                    rewards.append(step.reward)
                now[place] = step.state
                if step.terminated or step.truncated:
                    del now[place]
        return episodes
