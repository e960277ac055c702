"""How often the verdict and its interval are right, over pairs of a log and a policy with known true returns.

Each log is paired with eight controllers (good, bad, biased and nearly tied) and with three policies that
were learned from it. The true returns come from the simulators, which the judge never sees.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ground_truth import HARD_PLANTS, UNSEEN_PLANTS, Log
from wakeline import Policy, load_job, read_logs
from wakeline.judge.evidence import gather_evidence
from wakeline.judge.verdict import judge
from wakeline.plant.scaled_log import ScaledLog
from wakeline.simulators import PLANTS
from wakeline.training.problem import Problem, prepare
from wakeline.training.results import exported
from wakeline.training.run import CandidateState, Run
from wakeline_core.job import Job

# Skill, share of random actions, and episodes.
LOGGERS = [(0, 0.4, 150), (0.3, 0.25, 100), (0.65, 0.3, 60)]
DETERMINISTIC_LOGGER = (0.3, 0, 100)
LEARNED = [("bc", 1.0), ("cql", 0.3), ("td3bc", 0.3)]
LEARNED_ITERATIONS = 5


@dataclass(frozen=True)
class Pair:
    log: Log
    true: float  # Scores, as are the interval's ends.
    verdict: str
    interval: tuple[float, float] | None


def controllers(log: Log) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    plant = log.plant
    reach = np.array([(max(limit) - min(limit)) / 2 for limit in plant.limits.values()])
    # A policy cannot see what is hidden, so it takes that to be as it usually is.
    hidden = plant.start(1000, np.random.default_rng(0)).mean(axis=0)[len(plant.states) :]
    near = log.skill
    for skill, bias in [
        (1, 0),
        (0.6, 0),
        (near, 0),
        (near - 0.12, 0),
        (near, 0.3),
        (near, -0.15),
        (0.6, -0.4),
        (1, 0.5),
    ]:

        def act(states: np.ndarray, skill: float = skill, bias: float = bias) -> np.ndarray:
            seen = np.column_stack([states, np.tile(hidden, (len(states), 1))])
            return plant.within_limits(plant.controller(skill)(seen) + bias * reach)

        yield act


def learned(job: Job, log: ScaledLog, problem: Problem) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    for algorithm, weight in LEARNED:
        algorithm, weight = (algorithm, weight) if algorithm in job.algorithms else ("cql", 3.0)
        run = Run(job, problem, [CandidateState.untrained(job, 0, algorithm, {"conservative_weight": weight})])
        for _ in range(LEARNED_ITERATIONS):
            run.train_iteration()
        run.assess()
        if run.outcomes[0].weights:
            yield Policy(exported(run.outcomes[0], log)).act


def pairs_of(log: Log, settings: list[str]) -> list[Pair]:
    with tempfile.TemporaryDirectory() as folder:
        job = load_job(log.write(Path(folder)), settings)
        scaled = ScaledLog.of(read_logs(job), job.train.discount)
    problem = prepare(job, scaled, None)
    evidence = gather_evidence(scaled, problem.simulation, job.judge.model_updates)
    pairs = []
    for actor in [*controllers(log), *learned(job, scaled, problem)]:
        judgement, _ = judge(evidence, actor)
        interval = (judgement.gain.low / log.point, judgement.gain.high / log.point) if judgement.gain else None
        pairs.append(Pair(log, log.score(log.plant.policy_return(actor)), judgement.verdict, interval))
    return pairs


def share(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({np.mean(flags):.0%})" if flags else "none"


def row(name: str, pairs: list[Pair]) -> str:
    wrongly = share([pair.verdict == "better" for pair in pairs if pair.true <= 0])
    found = share([pair.verdict == "better" for pair in pairs if pair.true > 30])
    held = share([pair.interval[0] <= pair.true <= pair.interval[1] for pair in pairs if pair.interval])
    return f"| {name} | {len(pairs)} | {wrongly} | {found} | {held} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--plants", nargs="+", default=list(PLANTS), choices=list(PLANTS))
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE", help="for every job")
    options = parser.parse_args()
    logs = [
        Log(plant, *logger, seed=options.seed + number)
        for plant in options.plants
        for number, logger in enumerate(LOGGERS[:2] if plant in HARD_PLANTS else [*LOGGERS, DETERMINISTIC_LOGGER])
    ]
    with ProcessPoolExecutor() as pool:
        pairs = [pair for part in pool.map(pairs_of, logs, itertools.repeat(options.set)) for pair in part]
    ordinary = [pair for pair in pairs if not pair.log.hard]
    groups = {
        "All ordinary logs": ordinary,
        "Of those, the unseen plants": [pair for pair in ordinary if pair.log.plant_name in UNSEEN_PLANTS],
        "Hard: a deterministic controller": [pair for pair in pairs if pair.log.noise == 0],
        "Hard: dead time": [pair for pair in pairs if pair.log.plant_name == "shower"],
        "Hard: an unlogged disturbance": [pair for pair in pairs if pair.log.plant_name == "boiler"],
        **{plant: [pair for pair in ordinary if pair.log.plant_name == plant] for plant in options.plants},
    }
    print("| Logs | Pairs | No better, called better | Over 30 points, called better | Interval holds the truth |")
    print("|---" * 5 + "|", *(row(name, group) for name, group in groups.items() if group), sep="\n")


if __name__ == "__main__":
    main()
