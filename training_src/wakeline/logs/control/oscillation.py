"""Whether an error swings regularly. Hunting comes and goes, so it is looked for in windows of every size."""

import numpy as np

from wakeline_core.result import Oscillation

CYCLES, SHORTEST_WINDOW = 5, 40  # In a window; and in rows.
LIKENESS = 0.4  # Of a cycle to the next, and of its halves upside down.
LEAST_SHARE = 0.1


def oscillation_in(error: np.ndarray, set_point: np.ndarray, follows: np.ndarray) -> Oscillation | None:
    """Its period is in rows. One that the set point shares is not the loop's own."""
    starts, found = np.flatnonzero(~follows), []
    lengths = np.diff(starts, append=len(error))
    size = SHORTEST_WINDOW
    while size <= lengths.max():
        firsts = [np.arange(at, at + n - size + 1, size) for at, n in zip(starts, lengths, strict=True) if n >= size]
        rows, size = np.concatenate(firsts)[:, None] + np.arange(size), int(size * 1.6)
        alike, driven = _autocorrelation(error[rows]), _autocorrelation(set_point[rows])
        dipped = np.minimum.accumulate(alike, axis=1) < -LIKENESS
        period, every = np.where(dipped, alike, -1).argmax(axis=1), np.arange(len(rows))
        swings = dipped[:, -1] & (alike[every, period] > LIKENESS) & (period < alike.shape[1] - 1)
        swings &= (driven[every, period] < LIKENESS) | (driven[every, period // 2] > 0)
        if swings.mean() >= LEAST_SHARE and swings.sum() >= min(3, len(rows)):
            spread = error[rows].std(axis=1)
            main = np.flatnonzero(swings)[np.argsort(spread[swings])[swings.sum() * 3 // 4 :]]
            found.append(
                Oscillation(
                    period=np.median(period[main]),
                    amplitude=2**0.5 * np.median(spread[main]),
                    share=swings.mean(),
                    error_share=min(1, 0.9 * (spread * swings).mean() / np.abs(error).mean()),
                )
            )
    best = max(found, key=lambda swing: swing.error_share, default=None)
    return best if best and best.error_share >= LEAST_SHARE else None


def _autocorrelation(windows: np.ndarray) -> np.ndarray:
    size = windows.shape[1]
    power = np.abs(np.fft.rfft(windows - windows.mean(axis=1, keepdims=True), 2 * size)) ** 2
    sums = np.fft.irfft(power)[:, : size // CYCLES + 2]
    return sums / (sums[:, :1] + 1e-18)
