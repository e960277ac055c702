"""Holds a stand-in for AWS on loopback: moto for S3, the real toolkit for trials, and the stack's own functions."""

import importlib.util
import sys

from wakeline_core.errors import WakelineError


class Unavailable(WakelineError):
    """Local mode cannot run on this machine."""

    exit_code = 2


def require_local_mode() -> None:
    if sys.platform != "linux":
        raise Unavailable("Local mode needs Linux, as SageMaker's training toolkit does. Use WSL or a container.")
    if not all(importlib.util.find_spec(module) for module in ("moto", "flask", "sagemaker")):
        raise Unavailable("Local mode needs moto and the training toolkit. Install the aws extra: pip install '.[aws]'")
