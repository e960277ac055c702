"""Holds the job spec: its sections, their checks, and reading it from a file."""

from wakeline_core.job.spec import Job

__all__ = ["Job"]
