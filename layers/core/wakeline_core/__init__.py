"""Holds what the Lambda functions and the trainer share. Nothing here imports torch."""

import os

# onnxruntime would otherwise report to its maker, and may include a policy's tag names and ranges.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.3.0"
