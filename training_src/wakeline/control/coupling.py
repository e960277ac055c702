"""Works out how far one set of signals moves another, as Granger's test of whose past foretells whose future."""

import numpy as np

from wakeline.compute.lag import first_order_lag
from wakeline.control.laws import Law, Series
from wakeline.control.recording import update_period

_LAGS = (0, 1, 3, 9, 27, 81)  # Rows. A past is the signal behind each of these lags.
_HORIZONS = (1, 8, 40)  # Rows ahead, for quick paths and slow ones.
MOST_ROWS = 20_000  # The latest.
# Of what a signal's own past leaves unforetold. A noisy reading of a true load gains about this much from the loop.
MOVED_SHARE = 0.05
SMOOTH = 0.002  # Of its steps' mean square: how little one step of a ramp or a wave differs from the last.
CHANCE = 3  # Times the share that so many more weights would explain of noise, in an F test at a level of about 0.001.


def past_of(signals: np.ndarray) -> np.ndarray:
    """Maps signals [rows, signals] to their standardised pasts [rows, signals * lags]. A gap counts as the mean."""
    signals = signals[-MOST_ROWS:]
    scaled = np.nan_to_num((signals - np.nanmean(signals, axis=0)) / (np.nanstd(signals, axis=0) + 1e-30)).T
    return np.vstack([first_order_lag(scaled, 1 / (1 + lag)) for lag in _LAGS]).T


def foretold_share(target: np.ndarray, causes: np.ndarray, follows: np.ndarray) -> float:
    """Returns the share of the target's future that the `causes` foretell, beyond its own past and beyond chance.

    The target is [rows], and the causes are a `past_of` some signals. It is the largest share over a few horizons.
    """
    own, run = past_of(target[:, None]), np.cumsum(~follows[-MOST_ROWS:])
    shares = [0.0]
    for ahead in _HORIZONS:
        rows = np.flatnonzero(run[ahead:] == run[:-ahead])
        if len(rows) < 2 * CHANCE * ahead * causes.shape[1]:
            break
        columns = np.column_stack([own[rows], causes[rows], own[rows + ahead, 0]])
        products = np.cov(columns.T) + 1e-9 * np.eye(columns.shape[1])
        left = np.linalg.cholesky(products)[-1, own.shape[1] :] ** 2  # What each cause adds in turn, and the rest.
        shares.append(left[:-1].sum() / (left.sum() + 1e-6) - CHANCE * ahead * causes.shape[1] / len(rows))
    return max(shares)


def is_a_load(tag: np.ndarray, loop: np.ndarray, follows: np.ndarray) -> bool:
    """Says whether a loop is shown not to move a tag. `loop` is a `past_of` its output, measurement and set point."""
    return foretold_share(tag, loop, follows) < MOVED_SHARE


def has_a_master(series: Series, law: Law) -> bool:
    """Says whether the set point moves at most of some controller's scans, and less smoothly than a programme does."""
    if law.set_point is None:
        return False
    moves = series.changes(series.state[:, law.set_point])
    steps = moves[moves != 0]
    return bool(
        len(steps) * update_period(moves) > len(moves) / 2 and np.diff(steps).var() > SMOOTH * np.mean(steps**2)
    )
