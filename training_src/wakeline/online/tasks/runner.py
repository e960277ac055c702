"""Holds one batch of episodes from beginning to end: which lanes must act, what each has earned, and the
steps it took.
"""

from typing import NamedTuple

import numpy as np

from wakeline.online.tasks.task import Purpose, Task, TimeStep, VectorEnv


class Moves(NamedTuple):
    """Holds whole steps. An agent's step lasts until it must act again, so lanes finish theirs at different times."""

    lane: np.ndarray
    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    advice: np.ndarray


class EpisodeRunner:
    waiting: np.ndarray  # The lanes that must act,
    states: np.ndarray  # what they see,
    advice: np.ndarray  # and what the environment's rule would do.

    def __init__(self, task: Task, env: VectorEnv, purpose: Purpose, seed: int, numbers: range) -> None:
        self.env, self.numbers, self.agents = env, numbers, task.agents
        lanes, time_step = len(numbers) * task.agents, env.begin(purpose, seed, numbers)
        self.totals, self.steps, self.terminated = np.zeros(lanes), np.zeros(lanes, int), np.zeros(lanes, bool)
        self.record: list[Moves] = []
        self._state = np.zeros((lanes, time_step.state.shape[1]), np.float32)
        self._advice = np.zeros((lanes, 0 if time_step.advice is None else time_step.advice.shape[1]))
        self._action: np.ndarray | None = None
        self._take(time_step)

    @property
    def over(self) -> bool:
        return not len(self.waiting)

    @property
    def returns(self) -> np.ndarray:
        """Gives the return of each episode, undiscounted: the mean over its agents."""
        return self.totals.reshape(-1, self.agents).mean(axis=1)

    def step(self, actions: np.ndarray, noted: np.ndarray) -> Moves:
        """The environment gets `actions`. The moves hold `noted`, the same in the caller's units."""
        if self._action is None:
            self._action = np.zeros((len(self.totals), noted.shape[1]), noted.dtype)
        self._action[self.waiting] = noted
        self.steps[self.waiting] += 1
        time_step = self.env.step(actions)
        lane = time_step.lane
        moves = Moves(
            lane,
            self._state[lane],
            self._action[lane],
            time_step.reward,
            time_step.state,
            time_step.terminated,
            time_step.truncated,
            self._advice[lane],
        )
        self._take(time_step)
        has_acted = self.steps[lane] > 0
        return moves if has_acted.all() else Moves(*(part[has_acted] for part in moves))

    def trajectories(self) -> Moves:
        """Returns the recorded moves, lane by lane."""
        moves = Moves(*map(np.concatenate, zip(*self.record, strict=True)))
        order = np.argsort(moves.lane, kind="stable")
        return Moves(*(part[order] for part in moves))

    def _take(self, time_step: TimeStep) -> None:
        lane, goes_on = time_step.lane, ~(time_step.terminated | time_step.truncated)
        self.totals[lane] += time_step.reward
        self.terminated[lane], self._state[lane] = time_step.terminated, time_step.state
        self.waiting, self.states = lane[goes_on], time_step.state[goes_on]
        if time_step.advice is not None:
            self._advice[lane], self.advice = time_step.advice, time_step.advice[goes_on]
