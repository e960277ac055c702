"""Works out a loop's error, overshoot, settling time and travel: in the log, and under a policy in the same
stretches.
"""

import numpy as np

from wakeline.control.health import loops_in
from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import Assessment
from wakeline_core.result import Figures, LoopFigures

SETTLED, MOST_DOUBT = 0.1, 0.06  # Of a step. Where loads leave more doubt, there is no figure.
FEWEST_STEPS, SHORTEST_HOLD = 3, 10  # Of the set point, and the rows after one, for a mean answer.


def loop_figures(evidence: Evidence, assessment: Assessment | None) -> list[LoopFigures]:
    log, scenarios, found = evidence.log_sample, evidence.simulation.scenarios, []
    rows, own, dataset = scenarios.rows.numpy(), scenarios.own.numpy() > 0, log.dataset
    for loop in loops_in(dataset) if len(rows) > 1 else ():
        if loop.set_point is None and loop not in dataset.control.laws:
            continue
        y, wanted = loop.measurement, (loop.error(log.state) + log.state[:, loop.measurement])[rows].round(9)
        runs = [(log.next_state[rows, y], log.data.action[rows, loop.action])]
        if assessment:
            trace = assessment.trace
            typical = trace.reward.sum((0, 2)).argsort()[trace.reward.shape[1] // 2]
            measured = trace.state[:, typical, :, y].numpy() * log.units[1][y] + log.units[0][y]
            runs.append((measured, trace.action[:, typical, :, loop.action].numpy()))
        figures = []
        for measured, output in runs:
            overshoot, settling = _after_a_step(measured, wanted, own)
            figures.append(
                Figures(
                    mean_error=np.abs(measured - wanted)[own].mean(),
                    overshoot=overshoot,
                    settling_time=settling and settling * (dataset.control_period or 1),
                    travel=np.abs(np.diff(output, axis=0))[own[1:]].mean() * (dataset.steps_per_hour or 1),
                    output_deviation=output[own].std(),
                )
            )
        found.append(
            LoopFigures(
                action=dataset.action_names[loop.action],
                measurement=dataset.state_names[y],
                before=figures[0],
                after=figures[1] if assessment else None,
                travel_in="an hour" if dataset.steps_per_hour else "a row",
            )
        )
    return found


def _after_a_step(measured: np.ndarray, wanted: np.ndarray, own: np.ndarray) -> tuple[float | None, float | None]:
    """Returns the overshoot and the settling time of the mean answer to the set point's steps, in which loads and noise
    cancel. Large steps count for more.
    """
    steps = np.diff(wanted, axis=0, prepend=wanted[:1]).T.ravel()
    error, counts = (measured - wanted).T.ravel(), own.T.ravel()
    breaks = np.append(np.flatnonzero((steps != 0) | ~counts | (np.arange(len(steps)) % len(wanted) == 0)), len(steps))
    starts, holds = breaks[:-1], np.diff(breaks)
    real = (steps[starts] != 0) & counts[starts] & (holds >= SHORTEST_HOLD)
    if real.sum() < FEWEST_STEPS:
        return None, None
    length = int(np.median(holds[real]))
    starts = starts[real & (holds >= length)]
    sizes, errors = steps[starts], error[starts[:, None] + np.arange(length)]
    curve = sizes @ errors / (sizes @ sizes)
    if len(sizes) < 2 or np.square(errors - np.outer(sizes, curve)).mean() / (sizes @ sizes) > MOST_DOUBT**2:
        return None, None
    outside = np.flatnonzero(np.abs(curve) > SETTLED).max(initial=-1) + 1
    return max(0.0, float(curve.max())), float(outside + 1) if outside < length else None
