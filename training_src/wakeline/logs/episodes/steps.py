"""Goes from ordered rows to decisions: which rows count, where each episode ends, and what each step earned."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wakeline.logs.findings import Findings, rows_are
from wakeline.logs.formats.table import Column, Kind, is_bad
from wakeline.logs.tables import timing
from wakeline.logs.tables.expression import Expression
from wakeline.logs.tables.idle_rows import idle_rows
from wakeline.logs.tables.missing import hold_last_values
from wakeline.logs.tables.roles import ColumnRoles
from wakeline.logs.tables.rows import Rows, Schema, some, taken
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.logs import LogsSpec


@dataclass(frozen=True)
class Steps:
    """Holds the good rows only, in order. What a row tells of an outcome is still in that row."""

    values: np.ndarray  # As in `Rows`.
    reward: np.ndarray  # NaN in a first or last row that has none.
    terminal: np.ndarray
    marked_end: np.ndarray  # The log itself says that the episode ends here, if only at a time limit.
    last: np.ndarray  # Of its episode, for any reason.
    time: np.ndarray
    file: np.ndarray
    line: np.ndarray
    team: np.ndarray

    def __len__(self) -> int:
        return len(self.line)

    def usual_step(self) -> float | None:
        """Returns the usual time between steps, or None if they are uneven or too few to tell."""
        rows = some(~self.last)
        low, middle, high = (
            np.quantile(self.time[rows + 1] - self.time[rows], [0.1, 0.5, 0.9]) if len(rows) else (0, 0, 0)
        )
        return float(middle) if high < timing.MISSED_STEP * low else None

    def take(self, kept: np.ndarray) -> Self:
        """Uses up these steps, as `Rows.take` does."""
        return replace(self, **taken(self, kept))


def to_steps(rows: Rows, run: np.ndarray, schema: Schema, findings: Findings) -> Steps:
    roles, ends_run = schema.roles, np.append(np.diff(run) != 0, True)

    def holds(condition: Expression) -> np.ndarray:
        return np.abs(condition(lambda column, _: schema.column(rows.values, column), len(rows))) > 0

    terminal = holds(roles.terminal) if roles.terminal else np.zeros(len(rows), bool)
    marked_end = terminal.copy()
    if roles.truncated:
        marked_end |= schema.column(rows.values, Column(roles.truncated, Kind.FLAG))[:, 0] == 1
    _note_held_terminals(terminal, ends_run, roles, findings)
    last = ends_run | marked_end
    joins_up = schema.joins_up(rows) if roles.next_states else np.zeros(len(rows), bool)
    if roles.next_states and not roles.episode:
        last |= ~joins_up
    if roles.needs_clock:
        last[:-1] |= timing.calendar_turns(rows, schema.spec)
    usual = timing.sample_period(rows, ~last[:-1]) if roles.timed else None
    if roles.terminal and schema.spec.time_limit is not False:
        terminal = _without_time_limit(
            terminal, last, rows, usual, roles.terminal.text, roles.terminal_may_be_time_limit, findings
        )
    if schema.spec.hold and not schema.long:
        hold_last_values(rows, np.cumsum(last) - last, schema, schema.spec, findings)
    if schema.spec.last_row_is_terminal:
        terminal = terminal | ends_run

    unwanted = ~holds(roles.where) if roles.where else np.zeros(len(rows), bool)
    bad, unwanted, no_reward = _bad_rows(rows, schema, schema.spec, unwanted, last, terminal, findings)
    _note_losses(rows, schema, bad, unwanted, terminal, findings)
    unwanted = unwanted | idle_rows(rows, schema, findings)
    if usual:
        last[:-1] |= timing.gaps(rows, schema, ~last[:-1] & ~joins_up[:-1], usual, schema.spec, findings)
    # Even steps show for themselves whether a row is missing.
    last[:-1] |= (np.diff(rows.lost_before) != 0) & ~joins_up[:-1] & (~usual.even if usual else True)

    place = rows.time, rows.file, rows.line, schema.agents.of(rows.label)
    steps = Steps(rows.values, np.where(no_reward, np.nan, 0), terminal, marked_end, last, *place)
    longest_hole = (
        timing.duration(schema.spec, "max_gap", rows.time)
        or (timing.duration(schema.spec, "period", rows.time) or 0) / 2
    )
    steps = _without(steps, bad | unwanted, unwanted, longest_hole if schema.spec.period else None, findings)
    return _with_rewards(steps, schema, findings)


def _note_held_terminals(terminal: np.ndarray, ends_run: np.ndarray, roles: ColumnRoles, findings: Findings) -> None:
    held = (terminal[:-1] & terminal[1:] & ~ends_run[:-1]).sum()
    # With no ids, it could be an episode of one step.
    if roles.terminal and held and (roles.episode or (held > terminal.sum() / 2 and not terminal.all())):
        message = (
            f"{quoted(roles.terminal.text)} stays true for {held:,} rows after their episode has ended. Each counts "
            "as an episode of one step, which lowers the mean return. Leave those rows out of the log."
        )
        findings.warning("held_terminal", message)


def _note_losses(
    rows: Rows, schema: Schema, bad: np.ndarray, unwanted: np.ndarray, terminal: np.ndarray, findings: Findings
) -> None:
    if unwanted.any():
        message = (
            f"{rows_are(unwanted.sum())} left out by [logs] where, from {schema.where(rows, unwanted.argmax())} on."
        )
        findings.info("filtered", message, dropped=unwanted.sum())
    if len(lost := np.flatnonzero(terminal & (bad | unwanted))):
        message = (
            f"{schema.where(rows, lost[0])} is terminal, and is among the rows that are left out, as are {len(lost):,} "
            f"of the {terminal.sum():,} ends. The policy cannot learn from an end that it is not shown. "
            "Keep those rows."
        )
        findings.warning("lost_terminals", message)


def _bad_rows(
    rows: Rows,
    schema: Schema,
    spec: LogsSpec,
    unwanted: np.ndarray,
    last: np.ndarray,
    terminal: np.ndarray,
    findings: Findings,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns rows with a bad cell; those that `where` really turns down; and those that need no reward and
    have none.
    """
    roles, bad, no_reward = schema.roles, np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    outcome_follows = spec.reward_row == "next"
    # An episode's last row may only observe, and its first may have no outcome to tell.
    only_observes = last & (outcome_follows | ~terminal) & (not roles.next_states)
    tells_nothing = np.roll(last, 1) if outcome_follows else only_observes
    conditions = roles.where.columns if roles.where else []
    for column in dict.fromkeys([*conditions, *schema.spans]):
        values = schema.column(rows.values, column)
        if not (missing := is_bad(values)).any():
            continue
        missing = missing.any(axis=1) & ~bad
        if column in conditions:
            unwanted = unwanted & ~missing
        elif column.name not in roles.states:
            excused = missing & (only_observes if column.name in roles.actions else tells_nothing)
            no_reward |= excused & (column in roles.reward.columns) & ~(outcome_follows & last)
            missing &= ~excused
        if len(found := np.flatnonzero(missing & ~unwanted)):
            text = schema.written.get((rows.file[found[0]], rows.line[found[0]], column.name))
            wanted = column.kind.value if values.shape[1] == 1 else f"a list of {values.shape[1]} finite numbers"
            message = (
                f"{schema.where(rows, found[0])}: {quoted(column.name)} is {quoted(text) if text else 'missing'}, but "
                f"should be {wanted}. {rows_are(len(found))} left out for this, and the episode is cut there. "
                "Correct them, or leave the column out of the job. For a slow sensor, set [logs] hold."
            )
            if text and text.isalpha() and column.name in roles.states and 4 * len(found) > len(rows):
                message += " If it is one of a few names, list them in [logs] categories."
            findings.warning("bad_rows", message, dropped=len(found))
            bad[found] = True
    return bad, unwanted, no_reward


