"""Holds the stretches of the log that a policy is replayed through."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wakeline.logs.splitting import in_pieces
from wakeline.plant.log_sample import LONGEST_RUN, LogSample

WATCHED_STEPS = 120  # In which a policy sees the logged controller at work, before it takes over.
FEWEST_SCENARIOS = 8  # For a spread between them, however long each is.


@dataclass(frozen=True)
class Scenarios:
    """Each tensor is [steps, scenarios]."""

    rows: Tensor  # The row of the log whose set points, loads and residuals a step meets.
    counts: Tensor  # 1 while the scenario lasts.
    own: Tensor  # 1 while its own episode lasted. A policy that outlasts it goes on in a longer one's rows.
    watched: Tensor  # The rows before its start; -1 where there is none.
    per_episode: float  # From a sum over all the scenarios to one episode of the log.


class RestartRows(NamedTuple):
    """Holds the rows for replays that start anywhere, and go on for as long as the log does."""

    rows: Tensor  # That may be used.
    starts: Tensor  # Those, with the first of each run more often: every episode has to pass through one.
    successor: Tensor  # For each row of the log.
    goes_on: Tensor  # 0 where it is cut.


def restart_rows(log: LogSample, among: np.ndarray) -> RestartRows:
    rows, first = np.flatnonzero(among), np.flatnonzero(among & ~log.follows)
    continues = np.append(log.follows[1:] & among[1:], False)
    successor = np.where(continues, np.arange(1, len(log) + 1), np.random.default_rng(0).choice(rows, len(log)))
    starts = np.append(rows, np.repeat(first, min(20, log.usual_length // 5)))
    return RestartRows(
        *map(torch.from_numpy, (rows, starts, successor, (continues | log.data.terminal).astype(np.float32)))
    )


def pieces_of(log: LogSample, among: np.ndarray, longest: int) -> np.ndarray:
    """Numbers the stretches of consecutive rows in the mask `among`, and gives -1 to other rows."""
    piece = np.full(len(log), -1)
    starts = (~log.follows | ~np.roll(among, 1))[among]
    piece[among] = in_pieces(np.cumsum(starts), longest, longest)
    return piece


def logged_scenarios(log: LogSample, among: np.ndarray, longest: int, most_steps: int) -> Scenarios:
    """Where the process can end, an end forfeits all that would have followed, so episodes are replayed whole."""
    piece = pieces_of(log, among, LONGEST_RUN if log.can_end else longest)
    first = np.flatnonzero((piece >= 0) & (np.diff(piece, prepend=-1) != 0))
    lengths, random = np.bincount(piece[among]), np.random.default_rng(0)
    horizon = np.where(log.data.terminal[first + lengths - 1], lengths.max(), lengths)
    # A short scenario costs as much as the longest, so that one bounds the count too.
    chosen = random.permutation(len(first))[: max(FEWEST_SCENARIOS, 8 * most_steps // lengths.max())]
    chosen = np.sort(chosen[: max(FEWEST_SCENARIOS, np.searchsorted(np.cumsum(horizon[chosen]), most_steps) + 1)])
    donor = random.choice(first[lengths == lengths.max()], len(chosen))
    step = np.arange(horizon[chosen].max())[:, None]
    own, counts = step < lengths[chosen], step < horizon[chosen]
    rows = np.where(own, first[chosen], donor) + step

    back = np.arange(min(WATCHED_STEPS, log.position[first[chosen]].max()), 0, -1)[:, None]
    watched = np.where(back <= log.position[first[chosen]], first[chosen] - back, -1)
    logged_steps = len(chosen) * lengths.mean() if log.can_end else lengths[chosen].sum()
    counted, owned = (torch.from_numpy(mask).float() for mask in (counts, own))
    to_return = log.steps_per_episode / logged_steps
    return Scenarios(torch.from_numpy(rows), counted, owned, torch.from_numpy(watched), to_return)
