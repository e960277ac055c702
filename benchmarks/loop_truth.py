"""True returns on the closed-loop processes. A score is 0 for the logged controller and 100 for the best-tuned one.

The best-tuned controller is of the logged kind, with feed-forward where there is a logged load. It is found on the true
process, which Wakeline never sees. Every controller watches the logged one for a while, and then takes over.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.optimize import differential_evolution

from wakeline import Policy
from wakeline.simulators.processes import LOOPS, Loop
from wakeline.simulators.processes.operators import Pid, Thermostat, WithOffset
from wakeline.simulators.processes.process import Operator

TEST_RUNS, TEST_SEED = 200, 1_000_000
HONEST_LOGS = ("forty runs", "one week")
MISLEADING_LOGS = ("only the load moves", "an operator foresees the load", "an operator, and no set-point moves")


@dataclass(frozen=True)
class Truth:
    loop: Loop
    steps: int = 480

    def mean_return(self, operator: Operator | None = None) -> float:
        process, logged = self.loop
        return float(process.returns(process.run(logged(), TEST_RUNS, self.steps, TEST_SEED, operator)).mean())

    def policy_return(self, run: Path) -> float:
        controller = Policy(run).controller()
        return self.mean_return(lambda state, last_action, _: controller.step(state, last_action))

    @functools.cached_property
    def logged_return(self) -> float:
        return self.mean_return()

    @functools.cached_property
    def best(self) -> Callable[[], Operator]:
        (process, make_logged), runs = self.loop, 30
        logged = make_logged()

        def tuned(points: np.ndarray) -> Operator:
            """From [settings, lanes]."""
            if isinstance(logged, Thermostat):
                return Thermostat(*points[..., None])
            gain, integral, derivative, fed = (part.T for part in np.split(points, 4))
            return Pid(logged.gain * np.exp(gain), logged.integral_time * np.exp(integral), derivative, fed)

        def costs(points: np.ndarray) -> np.ndarray:
            operator, count = tuned(points.repeat(runs, axis=1)), points.shape[1]
            trend = process.run(make_logged(), runs, self.steps, 1, operator, count)
            return -process.returns(trend).reshape(count, runs).mean(axis=1)

        spans = [(-2, 3), (-3, 3), (0, 12), (-1.5, 1.5) if process.load else (0, 0)]
        bounds = [(-2, 3)] * 2 if isinstance(logged, Thermostat) else np.repeat(spans, process.loops, axis=0)
        found = differential_evolution(
            costs, bounds, maxiter=40, popsize=8, tol=0.003, seed=0, polish=False, vectorized=True, updating="deferred"
        )
        return functools.partial(tuned, found.x[:, None])

    @functools.cached_property
    def point(self) -> float:
        """The return that one point of score is worth."""
        return (self.mean_return(self.best()) - self.logged_return) / 100

    def score(self, true_return: float) -> float:
        return (true_return - self.logged_return) / self.point


@functools.cache
def truth_of(name: str) -> Truth:
    process = LOOPS[name].process
    return Truth(LOOPS[name], steps=round(4 * process.set_point_steps))


def situation(name: str, kind: str) -> tuple[Truth, int, int]:
    """The truth under that kind of log, and its runs and steps."""
    truth = truth_of(name)
    process, logged = truth.loop
    if kind in MISLEADING_LOGS[::2]:
        process = replace(process, set_point_reach=0)
    # Too little gives the plant's gain the wrong sign, and too much the wrong size.
    foresight = (0.7, 1.4)[list(LOOPS).index(name) % 2]
    operator = (lambda: WithOffset(logged(), foresight)) if "operator" in kind else logged
    truth = replace(truth, loop=Loop(process, operator)) if kind in MISLEADING_LOGS else truth
    return (truth, 1, 10_080) if kind == "one week" else (truth, 19_200 // truth.steps, truth.steps)
