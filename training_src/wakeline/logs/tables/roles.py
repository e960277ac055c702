"""Works out which column of a table plays which part: the job's declarations, over the names that RL libraries use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from wakeline.logs.formats.table import Column, Kind, Table, column_in
from wakeline.logs.tables.expression import Expression
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job import Job
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import spelling


@dataclass(frozen=True)
class ColumnRoles:
    states: tuple[str, ...]
    actions: tuple[str, ...]
    reward: Expression
    episode: str | None
    time: tuple[str, ...]  # One column, or a date and a time of day.
    agent: str | None = None
    next_states: tuple[str, ...] = ()
    terminal: Expression | None = None
    where: Expression | None = None
    propensity: str | None = None
    truncated: str | None = None
    needs_clock: bool = False
    # RLlib's `dones` is true for a time limit too, and its step columns are only a hint at the order.
    terminal_may_be_time_limit: bool = False
    time_is_declared: bool = True
    is_vector: bool = False  # The states are an RL library's observation, and the job gives them no names.
    # The job's names for the elements of RLlib's `obs` and `actions`, as the AWS sample gives them.
    state_labels: tuple[str, ...] = ()
    action_labels: tuple[str, ...] = ()
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    test_signals: Mapping[str, str] = field(default_factory=dict)  # By the action's key.

    @property
    def timed(self) -> bool:
        return bool(self.time) and self.time_is_declared

    def values(self) -> list[Column]:
        """Returns the columns that say what happened, the states first."""
        numbers = [*self.states, *self.actions, *self.next_states, *filter(None, [self.propensity])]
        numbers += self.test_signals.values()
        read = [column for part in (self.reward, self.terminal, self.where) if part for column in part.columns]
        flags = [Column(self.truncated, Kind.FLAG)] if self.truncated else []
        named = {Column(n, Kind.NUMBER): Column(n, Kind.NUMBER, texts) for n, texts in self._named().items()}
        columns = [*(Column(name, Kind.NUMBER) for name in numbers), *read, *flags]
        return list(dict.fromkeys(named.get(column, column) for column in columns))

    def _named(self) -> dict[str, tuple[str, ...]]:
        later = zip(self.states, self.next_states, strict=False)
        return {**self.categories, **{after: self.categories[now] for now, after in later if now in self.categories}}

    def places(self) -> list[Column]:
        """Returns the columns that say where a row belongs."""
        times = [Column(name, kind) for kind in (Kind.TIME, Kind.CLOCK)[: 1 + self.needs_clock] for name in self.time]
        return times + [Column(name, Kind.LABEL) for name in (self.episode, self.agent) if name]


def known_state(columns: list[str]) -> tuple[str, ...]:
    """Returns the state columns, if the names are RLlib's, D4RL's or Minari's."""
    if "rewards" not in columns or "actions" not in columns:
        return ()
    parts = (tuple(name for name in columns if name.split("/")[0] == whole) for whole in ("obs", "observations"))
    return next(filter(None, parts), ())


def time_columns(logs: LogsSpec) -> tuple[str, ...]:
    return (logs.time,) if isinstance(logs.time, str) else logs.time or ()


def find_roles(job: Job, table: Table, columns: list[str]) -> ColumnRoles:
    """`columns` are the table's, or the tags that stand for them."""
    logs = job.logs

    def first_present(*names: str) -> str | None:
        return next((name for name in names if name in columns), None)

    def condition(key: str, text: str | None) -> Expression | None:
        return Expression(key, text, columns, Kind.FLAG) if text else None

    def columns_and_labels(declared: tuple[str, ...], known: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
        if any(name.startswith(f"{known[0]}[") for name in declared):
            raise Refusal(
                f"{listed(declared)} picks from a list, but a list column is used whole. Declare {quoted(known[0])}."
            )
        keys = {name.partition("/")[2]: name for name in known}
        if declared and all(name in keys and name not in columns for name in declared):
            return tuple(keys[name] for name in declared), declared
        return (declared, ()) if any(spelling(name, columns) for name in declared) else (known, declared)

    observed = known_state(columns)
    if not observed:
        _require_declared(job, table, columns)
    states, state_labels = columns_and_labels(logs.states or (), observed) if observed else (logs.states or (), ())
    actions, action_labels = (
        columns_and_labels(tuple(job.actions), ("actions",)) if observed else (tuple(job.actions), ())
    )

    def known(*names: str) -> str | None:
        return first_present(*names) if observed else None

    is_vector = bool(observed) and states == observed and not state_labels
    masks = [name for action in job.actions.values() for name in action.mask or () if name]
    masks = [name for name in dict.fromkeys(masks) if not spelling(name, [*states, *state_labels])]
    if masks and (state_labels or logs.next_states):
        raise Refusal(f"The mask {listed(masks)} is no state, and the policy must see it. Add it to [logs] states.")
    states += tuple(masks)
    own_next = [known(f"new_{name}", f"next_{name}") or "" for name in states]
    terminal = logs.terminal or known("terminateds", "terminations", "terminals", "dones")
    truncated = first_present("episode_terminals") or known("truncateds", "truncations", "timeouts")
    episode = logs.episode or known("eps_id", "episode_id")
    if logs.agent and not episode:
        raise Refusal("[logs] agent tells apart the agents of an episode. Name the episode's column in [logs] episode.")
    roles = ColumnRoles(
        states=states,
        next_states=logs.next_states or (tuple(own_next) if all(own_next) and not logs.period else ()),
        actions=actions,
        reward=Expression("reward", logs.reward or ("rewards" if observed else "reward"), columns),
        episode=episode,
        agent=(logs.agent or known("agent_index")) if episode and episode != "agent_index" else None,
        time=time_columns(logs) or tuple(filter(None, [known("t", "unroll_id")])),
        terminal=condition("terminal", terminal),
        where=condition("where", logs.where),
        propensity=logs.propensity or (known("action_prob") if job.discrete and not logs.period else None),
        truncated=truncated,
        needs_clock=logs.episode_period is not None,
        terminal_may_be_time_limit=bool(observed and terminal in ("dones", "terminals") and not truncated)
        if logs.time_limit is None
        else logs.time_limit,
        time_is_declared=logs.time is not None,
        is_vector=is_vector,
        state_labels=state_labels,
        action_labels=action_labels,
        categories=logs.categories,
        test_signals={name: action.test_signal for name, action in job.actions.items() if action.test_signal},
    )
    if roles.reward.looks_ahead and logs.reward_row == "next":
        raise Refusal('The reward uses next(), and reward_row = "next" would look a row further on. Use one of them.')
    return roles


def _require_declared(job: Job, table: Table, columns: list[str]) -> None:
    if job.logs.states is None or not job.actions:
        missing = "[logs] states" if job.logs.states is None else "[actions]"
        raise Refusal(
            f"The job does not declare {missing}. {table.name} has the columns {listed(columns)}. "
            "wakeline init drafts a job from them."
        )
    if not any(spelling(name, columns) for name in job.logs.states):
        column_in(table, job.logs.states[0])  # Its refusal knows the likely causes.
    if job.logs.reward is None and not spelling("reward", columns):
        raise Refusal(
            f'{table.name} has no column "reward". Name the reward in [logs] reward. Its columns are {listed(columns)}.'
        )