def _without(
    steps: Steps, dropped: np.ndarray, always_cuts: np.ndarray, longest_hole: float | None, findings: Findings
) -> Steps:
    """The episode is cut at a dropped row, unless the hole that it leaves is short enough."""
    if not dropped.any():
        return steps
    if dropped.all():
        causes = [finding.message for finding in findings.entries if finding.kind in ("bad_rows", "filtered")]
        raise Refusal(f"No row can be used. {' '.join(causes[-3:])}")
    kept = np.flatnonzero(~dropped)
    last, holes = steps.last[kept], np.flatnonzero(np.diff(kept) > 1)
    cuts, before, after = np.flatnonzero(np.roll(steps.last, 1) | always_cuts), kept[holes], kept[holes + 1]
    is_long = steps.time[after] - steps.time[before] > (longest_hole or -np.inf)
    last[holes], last[-1] = is_long | (cuts.searchsorted(after, "right") > cuts.searchsorted(before, "right")), True
    return replace(steps.take(~dropped), last=last)


def _with_rewards(steps: Steps, schema: Schema, findings: Findings) -> Steps:
    roles = schema.roles
    own_next = dict(zip(roles.states, roles.next_states, strict=False))
    unknown = np.isnan(steps.reward)

    def lookup(column: Column, ahead: bool) -> np.ndarray:
        if ahead and column.name in own_next:
            return schema.column(steps.values, column._replace(name=own_next[column.name]))
        values = schema.column(steps.values, column)
        if not ahead:
            return values
        # After a terminal row nothing moves. After any other last row, there is no telling.
        unknown[steps.last & ~steps.terminal] = True
        return np.where(steps.last[:, None], values, np.roll(values, -1, axis=0))

    reward = roles.reward(lookup, len(steps))
    steps = replace(steps, reward=np.where(unknown, np.nan, reward))
    if len(found := np.flatnonzero(bad := is_bad(reward) & ~unknown)):
        message = (
            f"{schema.where(steps, found[0])}: the reward {quoted(roles.reward.text)} "
            f"comes to {reward[found[0]]}, but should be a finite number."
        )
        # Leaving such rows out would hide from the policy just the states that the reward cares about.
        raise Refusal(f"{message} So it goes for {bad.sum():,} rows. Change the expression, or set [logs] where.")
    return steps


