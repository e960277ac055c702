"""Finds the rows in which an operator, and not the controller, was in charge."""

import numpy as np

from wakeline.control.laws import Law, OnOffLaw, PidLaw, Series
from wakeline.control.pid_recovery import RESTING_ROWS, ends_reached, long_rests, static_terms

# An output that moves in this share of its scans does not rest for so many by chance, let alone several times running.
RESTLESS, SHORT_REST, FEWEST_NUDGES = 0.8, 3, 3


def in_manual(series: Series, action: int, law: Law | None, limits: np.ndarray) -> np.ndarray:
    """Marks the rows in which this action is not its controller's."""
    if isinstance(law, OnOffLaw):
        return _overridden(series, law)
    if isinstance(law, PidLaw):
        return _against_its_law(series, law, limits) | nudged(series, action, law.scan)
    return _left_alone(series, action) | nudged(series, action)


def nudged(series: Series, action: int, scan: int = 1) -> np.ndarray:
    """Marks the spells in which an output that otherwise moves at every scan rests, jumps and rests again."""
    values = series.action[:, action]
    moved = series.changes(values) != 0
    spell = np.cumsum(moved | ~series.follows) - 1
    lengths, firsts = np.bincount(spell), np.flatnonzero(np.diff(spell, prepend=-1))
    inside = (values[firsts] > values.min()) & (values[firsts] < values.max())
    rests = inside & (lengths >= SHORT_REST * scan)
    run = np.cumsum(np.diff(rests, prepend=False))
    by_hand = rests & (np.bincount(run)[run] >= FEWEST_NUDGES)
    # A rounded output rests too, but for any length of time, and then moves by its last digit.
    in_auto, sizes = inside & ~by_hand, np.abs(series.changes(values))[firsts]
    if not by_hand.any() or in_auto.sum() < RESTLESS * lengths[in_auto].sum() / scan or not in_auto.any():
        return np.zeros(len(values), bool)
    return by_hand[spell] & (np.median(sizes[by_hand]) > 3 * sizes[sizes > 0].min())


def _against_its_law(series: Series, law: PidLaw, limits: np.ndarray) -> np.ndarray:
    """Marks the rows where the action rests while the law would have moved it well beyond its usual steps.

    At a limit, the law must also pull away from it, as in a shutdown. In saturation it pushes into it.
    """
    values = series.action[:, law.action]
    move = series.changes(values)
    spell = np.cumsum((move != 0) | ~series.follows) - 1
    asked = np.cumsum(series.changes(static_terms(law, series.state)) + law.integral * law.error(series.state))
    starts = np.flatnonzero(np.diff(spell, prepend=-1))
    wanted = np.maximum.reduceat(asked, starts) - np.minimum.reduceat(asked, starts)
    is_long = np.bincount(spell) >= max(RESTING_ROWS, SHORT_REST * law.scan)
    resting = is_long & (wanted > 3 * np.median(np.abs(move[move != 0])))
    low, high = ends_reached(values, limits)
    upwards = np.sign(law.error(series.state) * (law.integral or law.proportional))
    away = np.where(values <= low, upwards > 0, np.where(values >= high, upwards < 0, True))
    return (resting & (np.bincount(spell, away) > 0.8 * np.bincount(spell)))[spell]


def _left_alone(series: Series, action: int) -> np.ndarray:
    """Marks, with no law to go by, where an action that otherwise moves in most rows rests off its limits."""
    values = series.action[:, action]
    inside = (values > values.min()) & (values < values.max())
    rests = long_rests(series, values, inside)
    return rests & (2 * np.count_nonzero(series.changes(values)[inside & ~rests]) > (inside & ~rests).sum())


def _overridden(series: Series, law: OnOffLaw) -> np.ndarray:
    """Marks the rows where the switch stays against its rule for long."""
    error, raising = law.error(series.state), series.action[:, law.action] == law.raising
    against = np.where(raising, error < law.lower, error > law.upper)
    spell = np.cumsum(np.diff(against, prepend=False) | ~series.follows)
    return against & (np.bincount(spell)[spell] >= RESTING_ROWS)
