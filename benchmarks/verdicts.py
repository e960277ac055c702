"""How often the verdict and its interval are right, over pairs of a log and a policy with known true returns.

Each log is paired with eight controllers (good, bad, biased and nearly tied) and with three policies that
were learned from it. The true returns come from the simulators, which the judge never sees.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ground_truth import MISLEADING_PLANT, Log
from pairs import Pair, table
from wakeline import Policy, load_job
from wakeline.judge.evidence import gather_evidence, modeller_for
from wakeline.judge.verdict import judge
from wakeline.plant.scaled_log import ScaledLog
from wakeline.simulators import PLANTS
from wakeline.training.candidates import CandidateState, exported
from wakeline.training.inputs import read_inputs
from wakeline.training.problem import Problem, modelled, training_problem
from wakeline.training.run import Run
from wakeline_core.job import Job
from wakeline_core.policy import Actor

# Skill, share of random actions, and episodes.
LOGGERS = [(0, 0.4, 150), (0.3, 0.25, 100), (0.65, 0.3, 60)]
DETERMINISTIC_LOGGER = (0.3, 0, 100)
LEARNED = [("bc", 1.0), ("cql", 0.3), ("td3bc", 0.3)]
LEARNED_ITERATIONS = 5


@dataclass(frozen=True)
class Fixed:
    """A rule with no memory, as a replay drives it."""

    act: Actor
    memory_width = 0

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        actions = self.act(state.flatten(0, -2).numpy())
        return torch.from_numpy(np.float32(actions)).view(last_action.shape), memory


def controllers(log: Log) -> Iterator[Actor]:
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


def learned(job: Job, log: ScaledLog, problem: Problem) -> Iterator[Actor]:
    for algorithm, weight in LEARNED:
        algorithm, weight = (algorithm, weight) if algorithm in job.algorithms else ("cql", 3.0)
        candidate = CandidateState.untrained(job, 0, algorithm, {"conservative_weight": weight})
        run = Run(job.train, job.objective, problem, [candidate])
        for _ in range(LEARNED_ITERATIONS):
            run.train_iteration()
        run.assess()
        if run.outcomes[0].weights:
            yield Policy(exported(run.outcomes[0], log)).act


def pairs_of(log: Log, settings: list[str]) -> list[Pair]:
    with tempfile.TemporaryDirectory() as folder:
        job = load_job(log.write(Path(folder)), settings)
        inputs = read_inputs(job, Path(folder))
    scaled = inputs.log
    modeller = modeller_for(scaled, job.judge.model_updates)
    problem = modelled(training_problem(inputs), modeller)
    evidence = gather_evidence(modeller, problem.simulation)
    kind = "misleading" if log.plant_name == MISLEADING_PLANT else "explored" if log.noise else "deterministic"
    pairs = []
    for actor in [*controllers(log), *learned(job, scaled, problem)]:
        true, labels = log.score(log.plant.policy_return(actor)), {kind, log.plant_name}
        pairs.append(Pair.of(labels, true, judge(evidence, Fixed(actor))[0], log.point))
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--plants", nargs="+", default=list(PLANTS), choices=list(PLANTS))
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE", help="for every job")
    options = parser.parse_args()
    logs = [
        Log(plant, *logger, seed=options.seed + number)
        for plant in options.plants
        for number, logger in enumerate([*LOGGERS, DETERMINISTIC_LOGGER])
    ]
    with ProcessPoolExecutor() as pool:
        pairs = [pair for part in pool.map(pairs_of, logs, itertools.repeat(options.set)) for pair in part]
    groups = {"Explored": {"explored"}, "A deterministic controller": {"deterministic"}}
    groups["An unlogged disturbance"] = {"misleading"}
    print(table(pairs, groups | {plant: {plant, "explored"} for plant in options.plants}))


if __name__ == "__main__":
    main()
