"""Holds a candidate; the kinds of candidate, simplest first; the pick among them; and each as a policy file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from wakeline.control.laws import Law
from wakeline.exporting.candidate import CandidatePolicy, Laws, Network
from wakeline.logs import Dataset
from wakeline.plant.scaled_log import ScaledLog
from wakeline.policies.architecture import Weights
from wakeline.policies.learner import State
from wakeline.policies.registry import learner_for
from wakeline_core.errors import WakelineError
from wakeline_core.job import Job
from wakeline_core.job.logs import LogsSpec
from wakeline_core.metrics import OBJECTIVE_DIRECTIONS
from wakeline_core.policy import Lineage, PolicyInfo
from wakeline_core.result import Candidate

LAW_TIERS = LOGGED_LAW, RETUNED_LAW, EXTENDED_LAW = "logged_law", "retuned_law", "extended_law"
TRIMMED_LAW, EARLIER = "trimmed_law", "earlier"
_SIMPLEST_FIRST = (*LAW_TIERS, EARLIER, TRIMMED_LAW)  # Then the learners, all alike.
TIE_SHARE = 0.03  # Of the best gain. A network finds about this much in a model's errors alone.

# What `predict` needs to build the policy's inputs from raw rows. How a file is spelled may differ by then.
_ROW_KEYS = {"episode", "agent", "episode_period", "time", "terminal", "missing", "hold", "max_gap", "period"}
_ROW_KEYS |= {"history", "columns", "tag", "value", "time_unit"}


@dataclass
class CandidateState:
    """Holds a candidate's record, and the policy that this describes.

    One that is untrained or has diverged has none.
    """

    candidate: Candidate
    policy: CandidatePolicy | None = None
    state: State | None = None  # That a learner can go on from.

    @classmethod
    def untrained(cls, job: Job, number: int, algorithm: str, searched: dict[str, float]) -> "CandidateState":
        used = learner_for(algorithm, job.discrete, job.train.code_path).searched
        settings = {key: searched.get(key, getattr(job.train, key)) for key in used}
        settings |= {"best_share": share} if (share := searched.get("best_share", job.train.best_share)) < 1 else {}
        return cls(Candidate(id=number, algorithm=algorithm, settings=settings, status="trained", updates=0))

    @property
    def is_rated(self) -> bool:
        return self.candidate.estimated_return is not None

    @property
    def weights(self) -> Weights | None:
        return self.policy.weights if isinstance(self.policy, Network) else None

    @property
    def laws(self) -> Sequence[Law] | None:
        return self.policy.laws if isinstance(self.policy, Laws) else None

    def score(self, objective: str) -> float:
        """Higher is better."""
        value = getattr(self.candidate, objective)
        return -math.inf if value is None else value if OBJECTIVE_DIRECTIONS[objective] == "Maximize" else -value


def pick(
    objective: str, outcomes: Sequence[CandidateState], logged: float = math.nan, resolution: float = 0
) -> CandidateState:
    """Returns the best by the objective. Given the `logged` return, the simplest of those that tie with it."""
    best = max(outcomes, key=lambda outcome: (outcome.score(objective), outcome.policy is not None))
    if not best.policy:
        which = "Training" if len(outcomes) == 1 else "Every candidate"
        raise WakelineError(
            f"{which} diverged: its Q values left the range that the rewards allow, so there is no policy. "
            "Lower critic_learning_rate or the discount, and look for extreme values in the log."
        )
    if objective != "estimated_return" or math.isnan(logged) or not best.is_rated:
        return best
    top, tied = best.score(objective), {}
    for outcome in outcomes:  # To change anything at all takes more than to prefer one change to another.
        least = resolution if outcome.candidate.algorithm == LOGGED_LAW else resolution / 4
        if outcome.score(objective) >= top - max(TIE_SHARE * abs(top - logged), least):
            tied[outcome.candidate.algorithm] = outcome
    return next((tied[kind] for kind in _SIMPLEST_FIRST if kind in tied), best)


def exported(
    outcome: CandidateState, log: ScaledLog, spec: LogsSpec | None = None, lineage: Lineage | None = None
) -> bytes:
    """A policy that trained in a simulator has a `lineage`, and has seen more than the log's ranges."""
    assert outcome.policy
    return outcome.policy.onnx(_described(outcome.candidate.algorithm, log.dataset, spec, lineage), log)


def _described(algorithm: str, dataset: Dataset, spec: LogsSpec | None, lineage: Lineage | None) -> PolicyInfo:
    actions = dataset.action_names
    return PolicyInfo(
        algorithm=algorithm,
        states=dataset.state_names,
        actions=dataset.action_names,
        action_min=dataset.action_min.tolist(),
        action_max=dataset.action_max.tolist(),
        logs=spec.model_dump(mode="json", include=_ROW_KEYS, exclude_defaults=True) if spec else {},
        action_values={actions[place]: values.tolist() for place, values in dataset.action_values.items()},
        min_hold={actions[place]: steps for place, steps in dataset.min_hold.items()},
        categories={dataset.state_names[place]: list(names) for place, names in dataset.categories.items()},
        masks={
            actions[place]: [None if s is None else dataset.state_names[s] for s in own]
            for place, own in dataset.masks.items()
        },
        angles={dataset.state_names[place]: angle.turn for place, angle in dataset.angles.items()},
        angle_leaders={
            dataset.state_names[place]: dataset.state_names[angle.leader]
            for place, angle in dataset.angles.items()
            if angle.leader is not None
        },
        control_period=dataset.control_period,
        period_is_in_seconds=bool(dataset.steps_per_hour),
        state_min=dataset.transitions.state.min(axis=0).tolist() if not lineage else [],
        state_max=dataset.transitions.state.max(axis=0).tolist() if not lineage else [],
        lineage=lineage,
        has_memory=dataset.memory is not None,
        max_change={
            n: c for n, c in zip(dataset.action_names, dataset.max_change.tolist(), strict=True) if c < math.inf
        },
    )
