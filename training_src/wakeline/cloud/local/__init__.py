"""Holds a stand-in for SageMaker on loopback: moto for S3, and the real training toolkit for trials."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

from wakeline_core.errors import Refusal


def serve(
    endpoint: str, folder: Path, python: Path, logs: Path | None, job: Path | None, overrides: Sequence[str] = ()
) -> None:
    """Run until interrupted."""
    if not all(importlib.util.find_spec(module) for module in ("moto", "flask")):
        raise Refusal("wakeline local needs moto and the training toolkit. Install the aws extra: pip install '.[aws]'")
    from wakeline.cloud.local import server

    server.run(endpoint, folder, python, logs, job, overrides)