def _without_time_limit(
    terminal: np.ndarray,
    last: np.ndarray,
    rows: Rows,
    usual: timing.SamplePeriod | None,
    name: str,
    act: bool,
    findings: Findings,
) -> np.ndarray:
    """Episodes that are done at the very same step, which none outlasts, met a time limit. Without `act`, only warn."""
    if np.count_nonzero(terminal) < 2:
        return terminal
    ends = np.flatnonzero(last)
    lengths, at_limit = np.diff(ends, prepend=-1), np.zeros_like(terminal)
    if usual:  # Rows that are missing count too.
        late = np.flatnonzero(((gap := np.diff(rows.time)) > usual.step) & usual.even & ~last[:-1])
        np.add.at(lengths, ends.searchsorted(late), (gap[late] / usual.step[late]).round().astype(int) - 1)
    limit = lengths.max()
    at_limit[ends] = terminal[ends] & (lengths == limit)
    if limit == 1 or at_limit.sum() < 2:
        return terminal
    found = f"{quoted(name)} ends {at_limit.sum():,} episodes at step {limit:,}, and none runs longer."
    if act:
        findings.info("time_limit", f"{found} That is taken as a time limit, not as the end of the process.")
    elif at_limit.sum() >= 0.1 * len(lengths):
        findings.warning(
            "time_limit",
            f"{found} That looks like a time limit, which the policy would take for the end of the process. "
            "Set [logs] time_limit = true, or false if the process does end there.",
        )
    return terminal & ~(at_limit & act)
