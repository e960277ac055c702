"""Works out which of a shortlist is exported: one rule, and one budget for the chance of a false `better`.

The shortlist is fixed before any held-out row is seen. Its first entry is the favourite, and its last the fallback.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wakeline.judge import gate
from wakeline.judge.baseline import baseline
from wakeline.judge.causes import no_basis
from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import USUAL_LEVEL, Assessment
from wakeline.plant.constraints import LEAST_SHARE
from wakeline_core.result import Judgement


class Standing(NamedTuple):
    """Holds what the verdict says of one entry."""

    verdict: str
    has_basis: bool
    risk_adjusted_gain: float  # The members' mean gain, at even odds that all beyond the data is lost.
    excess_share: float = 0.0  # Of the steps: by how much more often than allowed it is expected to pass the limits.
    mends_a_limit: bool = False  # It earns no more, but keeps a limit that the logged controller breaks.


def standing_of(evidence: Evidence, judgement: Judgement, assessment: Assessment) -> Standing:
    returns = assessment.returns
    gains = (returns.by_member - baseline(evidence).returns.by_member).mean(axis=0)
    gain = float((gains - returns.at_risk / 2) @ evidence.sampling.weights)
    return Standing(
        judgement.verdict,
        judgement.verdict == "better" or not (judgement.cause in gate.CAUSES or no_basis(evidence, assessment)),
        gain if math.isfinite(gain) else -math.inf,
        excess_share(judgement),
        judgement.cause == "keeps_a_limit_at_a_cost",
    )


def excess_share(judgement: Judgement) -> float:
    limits = judgement.limits
    return sum(max(0.0, limit.policy.estimate - max(limit.allowed, LEAST_SHARE)) for limit in limits if limit.policy)


def level_of(place: int, entries: int) -> float:
    """Returns the level of an entry's interval. The favourite has the usual one, and the others share as much risk
    again (Bonferroni).
    """
    return 1 - (1 - USUAL_LEVEL) / (entries - 1 if place else 1)


def select(trained_in_a_model: Sequence[bool], standing: Callable[[int], Standing]) -> int:
    """Returns the place of the entry to export. `standing` is asked for an entry's only where the rule needs it.

    The first that is `better` wins. Short of that, a network that was trained in a model is never exported: it may have
    learned nothing but that model's errors. Of the rest, one that mends a limit wins, and then the one that passes the
    limits least and stands to gain most. The fallback wins a tie.
    """
    places = range(len(trained_in_a_model))
    for place in places:
        if standing(place).verdict == "better":
            return place
    *others, fallback = places
    undecided = [
        place
        for place in others
        if not trained_in_a_model[place] and standing(place).has_basis and standing(place).verdict != "worse"
    ]
    if mending := [place for place in undecided if standing(place).mends_a_limit]:
        return mending[0]
    return min(
        [fallback, *undecided], key=lambda place: (standing(place).excess_share, -standing(place).risk_adjusted_gain)
    )
