"""How often the verdict and its interval are right on closed-loop logs, for controllers from sluggish to unstable.

Each log is judged twice: on all of it, as for someone else's policy, and on its held-out part, as for Wakeline's own.
Each controller is also held against the next one. The true returns come from the processes, which the judge never sees.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from loop_truth import HONEST_LOGS, MISLEADING_LOGS, Truth, situation, truth_of
from pairs import Pair, table
from wakeline import load_job
from wakeline.compute.device import prepare_cpu
from wakeline.control.laws import Law, OnOffLaw, PidLaw
from wakeline.judge.evidence import gather_evidence, modeller_for
from wakeline.judge.verdict import compare_policies, judge
from wakeline.policies.controller import Controller
from wakeline.policies.interface import PolicyInterface
from wakeline.policies.laws.logged import law_of
from wakeline.simulators.processes import LOOPS
from wakeline.simulators.processes.operators import Pid, Thermostat
from wakeline.training.inputs import read_inputs

# How far from the logged settings towards the best ones, and a further factor on the gain.
TUNINGS = [(-0.6, 1), (0, 0.6), (0, 1.03), (0.25, 1), (0.6, 1), (1, 1), (1, 1.5), (1, 2.5), (1, 4)]


def controllers(truth: Truth) -> Iterator[Pid | Thermostat]:
    logged, best = truth.loop.logged(), truth.best()
    for way, factor in TUNINGS:
        if isinstance(logged, Thermostat):
            below, above = (
                (1 - way) * getattr(logged, side) + way * getattr(best, side) for side in ("below", "above")
            )
            yield Thermostat(below + 2 * (factor - 1), above - (factor - 1))
        else:
            gain, time = (
                np.asarray(getattr(logged, name)) * (getattr(best, name) / getattr(logged, name)) ** way
                for name in ("gain", "integral_time")
            )
            yield Pid(gain * factor, time, max(way, 0) * best.derivative_time, max(way, 0) * best.feed_forward)


def laws_of(controller: Pid | Thermostat, truth: Truth) -> Iterator[Law]:
    process = truth.loop.process
    for loop in range(process.loops):
        wiring = {"action": loop, "measurement": loop, "set_point": process.loops + loop}
        if isinstance(controller, Thermostat):
            yield OnOffLaw(
                **wiring, raising=100, lowering=0, upper=controller.below.item(), lower=-controller.above.item()
            )
        else:
            settings = controller.gain, controller.integral_time, controller.derivative_time, controller.feed_forward
            gain, integral, derivative, fed = (np.ravel(setting)[loop] for setting in settings)
            terms = {"proportional": gain, "integral": gain / integral, "derivative": gain * derivative}
            yield PidLaw(**wiring, **terms, feed_forward={2 * process.loops: fed} if process.load else {})


def pairs_of(name: str, kind: str, seed: int) -> list[Pair]:
    prepare_cpu(threads=1)
    (truth, runs, steps), usual = situation(name, kind), truth_of(name)
    process, logged = truth.loop
    with tempfile.TemporaryDirectory() as folder:
        job = load_job(process.write_job(Path(folder), process.run(logged(), runs, steps, seed)))
        log = read_inputs(job, Path(folder)).log
    point, pairs = usual.point * (steps - 1) / (truth.steps - 1), []
    drivers = [
        Controller(
            PolicyInterface.of(log.dataset), law_of([list(laws_of(one, usual))], PolicyInterface.of(log.dataset))
        )
        for one in controllers(usual)
    ]
    scores = [(truth.mean_return(one) - truth.logged_return) / usual.point for one in controllers(usual)]
    modeller = modeller_for(log, job.judge.model_updates)
    held_out = [modeller.picking()] if kind in HONEST_LOGS else []
    for picking in (None, *held_out):
        evidence = gather_evidence(modeller, picking)
        for place, (driver, score) in enumerate(zip(drivers, scores, strict=True)):
            judgement, assessment = judge(evidence, driver)
            pairs.append(Pair.of({name, kind, "held out" if picking else "whole"}, score, judgement, point))
            if picking and place:
                versus = compare_policies(evidence, assessment, drivers[place - 1])
                pairs.append(Pair.of({"versus", f"versus, {kind}"}, score - scores[place - 1], versus, point))
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--plants", nargs="+", default=list(LOOPS), choices=list(LOOPS))
    parser.add_argument("--logs", nargs="+", default=(kinds := [*HONEST_LOGS, *MISLEADING_LOGS]), choices=kinds)
    options = parser.parse_args()
    logs = [
        (name, kind)
        for name in options.plants
        for kind in options.logs
        if not (LOOPS[name].process.on_off and "operator" in kind)
    ]
    with ProcessPoolExecutor() as pool:
        pairs = [
            pair
            for part in pool.map(pairs_of, *zip(*logs, strict=True), itertools.repeat(options.seed))
            for pair in part
        ]
    groups = {f"{kind.capitalize()}, {use}": {kind, use} for kind in HONEST_LOGS for use in ("whole", "held out")}
    groups |= {f"{kind.capitalize()}, against another policy": {f"versus, {kind}"} for kind in HONEST_LOGS}
    groups |= {kind.capitalize(): {kind} for kind in MISLEADING_LOGS}
    print(table(pairs, groups | {name: {name, HONEST_LOGS[0]} for name in options.plants}))


if __name__ == "__main__":
    main()
