"""Finds whether an error swings regularly. Hunting comes and goes, so it is looked for in windows of every size."""

import numpy as np
from scipy import fft

from wakeline_core.result import Oscillation

CYCLES, SHORTEST_WINDOW = 5, 40  # In a window; and in rows.
CYCLE_CORRELATION = 0.4  # Of a cycle to the next, and of its halves upside down.
LEAST_SHARE = 0.1  # Of the rows and of the error. A smaller swing is not worth a finding.
DAMPED_CORRELATION = 0.3  # Of the halves, where each cycle is about a quarter of the last.
# A ringing loop amplifies what its set point has at that period. An error that is no larger is the set point's own.
AMPLIFIED = 1.4
STEADY = 0.25  # The scatter of the cycles' sizes. Noise that rings a loop gives 0.5.


def oscillation_in(error: np.ndarray, set_point: np.ndarray, follows: np.ndarray) -> Oscillation | None:
    """Its period is in rows. One that the set point shares is not the loop's own."""
    starts, found = np.flatnonzero(~follows), []
    lengths = np.diff(starts, append=len(error))
    size = SHORTEST_WINDOW
    while size <= lengths.max():
        firsts = [np.arange(at, at + n - size + 1, size) for at, n in zip(starts, lengths, strict=True) if n >= size]
        rows, size = np.concatenate(firsts)[:, None] + np.arange(size), int(size * 1.6)
        correlation = _by_spectrum(error[rows] - error[rows].mean(axis=1, keepdims=True), rows.shape[1] // CYCLES + 2)
        dipped = np.minimum.accumulate(correlation, axis=1) < -CYCLE_CORRELATION
        period, every = np.where(dipped, correlation, -1).argmax(axis=1), np.arange(len(rows))
        swings = dipped[:, -1] & (correlation[every, period] > CYCLE_CORRELATION) & (period < correlation.shape[1] - 1)
        swings[swings] = _is_amplified(error[rows[swings]], set_point[rows[swings]], period[swings])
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
    found = found or _damped(error, set_point, follows)
    best = max(found, key=lambda swing: swing.error_share, default=None)
    return best if best and best.error_share >= LEAST_SHARE else None


def autocorrelation(values: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Returns the autocorrelation about zero in the longer runs, as it would be without the sensor's noise."""
    runs = np.split(values, np.flatnonzero(~follows)[1:])
    lags = max(map(len, runs)) // 3 + 3
    padded = np.concatenate([np.pad(run, (0, lags)) for run in runs if len(run) >= lags - 3])
    sums = _by_spectrum(padded, lags)
    own = 2 * sums[1] - sums[2]
    return np.append(1, sums[1:] / (own if 0.2 < own < 1 else 1))


def _damped(error: np.ndarray, set_point: np.ndarray, follows: np.ndarray) -> list[Oscillation]:
    """A swing that dies away in two or three cycles fills no window, but shows when all upsets are taken together."""
    correlation = autocorrelation(error - error.mean(), follows)
    if not (dip := int(np.argmax(correlation < -DAMPED_CORRELATION))):
        return []
    half = int(correlation[: 2 * dip].argmin())
    if half < 2 or 3 * half > len(correlation) or len(error) < 6 * CYCLES * half:
        return []
    period = 3 * half // 2 + int(correlation[3 * half // 2 : 3 * half].argmax())
    chance = np.sqrt(2 * np.square(correlation[:half]).sum() / len(error))  # Bartlett's.
    if (
        correlation[period] < max(DAMPED_CORRELATION / 2, 2 * chance)
        or correlation[half] > -4 * chance
        or period >= 3 * half - 1
    ):
        return []
    if not _is_amplified(error[None], set_point[None], np.array([period]))[0]:
        return []
    cycles = _in_cycles(error - error.mean(), 2 * period)
    spread, swings = cycles.std(axis=1), (cycles[:, half:] * cycles[:, :-half]).sum(axis=1) < 0
    amplitude = 2**0.5 * np.quantile(spread, 0.875)
    # Not all of such an error is the swing's: the upset that starts it would be there under any tuning.
    share = -correlation[half] * (spread * swings).mean() / error.std()
    return [Oscillation(period=period, amplitude=amplitude, share=swings.mean(), error_share=min(1, share))]


def _is_amplified(error: np.ndarray, set_point: np.ndarray, period: np.ndarray) -> np.ndarray:
    """Compares the power of the two near each period, in windows [windows, rows]."""
    near = np.abs(fft.rfftfreq(rows := error.shape[1]) * period[:, None] - 1) < 0.2
    spectra = (fft.rfft((own - own.mean(axis=1, keepdims=True)) * np.hanning(rows)) for own in (error, set_point))
    swing, asked = ((np.abs(spectrum) ** 2 * near).sum(axis=1) for spectrum in spectra)
    return swing > AMPLIFIED**2 * asked


def is_steady(error: np.ndarray, period: float) -> bool:
    """Says whether every cycle is about as large as the others."""
    cycles = _in_cycles(error, round(2 * period))
    sizes = np.abs(cycles @ np.exp(4j * np.pi * np.arange(cycles.shape[1]) / cycles.shape[1]))
    low, middle, high = np.quantile(sizes, [0.16, 0.5, 0.84])
    return bool((high - low) / 2 < STEADY * middle)


def _in_cycles(values: np.ndarray, rows: int) -> np.ndarray:
    return values[: len(values) // rows * rows].reshape(-1, rows)


def _by_spectrum(values: np.ndarray, lags: int) -> np.ndarray:
    """Gives it about zero, along the last axis, as the inverse transform of the power spectrum."""
    size = fft.next_fast_len(values.shape[-1] + lags, real=True)
    sums = fft.irfft(np.abs(fft.rfft(values, size)) ** 2, size)[..., :lags]
    return sums / (sums[..., :1] + 1e-18)
