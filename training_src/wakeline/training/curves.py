"""Writes TensorBoard's event files for offline runs, by gradient update."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

from wakeline_core.result import Candidate

TENSORBOARD_FOLDER = "tensorboard"


class Curves:
    def __init__(self, folder: Path) -> None:
        from tensorboardX import SummaryWriter  # It is slow to import, and workers never write.

        # An absolute path: the writer takes one that starts with "s3:" or "gs:" for a bucket.
        self._writer = SummaryWriter(str(folder.absolute()))

    def write(self, metrics: Mapping[str, float], updates: int, group: str = "Offline") -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(f"{group}/{name}", value, updates)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def write_candidates(folder: Path, candidates: Iterable[Candidate]) -> None:
    """Writes each one's ratings, under its number and learner."""
    with closing(Curves(folder)) as curves:
        for candidate in candidates:
            for updates, rating in candidate.curve:
                curves.write({f"{candidate.id}_{candidate.algorithm}": rating}, updates, "Candidates")
