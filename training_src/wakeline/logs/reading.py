"""Goes from a job to its Dataset."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from wakeline.logs.checks import check_dataset
from wakeline.logs.dataset import Dataset, Origins
from wakeline.logs.episodes.angles import unwrap
from wakeline.logs.episodes.declarations import action_choices, action_limits, action_masks, require_propensities
from wakeline.logs.episodes.history import history_names
from wakeline.logs.episodes.limits import limits_of
from wakeline.logs.episodes.resampling import resampled
from wakeline.logs.episodes.steps import Steps, to_steps
from wakeline.logs.episodes.transitions import build_episodes, with_outcomes_moved_up
from wakeline.logs.external import external_states
from wakeline.logs.findings import Findings
from wakeline.logs.formats.epochs import counts_in_a_second
from wakeline.logs.tables.expression import Expression
from wakeline.logs.tables.gathering import RolesOf, gather
from wakeline.logs.tables.missing import mark_missing
from wakeline.logs.tables.ordering import in_runs
from wakeline.logs.tables.roles import find_roles, time_columns
from wakeline.logs.tables.rows import Schema
from wakeline.logs.tables.time_unit import DURATIONS
from wakeline_core.errors import Refusal
from wakeline_core.job import Job
from wakeline_core.job.logs import ActionSpec, LogsSpec


def read_logs(job: Job) -> Dataset:
    """Raises a Refusal for logs that cannot be read. What is wrong with readable ones is in `findings`."""
    if not job.has_logs:
        raise Refusal("The job has no [logs] to read. wakeline collect can write some from its simulator.")
    findings = Findings()
    steps, schema, rows = read_steps(job.logs, job.actions, functools.partial(find_roles, job), findings)
    low, high = action_limits(job, steps, schema, findings)
    require_propensities(job, steps, schema)
    masks = action_masks(job, steps, schema, findings)
    if job.logs.reward_row == "next":
        steps = with_outcomes_moved_up(steps, schema)
    logged_steps, steps = len(steps), in_periods(steps, schema, job.actions, findings)
    rows_per_step = logged_steps / len(steps)
    control_period = steps.usual_step() if schema.roles.timed else None
    teams = steps.team[steps.last] if schema.agents.several else None
    if teams is not None:
        message = (
            f"{len(np.unique(teams)):,} episodes hold {len(teams):,} trajectories of several agents. Each trajectory "
            "counts as an episode, all teach one policy, and those of one episode are held out together."
        )
        findings.info("agents", message)
    marked = steps.marked_end[steps.last]
    lengths = np.diff(np.flatnonzero(steps.last), prepend=-1)
    is_usual = len(marked) > 2 and (marked[:-1].all() or (marked.mean() >= 0.5 and lengths[-1] < lengths.max()))
    if unfinished := bool(is_usual and not marked[-1]):
        message = "The log stops within its last episode. That is learned from, but is no part of the mean return."
        findings.info("unfinished_episode", message)
    history, in_seconds = job.stacked_steps, _counts_seconds(steps, schema)
    declared, choices = [job.actions.get(key, ActionSpec()) for key, _ in schema.actions], action_choices(job, schema)
    move_costs = np.array([action.move_cost for action in declared])
    episodes = build_episodes(steps, schema, history, job.logs.reward_row == "next", move_costs, findings)
    del steps
    actions = [name for _, name in schema.actions]
    states, data = schema.state_names, episodes.transitions
    dataset = Dataset(
        transitions=episodes.transitions,
        returns=episodes.returns,
        steps=episodes.steps,
        state_names=history_names(schema.state_names, actions, history),
        action_names=actions,
        action_min=low,
        action_max=high,
        external=external_states(job, episodes.transitions, schema.state_names, findings),
        external_is_declared=job.logs.external is not None,
        choices=choices if job.discrete else None,
        mixed_choices=None if job.discrete else choices,
        min_hold={place: action.min_hold for place, action in enumerate(declared) if action.min_hold},
        categories={
            place: job.logs.categories[name] for place, name in enumerate(states) if name in job.logs.categories
        },
        limits=limits_of(job, [*states, *actions], data.state[:, : len(states)], data.action, findings),
        files=len(set(schema.files)),
        controllers={place: action.controller for place, action in enumerate(declared) if action.controller},
        ends_unfinished=unfinished,
        rows=rows,
        test=episodes.test if episodes.test is not None and episodes.test.any() else None,
        across_resets=episodes.across_resets,
        findings=findings.entries,
        reward=replace(episodes.reward, rows_per_step=rows_per_step),
        order=episodes.order,
        masks=masks,
        angles=schema.angles,
        is_timed=schema.roles.timed,
        is_dated=schema.roles.timed and (episodes.follow_in_time or len(episodes.returns) == 1),
        is_vector=schema.roles.is_vector,
        max_change=np.array([action.max_change or np.inf for action in declared]),
        memory=job.logs.history if job.has_memory else None,
        steps_per_hour=3600 / control_period if control_period and in_seconds else None,
        history=history,
        dropped=findings.dropped,
        control_period=control_period,
        sources=findings.sources,
        teams=teams,
        origins=Origins(schema.files, episodes.file, episodes.line),
    )
    check_dataset(dataset, job, schema, findings)
    return dataset


def _counts_seconds(steps: Steps, schema: Schema) -> bool:
    """A duration with a unit is only for a column of seconds."""
    has_a_unit = any(isinstance(getattr(schema.spec, key), str) for key in (*DURATIONS, "time_unit"))
    return has_a_unit or schema.has_stamps or counts_in_a_second(steps.time[0]) == 1


def read_steps(
    spec: LogsSpec, actions: Mapping[str, ActionSpec], roles_of: RolesOf, findings: Findings
) -> tuple[Steps, Schema, int]:
    """Returns the good rows in order, and how many rows the files hold."""
    rows, schema, count = gather(spec, declared_names(spec, actions), roles_of, findings)
    mark_missing(rows, schema, actions, findings)
    rows, run = in_runs(rows, schema, findings)
    schema = replace(schema, angles=unwrap(rows, run, schema, findings))
    return to_steps(rows, run, schema, findings), schema, count


def in_periods(steps: Steps, schema: Schema, actions: Mapping[str, ActionSpec], findings: Findings) -> Steps:
    choices = [actions.get(key, ActionSpec()).values for key, _ in schema.actions]
    return resampled(steps, schema, choices, findings) if schema.spec.period else steps


def declared_names(spec: LogsSpec, actions: Mapping[str, ActionSpec]) -> list[str]:
    """Returns what a header should hold, or a long table's tags."""
    names = [
        *(spec.states or ()),
        *actions,
        *(name for a in actions.values() for name in a.mask or ()),
        *(a.test_signal for a in actions.values()),
        *time_columns(spec),
        spec.episode,
        spec.agent,
        spec.tag,
        spec.value,
    ]
    for text in filter(None, [spec.reward or "reward", spec.terminal, spec.where]):
        parts = []
        with contextlib.suppress(Refusal):  # Then it may be the name of a column.
            parts = [column.name for column in Expression("reward", text, []).columns]
        names += parts or [text]
    return list(dict.fromkeys(filter(None, names)))
