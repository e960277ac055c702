"""Holds the population that one training makes around its settings."""

from torch.quasirandom import SobolEngine

from wakeline.training.candidates import CandidateState
from wakeline_core.job import Job

REACH = 3  # A neighbour's setting is at most this many times larger or smaller.


def population_around(job: Job) -> list[CandidateState]:
    """Returns the population, whose first member has the `[train]` values. The others vary only what `[tune]` searches,
    and keep to its ranges.
    """
    first = CandidateState.untrained(job, 0, job.train.algorithm, {})
    given = first.candidate.settings
    spans = {}
    for name, span in job.tune.ranges.items():
        if name in given and (low := max(span.min, given[name] / REACH)) < (high := min(span.max, given[name] * REACH)):
            spans[name] = low, high
    others = (job.train.population or 1) - 1
    if not spans or not others:
        return [first]
    points = SobolEngine(len(spans), scramble=True, seed=job.train.seed).draw(others).tolist()
    settings = [
        {name: low * (high / low) ** share for (name, (low, high)), share in zip(spans.items(), point, strict=True)}
        for point in points
    ]
    return [first, *(CandidateState.untrained(job, n, job.train.algorithm, own) for n, own in enumerate(settings, 1))]
