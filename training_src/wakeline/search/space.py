"""The order in which settings are tried."""

import itertools
from collections.abc import Iterator

from torch.quasirandom import SobolEngine

from wakeline.learners.cql import Member
from wakeline.run import member_of
from wakeline_core.job import Job


def candidates(job: Job) -> Iterator[Member]:
    """The `[train]` values first, then points that cover the ranges evenly however early the search stops."""
    ranges = job.tune.ranges
    first = member_of(job, {name: min(max(getattr(job.train, name), r.min), r.max) for name, r in ranges.items()})

    def spread_out() -> Iterator[Member]:
        sobol = SobolEngine(len(ranges), scramble=True, seed=job.train.seed)
        while any(r.min < r.max for r in ranges.values()):
            point = zip(ranges.items(), sobol.draw()[0].tolist(), strict=True)
            yield member_of(job, {name: r.min * (r.max / r.min) ** share for (name, r), share in point})

    return itertools.islice(itertools.chain([first], spread_out()), job.tune.candidates)
