"""Writes TensorBoard's event files."""

from pathlib import Path

import torch
from tensorboardX import SummaryWriter

from wakeline.compute.scaling import Scaling
from wakeline.compute.transition_table import Batch
from wakeline.online.progress import Progress
from wakeline.policies.learners.cql import DiscreteCQL
from wakeline_core.result import Measured


class Scalars:
    """Writes figures by simulator step; offline figures and histograms, which have none, by gradient update."""

    def __init__(self, folder: Path) -> None:
        # An absolute path: the writer takes one that starts with "s3:" or "gs:" for a bucket.
        self._writer = SummaryWriter(str(folder.absolute()))

    def write(self, metrics: dict[str, float], progress: Progress, updates: int) -> None:
        group, step = ("Train", progress.steps) if progress.steps else ("Offline", updates)
        for name, value in (metrics | progress.counters()).items():
            self._writer.add_scalar(f"{group}/{name}", value, step)
            if name.startswith("validation_"):
                self._writer.add_scalar(f"Valid/{name.removeprefix('validation_')}", value, progress.steps)
        self._writer.flush()

    @torch.no_grad()
    def write_values(self, learner: DiscreteCQL, batch: Batch, scaling: Scaling, updates: int) -> None:
        q, target = (values[0] * scaling.reward_scale + scaling.value_shift for values in learner.q_and_target(batch))
        shown = {"targets": target, "predictions": (q * batch.action).sum(-1), "mean_by_action": q.mean(0)}
        for name, values in shown.items():
            if values.isfinite().all():
                self._writer.add_histogram(f"Q/{name}", values.double().cpu().numpy(), updates, bins=30)

    def write_test(self, measured: Measured, steps: int) -> None:
        for name, value in {"return": measured.mean_return, **measured.figures}.items():
            if value is not None:
                self._writer.add_scalar(f"Test/{name}", value, steps)

    def close(self) -> None:
        self._writer.close()
