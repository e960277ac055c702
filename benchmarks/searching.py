"""`wakeline tune`, for a benchmark that also wants the candidates that were not exported."""

import time
from pathlib import Path

from wakeline.search.final_choice import export_by_verdict
from wakeline.search.journal import with_its_journal
from wakeline.search.plan import Timetable
from wakeline.search.tuning import searched
from wakeline.training.conclusion import Conclusion
from wakeline.training.inputs import read_inputs
from wakeline_core.job import Job
from wakeline_core.result import Result


def searched_and_written(job: Job, out: Path) -> tuple[Conclusion, Result]:
    started = time.monotonic()
    inputs, journal = with_its_journal(out / "checkpoints", read_inputs(job, out, searches=True))
    conclusion = searched(inputs, Timetable.of(inputs, started), journal)
    return conclusion, export_by_verdict(conclusion, out)
