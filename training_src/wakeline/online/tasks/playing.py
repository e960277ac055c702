"""One game from its beginning to its end: whose turn it is, what each lane has earned, and the steps it took."""

from typing import NamedTuple

import numpy as np

from wakeline.online.tasks.world import Game, Purpose, Turn, World


class Moves(NamedTuple):
    """Whole steps. An agent's step lasts until it must act again, so lanes finish theirs at different times."""

    lane: np.ndarray
    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    advice: np.ndarray


class Playing:
    waiting: np.ndarray  # The lanes that must act,
    states: np.ndarray  # what they see,
    advice: np.ndarray  # and what the game's rule would do.

    def __init__(self, world: World, game: Game, purpose: Purpose, seed: int, numbers: range) -> None:
        self.game, self.numbers, self.agents = game, numbers, world.agents
        lanes, turn = len(numbers) * world.agents, game.begin(purpose, seed, numbers)
        self.totals, self.steps, self.terminated = np.zeros(lanes), np.zeros(lanes, int), np.zeros(lanes, bool)
        self.record: list[Moves] = []
        self._state = np.zeros((lanes, turn.state.shape[1]), np.float32)
        self._advice = np.zeros((lanes, 0 if turn.advice is None else turn.advice.shape[1]))
        self._action: np.ndarray | None = None
        self._take(turn)

    @property
    def over(self) -> bool:
        return not len(self.waiting)

    @property
    def returns(self) -> np.ndarray:
        """Of each episode, undiscounted: the mean over its agents."""
        return self.totals.reshape(-1, self.agents).mean(axis=1)

    def step(self, actions: np.ndarray, noted: np.ndarray) -> Moves:
        """The game gets `actions`. The moves hold `noted`, the same in the caller's units."""
        if self._action is None:
            self._action = np.zeros((len(self.totals), noted.shape[1]), noted.dtype)
        self._action[self.waiting] = noted
        self.steps[self.waiting] += 1
        turn = self.game.step(actions)
        lane = turn.lane
        moves = Moves(
            lane,
            self._state[lane],
            self._action[lane],
            turn.reward,
            turn.state,
            turn.terminated,
            turn.truncated,
            self._advice[lane],
        )
        self._take(turn)
        has_acted = self.steps[lane] > 0
        return moves if has_acted.all() else Moves(*(part[has_acted] for part in moves))

    def trajectories(self) -> Moves:
        """The recorded moves, lane by lane."""
        moves = Moves(*map(np.concatenate, zip(*self.record, strict=True)))
        order = np.argsort(moves.lane, kind="stable")
        return Moves(*(part[order] for part in moves))

    def _take(self, turn: Turn) -> None:
        lane, goes_on = turn.lane, ~(turn.terminated | turn.truncated)
        self.totals[lane] += turn.reward
        self.terminated[lane], self._state[lane] = turn.terminated, turn.state
        self.waiting, self.states = lane[goes_on], turn.state[goes_on]
        if turn.advice is not None:
            self._advice[lane], self.advice = turn.advice, turn.advice[goes_on]
