"""Runs `wakeline learners`: what `algorithm` may be, and each learner's own settings."""

import inspect
from collections.abc import Iterator

from wakeline.policies.registry import described_settings, learners_named
from wakeline_core.job import Job
from wakeline_core.job.spec import built_in_algorithms


def described_learners(job: Job | None) -> Iterator[str]:
    """Yields lines for the built-in learners, and then for a job's own."""
    own = [name for name in job.own_code if name != job.train.encoder] if job else []
    for name in [*built_in_algorithms(), *own]:
        for learner in learners_named(name, job.train.code_path if job else None):
            summary = inspect.cleandoc(learner.__doc__ or "").partition("\n")[0]
            yield f"{name} ({', '.join(learner.action_kinds)}): {summary}"
            yield f"    It uses {', '.join(learner.searched)}."
            yield from (f"    {line}" for line in described_settings(learner))
