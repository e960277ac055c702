"""What runs inside a SageMaker job."""

from wakeline.container.entry import run_trial

__all__ = ["run_trial"]
