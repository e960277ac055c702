"""Works out a loop's stability margins, from the plant's step response; and the PI that keeps a given peak sensitivity.

Times are in steps.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wakeline.control.laws import Law, PidLaw
from wakeline.plant.log_sample import LogSample
from wakeline.plant.replay import Replay
from wakeline.plant.responses import closed_loop_pulses
from wakeline.plant.step_figures import settles
from wakeline.policies.law_driver import LawDriver
from wakeline.policies.laws.logged import copied_laws
from wakeline_core.result import Margins

FREQUENCIES = np.geomspace(1e-5, np.pi, 1200)  # Radians a step, 1% apart, up to the Nyquist frequency.
IMPLAUSIBLE_PEAK = 4  # Of the sensitivity, for a loop that has run for the whole log.
DIED_AWAY = 0.05  # Of a pulse's largest effect.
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
    delays = np.cumprod(np.broadcast_to(_BACK[:, None], (len(_BACK), steps)), axis=1)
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


def plants_of(log: LogSample, replay: Replay, responses: np.ndarray) -> dict[int, np.ndarray]:
    """Returns for each loop's action the frequency response to its measurement, in the median of a model's members.

    The step response of a plant that runs away, as a reactor does, says nothing of it. The logged law then seems
    unstable, and the plant is measured as an engineer would: under that law, as the answer over the action.
    """
    plants = {}
    for law in log.dataset.control.laws:
        plant = plants[law.action] = frequency_response(np.median(responses[:, :, law.action, law.measurement], axis=1))
        if isinstance(law, PidLaw) and worst_peak(replace(law, timing_doubt=0), plant) > IMPLAUSIBLE_PEAK:
            laws = copied_laws(replace(log, dataset=replace(log.dataset, memory="auto")))
            pulses = closed_loop_pulses(log, replay, LawDriver.of(log.dataset, laws), law.action)[
                ..., [law.measurement, -1]
            ]
            middle = pulses[:, np.square(pulses - np.median(pulses, axis=1, keepdims=True)).sum(axis=(0, 2)).argmin()]
            if np.abs(middle[-len(middle) // 4 :, 0]).max() < DIED_AWAY * np.abs(middle[:, 0]).max():
                shown = FREQUENCIES.clip(min=4 * np.pi / len(middle))  # It takes two cycles to show a frequency.
                plants[law.action] = np.divide(*(np.exp(-1j * np.outer(shown, np.arange(len(middle)))) @ middle).T)
    return plants


def open_loop(law: PidLaw, plant: np.ndarray) -> np.ndarray:
    return plant * _controller(law)


def set_point_response(law: PidLaw, plant: np.ndarray) -> np.ndarray:
    """Returns the closed loop's response to its set point, which is what a master has in its own loop."""
    weighted = replace(law, proportional=law.proportional * law.set_point_weight, measurement_filter=0.0)
    return open_loop(replace(weighted, derivative=law.derivative * law.derivative_weight), plant) / (
        1 + open_loop(law, plant)
    )


class LoopResponses(NamedTuple):
    """Holds what a cascade needs to know of one of its loops, at each of its `frequencies`."""

    frequencies: np.ndarray  # In radians for each unit of the log's time.
    open_loop: np.ndarray  # Under today's settings.
    change: np.ndarray  # The factor by which the new settings change its response to its set point.

    def peaks_over(self, slave: "LoopResponses") -> tuple[float, float]:
        """Returns a master's peak sensitivity today, and with its slave's new settings."""
        return peak_sensitivity(self.open_loop), peak_sensitivity(
            self.open_loop * np.interp(self.frequencies, slave.frequencies, slave.change)
        )


def loop_responses(plant: np.ndarray, logged: Law, new: Law, period: float) -> LoopResponses | None:
    if not (isinstance(logged, PidLaw) and isinstance(new, PidLaw)):
        return None
    before, after = (set_point_response(law, plant) for law in (logged, new))
    return LoopResponses(FREQUENCIES / period, open_loop(logged, plant), after / (before + 1e-30))


def peak_sensitivity(loop: np.ndarray) -> float:
    """Returns the most that this open loop amplifies an upset once it is closed, and infinity if it is unstable."""
    return float(1 / np.abs(1 + loop).min()) if _is_stable(loop) else np.inf


def worst_peak(law: PidLaw, plant: np.ndarray) -> float:
    """Returns the peak sensitivity, also with the dead time that the log may hide. The wrong sign gives infinity."""
    loop, integrates = open_loop(law, plant), abs(plant[0].imag) > abs(plant[0].real)
    # With two integrators, the wrong sign starts the curve half a turn from the right one, which Nyquist's test misses.
    if integrates and plant[0].imag * (law.integral or law.proportional) >= 0:
        return np.inf
    return max(peak_sensitivity(loop * np.exp(-1j * delay * FREQUENCIES)) for delay in {0, law.timing_doubt})


def _where_it_passes(side: np.ndarray, distance: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the values at which a curve changes its `side`. Its `distance` from there passes through zero."""
    before = np.flatnonzero(side[1:] != side[:-1])
    share = distance[before] / (distance[before] - distance[before + 1])
    return values[before] + share * (values[before + 1] - values[before])


def margins_of(law: PidLaw, plant: np.ndarray, period: float) -> Margins:
    """`plant` is a `frequency_response`, and `period` is one step in the unit of the log's time."""
    loop = open_loop(law, plant)
    size, turn = np.log(np.abs(loop).clip(min=1e-300)), np.unwrap(np.angle(loop))
    factors = np.exp(-_where_it_passes(np.floor((turn + np.pi) / (2 * np.pi)), turn % (2 * np.pi) - np.pi, size))
    crossovers = np.exp(_where_it_passes(size > 0, size, np.log(FREQUENCIES)))
    phases = np.degrees(_where_it_passes(size > 0, size, turn)) % 360 - 180
    # A sampled loop also crosses the real axis at the Nyquist frequency, where its data end.
    factors, stable = np.append(factors, -1 / loop[-1].real), worst_peak(replace(law, timing_doubt=0), plant) < np.inf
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
    seen, every = (sign * plants * _controller(bare))[:, None, ::3], np.geomspace(2e-4, 2, 60)
    for gain in most_gain * np.geomspace(0.005, 1, 48):
        rates = every[gain * every > abs(best.integral)] if best else every
        loops = gain * seen * (1 + rates[:, None] / (1 - _BACK[::3]))
        fits = np.flatnonzero((np.maximum(1, np.abs(loops)) / np.abs(1 + loops)).max(axis=(0, 2)) <= peak)
        if len(fits := fits[_is_stable(loops[:, fits]).all(axis=0)]):
            best = replace(bare, proportional=float(sign * gain), integral=float(sign * gain * rates[fits[-1]]))
    return best
