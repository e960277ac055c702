"""Defines what a policy is held against: the log itself or, where a test was running, the controller's law without the
test.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import Returns, assess
from wakeline.policies.law_driver import LawDriver
from wakeline.policies.laws.logged import copied_laws, is_faithful


class Baseline(NamedTuple):
    returns: Returns
    rewards: np.ndarray  # [steps, members or 1, scenarios]
    test_cost: float = 0.0  # What an episode would have earned beyond the log's, with no test.


def baseline(evidence: Evidence) -> Baseline:
    if "baseline" not in evidence.kept:
        evidence.kept["baseline"] = _without_the_test(evidence) or _as_logged(evidence)
    return evidence.kept["baseline"]


def _as_logged(evidence: Evidence) -> Baseline:
    """A model that misses the log's falls flatters every policy, so the log is flattered by as much."""
    log, scenarios, sampling = evidence.log_sample, evidence.simulation.scenarios, evidence.sampling
    flattery = evidence.simulation.overestimate / log.steps_per_episode
    logged = sampling.logged + flattery * sampling.replayed[:, 0]
    rewards = (log.data.reward[scenarios.rows.numpy()] + flattery) * scenarios.own.numpy()
    return Baseline(Returns(logged[None], logged, 0 * logged, 0 * logged), rewards[:, None])


def _without_the_test(evidence: Evidence) -> Baseline | None:
    log = evidence.log_sample
    if log.test is None or not log.test[log.today].any():
        return None
    laws = copied_laws(replace(log, dataset=replace(log.dataset, memory="auto")))
    if not is_faithful(log, laws):
        return None
    found = assess(evidence, LawDriver.of(log.dataset, laws))
    cost = np.median((found.returns.by_member - evidence.sampling.logged) @ evidence.sampling.weights)
    return Baseline(found.returns, (found.trace.reward * found.trace.running).numpy(), float(cost))
