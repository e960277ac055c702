"""The pieces of the log that a policy is made to drive through."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wakeline.logs.episodes.splitting import in_pieces
from wakeline.plant.scaled_log import ScaledLog

MOST_STEPS = 500
# Where the process can end, a trip forfeits all that would have followed, so episodes are driven whole.
MOST_STEPS_WITH_ENDS = 2000


@dataclass(frozen=True)
class Scenarios:
    """Each is weighted so that the mean over scenarios estimates the return of a whole episode."""

    logged: Tensor  # [steps, scenarios, states], standardised: the start, then values for external states
    weight: Tensor  # [steps, scenarios], for the reward of each step
    logged_return: np.ndarray  # [scenarios]: what the logged controller earned there
    every_logged_return: np.ndarray  # The same for all pieces of the log, driven or not.
    misses_trips: bool  # The process can end, and its episodes could not be driven whole.


def logged_scenarios(log: ScaledLog, among: np.ndarray, most_steps: int) -> Scenarios:
    """Episodes that start in the rows `among`, for their logged length; long ones in pieces.

    As many are drawn as make up `most_steps`, and at least 32.
    """
    dataset, data = log.dataset, log.dataset.transitions
    # Where a lone episode is split, the two sides are separate pieces too.
    parts = np.append(0, np.cumsum((np.diff(log.segment) != 0) | (np.diff(log.held_out) != 0)))
    can_end = bool(data.terminal.any())
    longest = MOST_STEPS_WITH_ENDS if can_end else MOST_STEPS
    piece = in_pieces(parts, longest, longest)
    _, first, rows = np.unique(piece, return_index=True, return_counts=True)
    episode, last = data.episode[first], first + rows - 1
    closes = np.append(np.diff(episode) != 0, True)

    # A closing piece also covers its episode's last, cut row. Where the process ended early, another
    # policy may keep it going as long as any episode ran.
    episode_rows = np.bincount(data.episode, minlength=len(dataset.returns))
    horizon = np.where(data.terminal[last], dataset.steps.max(), dataset.steps[episode])
    stands_for = rows + closes * (horizon - episode_rows[episode])
    unlisted_reward = dataset.returns - np.bincount(data.episode, data.reward, len(dataset.returns))
    share = len(first) / len(dataset.returns) * dataset.pieces_per_episode
    returns = share * (np.bincount(piece, data.reward) + closes * unlisted_reward[episode])

    length = np.minimum(stands_for, longest)
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(among[first]))[: max(32, most_steps // length.max())]
    step = np.arange(length[chosen].max())[:, None]
    states = log.transitions.rows().state.numpy()
    logged = _continued(states, first[chosen], rows[chosen], step, _donors(first, rows, among, len(chosen)))
    weight = (step < length[chosen]) * (share * stands_for / length)[chosen]
    misses_trips = can_end and bool(not closes.all() or dataset.steps.max() > longest)
    return Scenarios(torch.from_numpy(logged), torch.from_numpy(weight), returns[chosen], returns, misses_trips)


def _donors(first: np.ndarray, rows: np.ndarray, among: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first rows and lengths of the longest pieces, one for each scenario."""
    longest = np.resize(np.flatnonzero(among[first] & (rows >= 0.9 * rows[among[first]].max())), count)
    return first[longest], rows[longest]


def _continued(
    states: np.ndarray, first: np.ndarray, rows: np.ndarray, step: np.ndarray, donors: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Past a piece's last row, a state stays as it was until a longer piece's changes, then follows that.

    Held still instead, a set point would make life too easy for a policy that outlasts the logged one.
    """
    own_step, (donor_first, donor_rows) = np.minimum(step, rows - 1), donors
    donor_now, donor_then = (states[donor_first + np.minimum(at, donor_rows - 1)] for at in (step, own_step))
    return np.where(donor_now == donor_then, states[first + own_step], donor_now)
