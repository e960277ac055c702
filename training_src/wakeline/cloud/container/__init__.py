"""Holds what runs inside a SageMaker job."""

from wakeline.cloud.container.entry import run_trial

__all__ = ["run_trial"]
