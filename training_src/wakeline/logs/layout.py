"""Which column of a table plays which part: the job's declarations, over RLlib's known names."""

from dataclasses import dataclass

from wakeline.logs.expression import Expression
from wakeline.logs.table import Column, Kind, Table
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job import Job


@dataclass(frozen=True)
class Layout:
    states: tuple[str, ...]
    next_states: tuple[str, ...]
    actions: tuple[str, ...]
    reward: Expression
    episode: str | None
    time: str | None
    terminal: str | None
    propensity: str | None
    truncated: str | None = None
    # RLlib's `dones` is true for a time limit too, and its step columns are only a hint at the order.
    terminal_may_be_time_limit: bool = False
    time_is_declared: bool = True
    # The job's names for the elements of RLlib's `obs` and `actions`, as the AWS sample gives them.
    state_labels: tuple[str, ...] = ()
    action_labels: tuple[str, ...] = ()

    def columns(self) -> list[Column]:
        numbers = [*self.states, *self.next_states, *self.actions, *self.reward.columns]
        others = [
            (self.propensity, Kind.NUMBER),
            (self.episode, Kind.LABEL),
            (self.time, Kind.TIME),
            (self.terminal, Kind.FLAG),
            (self.truncated, Kind.FLAG),
        ]
        wanted = [(name, Kind.NUMBER) for name in numbers] + others
        return list(dict.fromkeys(Column(name, kind) for name, kind in wanted if name))


def is_rllib(columns: list[str]) -> bool:
    return {"obs", "actions", "rewards"} <= set(columns)


def find_layout(job: Job, table: Table) -> Layout:
    return _rllib_layout(job, table) if is_rllib(table.columns) else _declared_layout(job, table)


def _declared_layout(job: Job, table: Table) -> Layout:
    logs = job.logs
    if logs.states is None or not job.actions:
        missing = "[logs] states" if logs.states is None else "[actions]"
        raise Refusal(f"The job does not declare {missing}. {table.name} has the columns {listed(table.columns)}.")
    if logs.reward is None and "reward" not in table.columns:
        raise Refusal(
            f'{table.name} has no column "reward". Name the reward in [logs] reward. '
            f"Its first row names the columns {listed(table.columns)}."
        )
    reward = Expression(logs.reward or "reward", table.columns)
    next_states = logs.next_states or ()
    return Layout(
        logs.states, next_states, tuple(job.actions), reward, logs.episode, logs.time, logs.terminal, logs.propensity
    )


def _rllib_layout(job: Job, table: Table) -> Layout:
    def first_present(*names: str) -> str | None:
        return next((name for name in names if name in table.columns), None)

    def columns_and_labels(declared: tuple[str, ...], known: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        if any(name.startswith(f"{known}[") for name in declared):
            raise Refusal(
                f"{listed(declared)} picks from a list, but a list column is used whole. Declare {quoted(known)}."
            )
        return (declared, ()) if first_present(*declared) else ((known,), declared)

    logs = job.logs
    states, state_labels = columns_and_labels(logs.states or (), "obs")
    actions, action_labels = columns_and_labels(tuple(job.actions), "actions")
    own_next = first_present("new_obs") if states == ("obs",) else None
    terminal = logs.terminal or first_present("terminateds", "dones")
    truncated = first_present("truncateds")
    return Layout(
        states=states,
        next_states=logs.next_states or ((own_next,) if own_next else ()),
        actions=actions,
        reward=Expression(logs.reward or "rewards", table.columns),
        episode=logs.episode or first_present("eps_id", "episode_id"),
        time=logs.time or first_present("t", "unroll_id"),
        terminal=terminal,
        propensity=logs.propensity or (first_present("action_prob") if job.discrete else None),
        truncated=truncated,
        terminal_may_be_time_limit=terminal == "dones" and not truncated,
        time_is_declared=logs.time is not None,
        state_labels=state_labels,
        action_labels=action_labels,
    )
