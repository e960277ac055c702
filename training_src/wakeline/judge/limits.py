"""Works out how often the log and a policy pass each of the job's limits, and what that means for the verdict."""

import numpy as np

from wakeline.judge.causes import Cause
from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import Assessment
from wakeline.judge.statistics import share_interval
from wakeline.plant.constraints import LEAST_SHARE
from wakeline.plant.rollouts import Trace
from wakeline_core.result import Interval, LimitShares

KNOWN_WITHIN = 2  # A share of rare steps is never known better than to this factor.


def limit_shares(evidence: Evidence, assessment: Assessment | None) -> list[LimitShares]:
    log, found = evidence.log_sample, []
    blocks = np.arange(log.today.sum()) * 40 // log.today.sum()
    for place, limit in enumerate(log.dataset.limits):
        logged = share_interval(np.bincount(blocks, log.excess[log.today, place] > 0), np.bincount(blocks))
        policy, allowed = assessment and _policys_share(evidence, assessment, place), limit.spec.share
        kept, room = None, max(allowed, LEAST_SHARE)
        if policy and policy.estimate <= allowed and policy.high <= KNOWN_WITHIN * room:
            kept = True
        elif policy and policy.low > allowed:
            kept = False
        ends = limit.spec.model_dump(include={"min", "max"})
        found.append(LimitShares(limit=limit.text, **ends, allowed=allowed, logged=logged, policy=policy, kept=kept))
    return found


def _policys_share(evidence: Evidence, assessment: Assessment, place: int) -> Interval:
    """Returns the share of steps past a limit, with the gain's doubts: the sample, the members and the
    picking model.
    """

    def by_member(trace: Trace) -> tuple[np.ndarray, np.ndarray]:
        parts = (trace.passes[..., place] * trace.running).numpy(), trace.running.numpy()
        passed, steps = (
            np.array([np.bincount(evidence.unit.ravel(), m.ravel()) for m in p.swapaxes(0, 1)]) for p in parts
        )
        return passed, steps

    passed, steps = by_member(assessment.trace)
    shares = passed.sum(axis=1) / steps.sum(axis=1)
    middle = np.abs(shares - np.median(shares)).argmin()
    sample = share_interval(passed[middle], steps[middle])
    rival = assessment.rival_trace and np.divide(*(part.sum() for part in by_member(assessment.rival_trace)))
    other = sample.estimate if rival is None else rival
    sides = zip((-1, 1), (sample.low, sample.high), np.quantile(shares, [0.1, 0.9]), strict=True)
    below, above = (
        np.linalg.norm((sign * (np.array([end, member, other]) - sample.estimate)).clip(min=0))
        for sign, end, member in sides
    )
    return Interval(estimate=sample.estimate, low=max(0, sample.estimate - below), high=min(1, sample.estimate + above))


def passed_limit(shares: list[LimitShares]) -> Cause | None:
    """Says why a policy that earns more is no better."""
    for limit in sorted(shares, key=lambda limit: limit.kept is None):
        if limit.policy and not limit.kept:
            how = "breaks" if limit.kept is False else "may break"
            return Cause(
                "breaks_a_limit" if limit.kept is False else "may_break_a_limit",
                f"The policy {how} a limit, whatever it earns: {limit.text}",
                "Keep it off the plant. Log more near the limit, or tune with a tighter one, for more room.",
            )
    return None


def mended_limit(shares: list[LimitShares]) -> Cause | None:
    """Says why a policy that earns no more may be wanted all the same."""
    for limit in shares if all(limit.policy and limit.kept is not False for limit in shares) else ():
        if limit.policy and limit.logged.low > max(limit.allowed, limit.policy.high):
            return Cause(
                "keeps_a_limit_at_a_cost",
                f"The logged controller breaks a limit, and the policy {'keeps' if limit.kept else 'about keeps'} it, "
                f"but earns no more: {limit.text}",
                "If the limit is worth that cost in reward, try the policy under supervision.",
            )
    return None
