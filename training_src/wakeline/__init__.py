"""Wakeline goes from the logs of a controller to a tuned offline-RL policy."""

import importlib
from typing import TYPE_CHECKING, Any

from wakeline_core import __version__

if TYPE_CHECKING:
    from wakeline.audit.summary import audit_logs
    from wakeline.commands.evaluate import evaluate
    from wakeline.commands.export import export
    from wakeline.commands.plan import plan
    from wakeline.commands.survey import survey
    from wakeline.commands.train import train
    from wakeline.commands.tune import tune
    from wakeline.commands.watch import watch
    from wakeline.compute.transition_table import Batch
    from wakeline.drafting import draft_job
    from wakeline.logs import read_logs
    from wakeline.online.tasks.collecting import collect
    from wakeline.policies.learner import Learner, setting
    from wakeline_core.errors import Refusal
    from wakeline_core.job.file import load_job
    from wakeline_core.policy import Policy

__all__ = [
    "Batch",
    "Learner",
    "Policy",
    "Refusal",
    "__version__",
    "audit_logs",
    "collect",
    "draft_job",
    "evaluate",
    "export",
    "load_job",
    "plan",
    "read_logs",
    "setting",
    "survey",
    "train",
    "tune",
    "watch",
]

# Imported on first use, so that `wakeline --help` does not wait for torch.
_HOMES = {
    "Batch": "wakeline.compute.transition_table",
    "Learner": "wakeline.policies.learner",
    "setting": "wakeline.policies.learner",
    "Policy": "wakeline_core.policy",
    "Refusal": "wakeline_core.errors",
    "audit_logs": "wakeline.audit.summary",
    "collect": "wakeline.online.tasks.collecting",
    "draft_job": "wakeline.drafting",
    "evaluate": "wakeline.commands.evaluate",
    "export": "wakeline.commands.export",
    "plan": "wakeline.commands.plan",
    "watch": "wakeline.commands.watch",
    "load_job": "wakeline_core.job.file",
    "read_logs": "wakeline.logs",
    "survey": "wakeline.commands.survey",
    "train": "wakeline.commands.train",
    "tune": "wakeline.commands.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wakeline' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
