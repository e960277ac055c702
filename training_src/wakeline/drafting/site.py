"""Works out how a site's loops hang together: its cascades, who disturbs whom, and where a shared swing begins."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from wakeline.control.coupling import MOVED_SHARE, foretold_share, past_of
from wakeline.drafting.loop_finding import FoundLoop, drives
from wakeline.drafting.trends import Trends

MOST_NEIGHBOURS = 4  # In a tightly coupled plant every loop moves every other, so the most disturbed are named.
SAME_PERIOD = 1.25  # The ratio within which two loops' periods are one swing's.
ROWS_A_CYCLE = 32  # A swing is followed in means over so many parts of it.
RESTING = 0.1  # Of the rows, in which a set point that is stepped by hand may move.
ALIKE = 0.5  # The correlation, at the best lag, of two errors that share a swing.


def masters_of(trends: Trends, loops: Sequence[FoundLoop]) -> dict[int, int]:
    """Returns the place of each slave's master."""
    pairs = itertools.permutations(range(len(loops)), 2)
    return {slave: master for master, slave in pairs if drives(trends, loops[master], loops[slave])}


def error_of(trends: Trends, loop: FoundLoop) -> np.ndarray:
    measured = trends[loop.measurement]
    return (trends[loop.set_point] if loop.set_point else np.nanmean(measured)) - measured


def neighbours_of(trends: Trends, loops: Sequence[FoundLoop], masters: Mapping[int, int]) -> list[list[int]]:
    """Returns for each loop the others that its output moves: its master and slaves, and then the most disturbed."""
    errors, found = [error_of(trends, loop) for loop in loops], []
    calm = [_between_steps(trends, loop) for loop in loops]
    for place, loop in enumerate(loops):
        past = past_of(trends[loop.outputs[0]][:, None])
        shares = np.array([foretold_share(error, past, rows) for error, rows in zip(errors, calm, strict=True)])
        cascade = [other for pair in masters.items() if place in pair for other in pair]
        moved = [other for other in np.argsort(-shares).tolist() if shares[other] >= MOVED_SHARE]
        found.append([other for other in dict.fromkeys([*cascade, *moved]) if other != place][:MOST_NEIGHBOURS])
    return found


def _between_steps(trends: Trends, loop: FoundLoop) -> np.ndarray:
    """Returns `follows`, cut at a resting set point's steps. Nothing foretells those, and they would hide the rest."""
    if not loop.set_point:
        return trends.follows
    steps = np.nan_to_num(trends.moves(trends[loop.set_point])) != 0
    return trends.follows & ~(steps & (steps.mean() < RESTING))


def sources_of(
    trends: Trends, loops: Sequence[FoundLoop], periods: Mapping[int, float], sticking: set[int]
) -> dict[int, int]:
    """Returns, for each loop that shares its swing with others, the loop in which that swing begins.

    `periods` are in rows. The source is a sticking valve if there is one, and else the loop whose output foretells the
    others' errors more than theirs foretell its own.
    """
    places, linked = list(periods), np.zeros((len(periods), len(periods)), bool)
    for (row, one), (column, other) in itertools.combinations(enumerate(places), 2):
        if max(periods[one], periods[other]) < SAME_PERIOD * min(periods[one], periods[other]):
            first, second = (_in_means(error_of(trends, loops[own]), periods[one]) for own in (one, other))
            lags = range(-ROWS_A_CYCLE // 2, ROWS_A_CYCLE // 2 + 1)
            linked[row, column] = max(abs(np.corrcoef(first, np.roll(second, lag))[0, 1]) for lag in lags) > ALIKE
    groups, sources = connected_components(linked, directed=False)[1], dict[int, int]()
    for group in (own for number in set(groups) if len(own := np.array(places)[groups == number].tolist()) > 1):
        errors = [_in_means(error_of(trends, loops[own]), periods[group[0]]) for own in group]
        pasts = [past_of(_in_means(trends[loops[own].outputs[0]], periods[group[0]])[:, None]) for own in group]
        shares = np.array(
            [[foretold_share(error, past, np.ones(len(error), bool)) for error in errors] for past in pasts]
        )
        lead = (shares - shares.T).sum(axis=1) + len(group) * np.isin(group, list(sticking))
        sources |= dict.fromkeys(group, group[lead.argmax()])
    return sources


def _in_means(values: np.ndarray, period: float) -> np.ndarray:
    rows = max(1, round(period / ROWS_A_CYCLE))
    return np.nan_to_num(values - np.nanmean(values))[: len(values) // rows * rows].reshape(-1, rows).mean(axis=1)
