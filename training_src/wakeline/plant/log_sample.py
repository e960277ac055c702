"""Holds the part of a log that the plant is modelled on and replayed through: all of it, unless it is very long."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from wakeline.compute.scaling import spread
from wakeline.control.analysed_log import AnalysedLog
from wakeline.logs.episodes.reward import RewardFormula
from wakeline.logs.episodes.transitions import Transitions
from wakeline.logs.splitting import ENOUGH_EPISODES, in_pieces

MOST_ROWS, MOST_VALUES = 100_000, 10_000_000  # They bound a replay's time and memory.
WARM_UP_ROWS, START_STEPS = 20, 30  # Until a memory is filled; and how long an episode's start lasts.
LARGE_LOG = 50_000  # Transitions.
MOST_NARROW_SIGNALS = 12  # Lags and products of more would outnumber a log's rows.
LONGEST_RUN = 2000  # Steps that are replayed at a stretch.


def positions_in_runs(follows: np.ndarray) -> np.ndarray:
    return np.arange(len(follows)) - np.flatnonzero(~follows)[np.cumsum(~follows) - 1]


def is_wide(dataset: AnalysedLog) -> bool:
    """Says whether it has more signals than a process model can tell apart, and is no feedback loop."""
    return dataset.present_states + len(dataset.action_names) > MOST_NARROW_SIGNALS and not dataset.control.is_a_loop


def is_large(dataset: AnalysedLog) -> bool:
    """Says whether it is an RL data set that needs more than the small learners."""
    remembers = dataset.memory is not None
    return is_wide(dataset) or (len(dataset.transitions) >= LARGE_LOG and not (dataset.control.is_a_loop or remembers))


def with_starts(rows: np.ndarray, position: np.ndarray, usual_length: int) -> np.ndarray:
    """These rows, and a quarter as many again from the first steps of long runs.

    Every episode has to pass through its start, which is a thirtieth of a long one's rows, and is where policies fall.
    """
    weights = np.exp(-position[rows] / START_STEPS)
    starts = np.count_nonzero(position[rows] == 0)
    if usual_length < 5 * START_STEPS or starts < ENOUGH_EPISODES:
        return rows
    return np.append(rows, np.random.default_rng(0).choice(rows, len(rows) // 4, p=weights / weights.sum()))


@dataclass(frozen=True)
class LogSample:
    """Holds the sampled rows, in the log's units."""

    dataset: AnalysedLog
    data: Transitions
    reward: RewardFormula
    follows: np.ndarray  # Whether the row before is the step before.
    held_out: np.ndarray
    today: np.ndarray
    test: np.ndarray | None  # As the dataset's.
    given_units: tuple[np.ndarray, np.ndarray] | None = None  # In place of its own.

    @classmethod
    def of(cls, dataset: AnalysedLog, held_out: np.ndarray, times: int = 1) -> Self:
        """It is up to so many `times` the usual size."""
        data, today = dataset.transitions, dataset.control.today
        most = times * min(MOST_ROWS, max(MOST_VALUES // len(dataset.state_names), 4 * LONGEST_RUN))
        rows = np.arange(len(data))
        if len(data) > most:
            piece = in_pieces(data.episode, LONGEST_RUN, LONGEST_RUN)
            lengths, kind = np.bincount(piece), np.bincount(piece, today) > 0
            order = np.random.default_rng(0).permutation(len(lengths))
            # Today's controller and the earlier ones take turns, so that a long past cannot crowd it out.
            turn = np.where(kind[order], np.cumsum(kind[order]), np.cumsum(~kind[order]))
            order = order[np.argsort(turn, kind="stable")]
            rows = np.flatnonzero(np.isin(piece, order[: np.searchsorted(np.cumsum(lengths[order]), most) + 1]))
        part = data.take(rows)
        part.next_state[part.terminal] = part.state[part.terminal]
        follows = (np.diff(rows, prepend=-2) == 1) & (np.diff(part.episode, prepend=-1) == 0)
        test = None if dataset.test is None else dataset.test[rows]
        return cls(dataset, part, dataset.reward.take(rows), follows, held_out[rows], today[rows], test)

    def __len__(self) -> int:
        return len(self.follows)

    @property
    def is_wide(self) -> bool:
        return is_wide(self.dataset)

    def with_starts(self, among: np.ndarray) -> np.ndarray:
        """Returns the rows of a mask, and a quarter as many again from the first steps of their runs."""
        return with_starts(np.flatnonzero(among), self.position, self.usual_length)

    @property
    def state(self) -> np.ndarray:
        """Gives the states [rows, states], without any history."""
        return self.data.state[:, : self.dataset.present_states]

    @property
    def next_state(self) -> np.ndarray:
        return self.data.next_state[:, : self.dataset.present_states]

    @cached_property
    def before(self) -> np.ndarray:
        """Returns each row's last one, or itself."""
        return np.arange(len(self)) - self.follows

    @cached_property
    def run(self) -> np.ndarray:
        """Numbers the stretches of consecutive steps."""
        return np.cumsum(~self.follows) - 1

    @cached_property
    def position(self) -> np.ndarray:
        """Gives each row's place within its run."""
        return positions_in_runs(self.follows)

    @cached_property
    def usual_length(self) -> int:
        """Gives the median length of the run that a row is in."""
        return int(np.median(np.bincount(self.run)[self.run]))

    @cached_property
    def warm(self) -> np.ndarray:
        """Is False at a run's start, where a model's memory is made up."""
        return self.position >= min(WARM_UP_ROWS, self.usual_length // 10)

    @cached_property
    def can_end(self) -> bool:
        return bool(self.data.terminal.any())

    @cached_property
    def ends(self) -> np.ndarray:
        """Returns the terminal rows, but for those at the step that no episode outlasts, which no action has caused."""
        last = self.data.terminal & (self.position == self.position.max())
        return self.data.terminal & ~(last & (last.sum() > 1))

    @cached_property
    def steps_per_episode(self) -> float:
        """Gives an episode's mean length under today's controller, in the log as it was read."""
        dataset = self.dataset
        episodes = np.unique(dataset.transitions.episode[dataset.control.today])
        return float(dataset.steps[episodes].mean() * dataset.pieces_per_episode)

    @cached_property
    def resolution(self) -> float:
        """Returns a gain in an episode that is too small to tell from nothing: a fiftieth of how the reward varies."""
        reward = self.data.reward[self.today]
        return float(np.abs(reward - reward.mean()).mean() * self.steps_per_episode / 50)

    @cached_property
    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean and the spread of each state, and then of each action."""
        if self.given_units:
            return self.given_units
        both = np.column_stack([self.state, self.data.action])
        return both.mean(axis=0), spread(both)

    @cached_property
    def signals(self) -> np.ndarray:
        """Returns the states and then the actions, standardised."""
        return (np.column_stack([self.state, self.data.action]) - self.units[0]) / self.units[1]

    @cached_property
    def changes(self) -> np.ndarray:
        """Gives the change of each standardised state, to the next step."""
        return (self.next_state - self.state) / self.units[1][: self.state.shape[1]]

    @cached_property
    def excess(self) -> np.ndarray:
        """Gives each row's excess over each limit, [rows, limits], as `Limit.excess` does."""
        rows = np.column_stack([self.state, self.data.action])
        return np.reshape([limit.excess(rows) for limit in self.dataset.limits], (-1, len(self))).T
