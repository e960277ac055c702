"""Works out a loop's stability margins, from the plant's step response; and the PI that keeps a given peak sensitivity.

Times are in steps.
"""

from dataclasses import replace

import numpy as np

from wakeline.control.laws import PidLaw
from wakeline.plant.step_figures import settles
from wakeline_core.result import Margins

FREQUENCIES = np.geomspace(1e-5, np.pi, 1200)  # Radians a step, 1% apart, up to the Nyquist frequency.
_BACK = np.exp(-1j * FREQUENCIES)


def frequency_response(step_response: np.ndarray) -> np.ndarray:
    """One that has not settled goes on at its last slope, as a level does.

    A log says least about the far end, so one that is falling back there is taken to rest at its peak.
    """
    peak = int(np.abs(step_response).argmax())
    if not settles(step_response) and len(step_response) / 4 < peak < len(step_response) * 7 / 8:
        step_response = step_response[np.arange(2 * len(step_response)).clip(max=peak)]
    steps, quarter = len(step_response), max(1, len(step_response) // 4)
    slope = 0 if settles(step_response) else (step_response[-1] - step_response[-1 - quarter]) / quarter
    delays = _BACK[:, None] ** np.arange(1, steps + 1)
    return delays @ np.diff(step_response, prepend=0) + slope * _BACK ** (steps + 1) / (1 - _BACK)


def _controller(law: PidLaw) -> np.ndarray:
    change = 1 - _BACK
    terms = law.proportional + law.integral / change + law.derivative * change / (1 + law.derivative_filter * change)
    # An output that is held for a scan is half a scan late.
    return terms / (1 + law.measurement_filter * change) * np.exp(-0.5j * (law.scan - 1) * FREQUENCIES)


def _is_stable(loop: np.ndarray) -> np.ndarray:
    """Applies Nyquist's test. Each of the two integrators that there may be starts the curve a quarter turn behind."""
    start = np.angle((1 + loop[..., 0]) * np.exp(0.75j * np.pi)) - 0.75 * np.pi
    turned = np.angle((1 + loop[..., 1:]) / (1 + loop[..., :-1])).sum(axis=-1)
    return np.abs(start + turned) < np.pi / 2


def margins_of(law: PidLaw, plant: np.ndarray, period: float) -> Margins:
    """`plant` is a `frequency_response`, and `period` is one step in the unit of the log's time."""
    import control  # It takes most of a second, and only a loop's tunings need it.

    loop = plant * _controller(law)
    factors, phases, _, _, crossovers, _ = control.stability_margins(control.frd(loop, FREQUENCIES), returnall=True)
    # A sampled loop also crosses the real axis at the Nyquist frequency, where its data end.
    factors, stable = np.append(factors, -1 / loop[-1].real), bool(_is_stable(loop))
    # With two integrators, the wrong sign starts the curve half a turn from the right one, which the test cannot see.
    at_rest = plant[0].real - plant[0].imag
    stable &= bool(abs(loop[0]) < 1 or at_rest * (law.integral or law.proportional) > 0)
    return Margins(
        stable=stable,
        gain=factors[factors > 1].min() if stable and (factors > 1).any() else None,
        phase=np.abs(phases).min() if stable and len(phases) else None,
        delay=(np.radians(phases % 360) / crossovers).min() * period if stable and len(phases) else None,
        peak_sensitivity=1 / np.abs(1 + loop).min(),
    )


def robust_pi(law: PidLaw, plants: np.ndarray, peak: float, most_gain: float) -> PidLaw | None:
    """Returns the PI with the most integral action that keeps both sensitivities to `peak` in each of the `plants`."""
    sign, best = np.sign(law.integral or law.proportional), None
    bare = replace(law, derivative=0.0, derivative_filter=0.0, proportional=1.0, integral=0.0)
    seen, rates = (sign * plants * _controller(bare))[:, None, ::3], np.geomspace(2e-4, 2, 60)
    for gain in most_gain * np.geomspace(0.005, 1, 48):
        loops = gain * seen * (1 + rates[:, None] / (1 - _BACK[::3]))
        fits = np.flatnonzero((np.maximum(1, np.abs(loops)) / np.abs(1 + loops)).max(axis=(0, 2)) <= peak)
        fits = fits[_is_stable(loops[:, fits]).all(axis=0)]
        if len(fits) and (not best or gain * rates[fits[-1]] > abs(best.integral)):
            best = replace(bare, proportional=float(sign * gain), integral=float(sign * gain * rates[fits[-1]]))
    return best
