"""Reads a job's logs on a second core while this process imports torch, which takes about as long."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from wakeline.compute.processes import on_a_spare_core
from wakeline_core.job import Job

if TYPE_CHECKING:
    from wakeline.logs import Dataset


def read_ahead(job: Job) -> AbstractContextManager[Callable[[], "Dataset | None"]]:
    """Gives a function that returns the analysed log, or None if the command has to read it for itself."""

    def read() -> "Dataset":
        from wakeline.control.analysis import analyse_loops
        from wakeline.logs import read_logs

        return analyse_loops(read_logs(job))

    is_local = job.has_logs and not any("://" in path for path in (job.logs.path, *job.logs.more_paths))
    return on_a_spare_core(read) if is_local and not job.simulator else nullcontext(lambda: None)
