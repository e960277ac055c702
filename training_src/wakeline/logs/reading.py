"""From a job to its Dataset."""

from wakeline.logs.dataset import Dataset
from wakeline.logs.declarations import action_choices, action_limits, require_propensities
from wakeline.logs.episodes import build_episodes
from wakeline.logs.external import external_states
from wakeline.logs.formats import open_tables
from wakeline.logs.layout import is_rllib
from wakeline.logs.ordering import in_runs
from wakeline.logs.rows import Schema, gather
from wakeline_core.errors import listed, quoted
from wakeline_core.job import Job
from wakeline_core.result import Finding

FEWEST_TRANSITIONS = 10
# What these parts are usually called, in the AWS sample's records among others.
USUAL_NAMES = {
    "episode": ("episode_id", "episode", "eps_id"),
    "time": ("time_step", "timestamp", "time"),
    "terminal": ("done", "terminal", "terminated"),
}


def read_logs(job: Job) -> Dataset:
    """Raises a Refusal for logs that cannot be read. What is wrong with readable ones is in `findings`."""
    findings: list[Finding] = []
    with open_tables(job.logs.path) as (tables, skipped):
        rows, schema = gather(job, tables)
    if skipped:
        findings.append(Finding(severity="info", message=f"Passed over as empty or not logs: {listed(skipped)}."))
    low, high = action_limits(job, rows, schema, findings)
    require_propensities(job, rows, schema)
    rows, run = in_runs(rows, schema, findings)
    episodes = build_episodes(rows, run, schema.layout, job.logs.reward_row == "next", findings)
    if len(episodes.transitions) < FEWEST_TRANSITIONS:
        message = (
            f"There is too little data: {job.logs.path} gives {len(episodes.transitions)} transitions, and training "
            f"needs at least {FEWEST_TRANSITIONS}. Log more, or check [logs] episode and terminal."
        )
        findings.append(Finding(severity="fatal", message=message))
    findings += _undeclared_parts(schema)
    return Dataset(
        transitions=episodes.transitions,
        returns=episodes.returns,
        steps=episodes.steps,
        state_names=schema.state_names,
        action_names=schema.action_names,
        action_min=low,
        action_max=high,
        external=external_states(job, episodes.transitions, schema.state_names, findings),
        external_is_declared=job.logs.external is not None,
        choices=action_choices(job, schema),
        files=len(schema.files),
        rows=len(rows),
        across_resets=episodes.across_resets,
        findings=findings,
    )


def with_usual_names(job: Job) -> Job:
    """For a trial that has no job file to declare a table's episode, time and terminal columns."""
    with open_tables(job.logs.path) as (tables, _):
        columns = next((table.columns for table in tables), [])
    if is_rllib(columns):
        return job
    found = {part: [name for name in names if name in columns] for part, names in USUAL_NAMES.items()}
    return job.with_logs(**{part: names[0] for part, names in found.items() if names})


def _undeclared_parts(schema: Schema) -> list[Finding]:
    return [
        Finding(
            severity="warning",
            message=f"The log has a column {quoted(column)} that the job does not use. Unless it is declared as "
            f"[logs] {part}, the policy may learn across resets.",
        )
        for part in ("episode", "terminal")
        for column in schema.columns
        if column.lower() in USUAL_NAMES[part] and getattr(schema.layout, part) is None
    ]
