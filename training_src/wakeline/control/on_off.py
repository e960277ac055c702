"""Recovers an on/off rule, such as a thermostat's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wakeline.control.laws import OnOffLaw, Series
from wakeline.control.pairing import Pair

FEWEST_SWITCHES = 10  # So that each edge of the band is seen five times.


def recover_on_off(series: Series, action: int, pairs: Sequence[Pair]) -> OnOffLaw | None:
    """Returns the on/off rule that fits best, and of those that fit alike the first. A rule must make under half the
    mistakes of ignoring the states.
    """
    rows = np.flatnonzero(series.follows)
    now, before = series.action[rows, action], series.action[rows - 1, action]
    values, switches = np.unique(now), np.count_nonzero(now != before)
    if len(values) != 2 or switches < FEWEST_SWITCHES:
        return None
    best, blind = None, min(switches, *(np.count_nonzero(now == value) for value in values))
    for measurement, set_point in pairs:
        for raising, lowering in (values, values[::-1]):
            law = OnOffLaw(
                action=action,
                measurement=measurement,
                set_point=set_point,
                raising=raising,
                lowering=lowering,
                upper=0,
                lower=0,
            )
            error, on = law.error(series.state)[rows], now == raising
            (upper, missed_on), (lower, missed_off) = (
                _threshold(error[was], on[was]) for was in (before != raising, before == raising)
            )
            share = (missed_on + missed_off) / blind
            if share < (best.unexplained - 0.01 if best else 0.5):
                middle = (upper + lower) / 2 * (set_point is None)
                best = replace(
                    law,
                    target=-middle,
                    upper=upper - middle,
                    lower=lower - middle,
                    unexplained=share,
                    is_exact=not share,
                )
    return best


def _threshold(error: np.ndarray, on: np.ndarray) -> tuple[float, int]:
    """Returns the error above which the action is on, and in how many rows that is wrong."""
    levels, place = np.unique(error.round(9), return_inverse=True)
    if len(levels) < 2:
        return 0.0, len(error)
    wrong = (np.cumsum(np.bincount(place, 2.0 * on - 1)) + np.count_nonzero(~on))[:-1]
    return float(levels[wrong.argmin() :][:2].mean()), int(wrong.min())
