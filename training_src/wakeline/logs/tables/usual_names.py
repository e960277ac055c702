"""Holds what the parts of a log are usually called, in the AWS sample's records among others."""

from wakeline.logs.formats.opener import open_tables
from wakeline.logs.tables.roles import known_state
from wakeline_core.job import Job
from wakeline_core.names import spelling

USUAL_NAMES = {
    "episode": ("episode_id", "episode", "eps_id"),
    "time": ("time_step", "timestamp", "time"),
    "terminal": ("done", "terminal", "terminated"),
}


def is_from_aws_sample(columns: list[str]) -> bool:
    """Its devices send the reward of the step before, with fields of their own."""
    return {"episode_id", "time_step"} <= set(columns) and bool({"action_source", "epoch_time"} & set(columns))


def with_usual_names(job: Job) -> Job:
    """Fills in the usual names, for a trial that has no job file to declare a table's episode, time and terminal
    columns.
    """
    with open_tables(job.logs, [*(job.logs.states or ()), *job.actions]) as (tables, _):
        columns = next((table.columns for table in tables), [])
    if known_state(columns):
        return job
    found = {part: [name for name in names if spelling(name, columns)] for part, names in USUAL_NAMES.items()}
    job = job.with_logs(**{part: names[0] for part, names in found.items() if names})
    return job.with_logs(reward_row="next", time_limit=True) if is_from_aws_sample(columns) else job
