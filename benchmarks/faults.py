"""Both kinds of error of a policy's own checks: failed sensors that it believes, and real upsets that drop it.

python benchmarks/faults.py [--random 8] [loop ...]
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from wakeline import Policy, load_job, tune
from wakeline.simulators.processes import LOOPS, Loop
from wakeline.simulators.processes.operators import Pid
from wakeline.simulators.processes.process import SETTLING_STEPS, Process, Response

RUNS, STEPS, ONSET = 40, 900, 100
NOISE = np.random.default_rng(0)

# From the true reading, the reading at the onset, the steps since then and the sensor's noise, to what is read.
FAULTS: dict[str, Callable] = {
    "drops to 0": lambda true, last, age, noise: 0 * true,
    "fades to 0": lambda true, last, age, noise: true * np.exp(-age / 3),
    "freezes": lambda true, last, age, noise: last,
    "freezes, with noise": lambda true, last, age, noise: last + noise * NOISE.normal(size=true.shape),
}
# From the steps since the onset, to what is added to the first valve's delivery, in percent.
UPSETS: dict[str, Callable] = {
    "none": lambda age: 0,
    "step of 15": lambda age: 15,
    "step of -35": lambda age: -35,
    "ramp to 30": lambda age: min(30, age / 10),
    "slow ramp": lambda age: age / 40,
}


def random_loop(seed: int) -> Loop:
    random = np.random.default_rng(seed)
    gain, lag = random.choice([-1, 1]) * random.uniform(0.4, 2.5), np.exp(random.uniform(1, 4))
    delay, noise = int(random.integers(0, 12)), float(random.choice([0.01, 0.1, 0.4]))
    responses = (Response(gain, (lag, lag * random.uniform(0.05, 0.6)), delay),)
    if seed % 4 == 3:
        responses = (Response(gain / lag / 4, (3,), delay, integrates=True),)
        logged = partial(Pid, 0.6 * lag / (gain * (delay + 4)), 25 * (delay + 4))
    else:
        logged = partial(Pid, 0.12 * lag / (gain * (delay + lag / 3)), lag)
    process = Process(responses, noise, float(random.choice([0.01, 0.1, 0.5])), set_point_reach=random.uniform(2, 9))
    return Loop(process, logged)


def tried(loop: Loop, policy: Policy, fault: Callable | None, upset: Callable) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each run the steps from the onset to the first alarm, and the largest true error until then."""
    controller, start = policy.controller(), SETTLING_STEPS + ONSET
    ages, delivered, alarms, last = itertools.count(-start), itertools.count(-start), [], np.zeros(())

    def delivery(valve: np.ndarray, level: np.ndarray, load: np.ndarray) -> np.ndarray:
        added = upset(age) if (age := next(delivered)) >= 0 else 0
        return loop.process.delivery(valve, level, load) + added * np.eye(valve.shape[1])[0]

    def operator(state: np.ndarray, last_action: np.ndarray, _: np.ndarray) -> np.ndarray:
        nonlocal last
        state, age = state.copy(), next(ages)
        last = state[:, 0].copy() if age <= 0 else last
        if fault and age >= 0:
            state[:, 0] = fault(state[:, 0], last, age + 1, loop.process.noise)
        action = controller.step(state, last_action)
        alarms.append(~np.asarray(controller.in_range))
        return action

    trend = replace(loop.process, delivery=delivery).run(loop.logged(), RUNS, STEPS, 1, operator)
    raised = np.array(alarms[start:])
    first = np.where(raised.any(axis=0), raised.argmax(axis=0), np.inf)
    error = np.abs(trend.state[ONSET:, :, 0] - trend.state[ONSET:, :, loop.process.loops])
    return first, (error * (np.arange(len(error))[:, None] <= first)).max(axis=0)


def row(name: str, loop: Loop, policy: Policy) -> str:
    cells = [name, f"{policy.info.state_max[0] - policy.info.state_min[0]:.0f}"]
    for fault in FAULTS.values():
        first, error = tried(loop, policy, fault, UPSETS["none"])
        cells.append(f"{np.isfinite(first).sum()} in {np.median(first):.0f}, {error.max():.0f}")
    cells += [str(np.isfinite(tried(loop, policy, None, upset)[0]).sum()) for upset in UPSETS.values()]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("loops", nargs="*", default=list(LOOPS))
    parser.add_argument("--random", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    loops = {name: LOOPS[name] for name in options.loops if name in LOOPS}
    loops |= {f"random {seed}": random_loop(seed) for seed in range(options.seed, options.seed + options.random)}
    print(f"Of {RUNS} runs. A fault: found, in the median steps, the largest true error by then. An upset: alarms.")
    print(f"| Loop | Logged span | {' | '.join([*FAULTS, *UPSETS])} |")
    for name, loop in loops.items():
        with tempfile.TemporaryDirectory() as folder:
            job = loop.process.write_job(Path(folder), loop.process.run(loop.logged(), 20, 480, 0))
            tune(load_job(job, ["tune.minutes=0.3"]), Path(folder) / "run")
            print(row(name, loop, Policy(Path(folder) / "run")), flush=True)


if __name__ == "__main__":
    main()
