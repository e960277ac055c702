"""Holds the job that watches the plant: `wakeline watch` on the logs that came after a run."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from wakeline.commands.watch import watch
from wakeline.exporting.reading import from_archive, read_policy
from wakeline.logs.formats.sources import Sources
from wakeline.logs.tables.usual_names import with_usual_names
from wakeline_core.aws.trial import JOB_CHANNEL, channel_folder
from wakeline_core.files import write_atomically
from wakeline_core.job import Job
from wakeline_core.policy import POLICY_FILE
from wakeline_core.result import PLANT_FILE, RESULT_FILE, WATCH_FILE, Watched


def watch_fresh_logs(job: Job, model: Path, environment: Mapping[str, str], base: Path) -> None:
    watched, archive = Watched(status="too_little_data", reason="There are no new logs.", rows=0), read_policy(model)[0]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if paths := [path for path in (job.logs.path, *job.logs.more_paths) if Sources(path, folder).listed()]:
            for file in (POLICY_FILE, RESULT_FILE, PLANT_FILE):
                (folder / file).write_bytes(from_archive(archive, file))
            job = job.with_logs(path=paths[0], more_paths=tuple(paths[1:]))
            watched = watch(job if channel_folder(environment, JOB_CHANNEL) else with_usual_names(job), folder)
    write_atomically(
        Path(environment.get("SM_MODEL_DIR", base / "model")) / WATCH_FILE, watched.model_dump_json().encode()
    )
