"""How near `wakeline tune` gets to a limit, on plants that earn most there, and how often it passes it.

Each is logged under a cautious PI, whose set point moves a little, well short of the limit. A score is 0 for that, and
100 for the best safe controller: a PID whose set point and settings were searched on the true process, or with --mpc a
predictive controller that is given the true model, if that earns more.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import differential_evolution

from wakeline import Policy, load_job, tune
from wakeline.simulators.processes import LOOPS
from wakeline.simulators.processes.operators import Pid, WithOffset
from wakeline.simulators.processes.process import Operator, Trend

SHARE, MOVE_COST, MAX_CHANGE, STEPS = 0.01, 0.1, 8, 480


class Case(NamedTuple):
    loop: str
    limit: float  # A maximum if it is above 50, and else a minimum.
    valve_price: float  # The measurement earns 1 for each unit towards the limit.
    dither: float = 0.0

    @property
    def side(self) -> int:
        return 1 if self.limit > 50 else -1

    @property
    def process(self):
        return replace(LOOPS[self.loop].process, set_point_reach=2)

    def run(self, second: Operator | None, runs: int = 100, seed: int = 1_000_000, copies: int = 1) -> Trend:
        logged = WithOffset(LOOPS[self.loop].logged(), dither=self.dither)
        return self.process.run(logged, runs, STEPS, seed, second, copies)

    def earned(self, trend: Trend) -> tuple[np.ndarray, np.ndarray]:
        """For each run: the reward of a step, and the share of the steps beyond the limit."""
        level, valve = trend.state[1:, :, 0] - 50, trend.action[:, :, 0] - 50
        reward = self.side * (level - self.valve_price * valve[:-1]) - MOVE_COST * np.abs(np.diff(valve, axis=0))
        return reward.mean(axis=0), np.mean(self.side * (level + 50 - self.limit) > 0, axis=0)


CASES = {
    "hot exchanger": Case("heat-exchanger", 62, 0.3),
    "lean conveyor": Case("conveyor", 42, 0.2),
    "tight exchanger": Case("heat-exchanger", 53, 0.3),
    "curved valve": Case("valve-curve", 60, 0.2, dither=1),
}


def steered(controller: Operator, set_point: np.ndarray | float) -> Operator:
    def operator(state: np.ndarray, last_action: np.ndarray, upset: np.ndarray) -> np.ndarray:
        state = state.copy()
        state[:, 1] = set_point
        return np.clip(controller(state, last_action, upset), last_action - MAX_CHANGE, last_action + MAX_CHANGE)

    return operator


def best_pid(case: Case) -> Operator:
    logged, runs = LOOPS[case.loop].logged(), 30

    def tuned(points: np.ndarray) -> Operator:
        gain, integral, derivative, fed, room = points[..., None]
        pid = Pid(logged.gain * np.exp(gain), logged.integral_time * np.exp(integral), derivative, fed)
        return steered(pid, case.limit - case.side * room[:, 0])

    def costs(points: np.ndarray) -> np.ndarray:
        trend = case.run(tuned(points.repeat(runs, axis=1)), runs, 1, points.shape[1])
        reward, share = (part.reshape(-1, runs).mean(axis=1) for part in case.earned(trend))
        return 300 * np.maximum(share - SHARE, 0) - reward

    bounds = [(-1, 3), (-2, 2), (0, 8), (0, 1), (0, 6)]
    options = {"maxiter": 25, "popsize": 6, "seed": 0, "polish": False, "vectorized": True, "updating": "deferred"}
    return tuned(differential_evolution(costs, bounds, **options).x[:, None])


def tuned_policy(case: Case, folder: Path, options: argparse.Namespace):
    job = case.process.write_job(folder, case.run(None, 40, options.seed))
    settings = [
        f"logs.reward={case.side} * (next(measurement) - 50 - {case.valve_price} * (valve - 50))",
        f"actions.valve={{ min = 0, max = 100, max_change = {MAX_CHANGE}, move_cost = {MOVE_COST} }}",
        f"limits.measurement={{ {'max' if case.side > 0 else 'min'} = {case.limit} }}",
        "tune.minutes=2",
    ]
    result, controller = tune(load_job(job, settings + options.set), folder), Policy(folder).controller()
    return result, lambda state, last_action, _: controller.step(state, last_action)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--seed", type=int, default=200)
    parser.add_argument(
        "--mpc", action="store_true", help="Also run do-mpc on the linear plants. It needs `make peers`."
    )
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE")
    options = parser.parse_args()
    columns = "Case", "Picked", "Verdict", "Seconds", "Score", "Passed", "Its interval", "Largest move", "PID", "do-mpc"
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name in options.cases:
        case, started = CASES[name], time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            result, policy = tuned_policy(case, Path(folder), options)
        seconds, trend = time.monotonic() - started, case.run(policy)
        logged, pid, (earned, share) = (
            np.mean(case.earned(one), axis=1) for one in (case.run(None), case.run(best_pid(case)), trend)
        )
        ceilings = [pid[0], np.nan]
        if options.mpc and not case.dither:
            from limit_mpc import best_mpc

            ceilings[1] = best_mpc(case, SHARE, MAX_CHANGE)
        scores = 100 * (np.array([earned, *ceilings]) - logged[0]) / (np.nanmax(ceilings) - logged[0])
        picked, judged = next(c.algorithm for c in result.candidates if c.picked), result.limits[0].policy
        cells = [name, picked.replace("_", " "), result.cause or result.verdict, f"{seconds:.0f}", f"{scores[0]:.0f}"]
        cells += [f"{share:.2%}", f"{judged.low:.2%} to {judged.high:.2%}" if judged else ""]
        cells += [f"{np.abs(np.diff(trend.action, axis=0)).max():.2f}", *(f"{s:.0f}" for s in scores[1:])]
        print("|", " | ".join(cells).replace("nan", ""), "|", flush=True)


if __name__ == "__main__":
    main()
