"""Looks at the transitions for what would ruin a policy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wakeline.logs.audit.regression import correlation, unexplained
from wakeline.logs.control.laws import PidLaw
from wakeline.logs.dataset import Dataset, Transitions
from wakeline.logs.episodes.splitting import ENOUGH_EPISODES, SEGMENT_STEPS, segments
from wakeline.logs.findings import Findings
from wakeline.logs.tables.missing import as_number, is_sentinel
from wakeline.logs.tables.rows import Schema, some
from wakeline.logs.tables.usual_names import USUAL_NAMES
from wakeline_core.errors import listed, quoted
from wakeline_core.job import Job
from wakeline_core.names import loosely

FEWEST_TRANSITIONS, FEW_TRANSITIONS = 10, 500
SAMPLED_ROWS, FEWEST_ROWS_TO_FIT, MOST_STATES_TO_FIT = 4000, 300, 100
SHORTEST_STUCK_RUN = 20
FAR_OUT = 20  # Times the span of the middle 98% of a column.
MOST_OF_A_KIND = 10


def check_dataset(dataset: Dataset, job: Job, schema: Schema, findings: Findings) -> None:
    _amount(dataset, job, findings)
    _undeclared_parts(schema, findings)
    _dead_columns(schema, findings)
    if len(dataset.transitions) < FEWEST_TRANSITIONS:
        return
    checks = _Checks(dataset, job, schema, findings)
    for index, name in enumerate(schema.state_names):
        checks.state(index, quoted(name))
    for index, name in enumerate(dataset.action_names):
        checks.action(index, quoted(name))
    checks.reward()
    checks.copies()


def _amount(dataset: Dataset, job: Job, findings: Findings) -> None:
    count = len(dataset.transitions)
    found = (
        f"There is too little data: {job.logs.path} gives {count:,} transitions in {len(dataset.returns):,} episodes"
    )
    if count < FEWEST_TRANSITIONS:
        advice = "Log more, or check [logs] episode and terminal, and the rows that were left out."
        findings.fatal("too_little_data", f"{found}, and training needs at least {FEWEST_TRANSITIONS}. {advice}")
    elif count < ENOUGH_EPISODES * SEGMENT_STEPS * 10 and (
        count < FEW_TRANSITIONS or segments(dataset.transitions.episode)[-1] + 1 < ENOUGH_EPISODES
    ):
        findings.warning(
            "too_little_data",
            f"{found}, so only a large gain can be shown. Log at least {ENOUGH_EPISODES} episodes and some thousands "
            f"of steps, or {ENOUGH_EPISODES * SEGMENT_STEPS:,} steps of one run.",
        )


def _undeclared_parts(schema: Schema, findings: Findings) -> None:
    for part in ("episode", "terminal"):
        for column in schema.columns:
            if loosely(column) in map(loosely, USUAL_NAMES[part]) and getattr(schema.roles, part) is None:
                findings.warning(
                    "unused_column",
                    f"The log has a column {quoted(column)} that the job does not use. Unless it is declared as "
                    f"[logs] {part}, the policy may learn across resets.",
                )


def _dead_columns(schema: Schema, findings: Findings) -> None:
    """Among those that the job does not use, so that no one is tempted by them."""
    used = {loosely(column.name) for column in (*schema.spans, *schema.roles.places())}
    dead = [
        f"{quoted(name)} ({text}{', a sentinel value' * is_sentinel(as_number(text))})"
        for name, text in schema.unchanging.items()
        if loosely(name) not in used
    ]
    if dead:
        message = "Unused columns that are constant through the first rows of every file, and may be dead: "
        findings.info("dead_columns", message + ", ".join(dead[:20]) + " and others" * (len(dead) > 20) + ".")


@dataclass
class _Checks:
    dataset: Dataset
    job: Job
    schema: Schema
    findings: Findings

    @cached_property
    def data(self) -> Transitions:
        return self.dataset.transitions

    @cached_property
    def follows(self) -> np.ndarray:
        """For each transition, whether the one before it is of its episode."""
        return np.append(False, np.diff(self.data.episode) == 0)

    @cached_property
    def rows(self) -> np.ndarray:
        """A sample of the transitions that have one before them, if there are such."""
        return some(
            self.follows if self.follows.sum() >= FEWEST_TRANSITIONS else np.ones_like(self.follows), SAMPLED_ROWS
        )

    @cached_property
    def can_fit(self) -> bool:
        return len(self.rows) >= FEWEST_ROWS_TO_FIT and len(self.schema.state_names) <= MOST_STATES_TO_FIT

    def present(self, states: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return states[rows, : len(self.schema.state_names)]

    def warn(self, kind: str, message: str) -> None:
        if sum(finding.kind == kind for finding in self.findings.entries) < MOST_OF_A_KIND:
            self.findings.warning(kind, message)

    def state(self, index: int, name: str) -> None:
        values = np.ascontiguousarray(self.data.state[:, index])
        if values.min() == values.max():
            if index in self.dataset.control.set_points:
                return
            sentinel = ", a sentinel value: the sensor may not be connected" * is_sentinel(values[0])
            self.warn(
                "constant_state", f"The state {name} is constant at {values[0]:g}{sentinel}. Remove it from the states."
            )
            return
        if names := self.dataset.categories.get(index):
            if absent := [names[place] for place in np.setdiff1d(range(len(names)), values.astype(int))]:
                message = f"The state {name} is never {listed(absent)}, so nothing shows what a policy should do then."
                self.warn("unseen_category", f"{message} Remove that from [logs] categories, or log it.")
            return
        self._far_out(values, name)
        change = np.diff(values)
        if not (self.dataset.external[index] and self.dataset.external_is_declared):
            self._stuck(values, change, name)
        rises, falls = int((change > 0).sum()), int((change < 0).sum())
        self._leaks(index, name, is_counter=rises > 100 * max(falls, 0.2) and falls < len(self.dataset.returns) / 4)

    def _far_out(self, values: np.ndarray, name: str) -> None:
        """Also finds a marker that fills many rows, by leaving the extreme value out of the usual range."""
        for row in (int(values.argmin()), int(values.argmax())):
            others = (sample := values[self.rows])[sample != values[row]]
            low, high = np.quantile(others, [0.01, 0.99]) if len(others) >= 50 else (0, 0)
            if high > low and not low - FAR_OUT * (high - low) <= values[row] <= high + FAR_OUT * (high - low):
                self.warn(
                    "outlier",
                    f"{self.dataset.where(row)}: the state {name} is {values[row]:.7g}, "
                    f"though it is mostly from {low:.4g} to "
                    f"{high:.4g}. If that is a sentinel value, add it to [logs] missing; "
                    "leave out spikes with [logs] where.",
                )
                return

    def _stuck(self, values: np.ndarray, change: np.ndarray, name: str) -> None:
        """A reading that changes at most steps, and then not at all, unless it often rests at that very value."""
        still = change == 0
        edges = np.flatnonzero(np.diff(still, prepend=False, append=False)).reshape(-1, 2)
        start, end = edges[edges[:, 1] - edges[:, 0] >= SHORTEST_STUCK_RUN].T
        changes = int((~still).sum()) - len(start)  # Not those that end a rest, as all of a set point's do.
        if not len(start) or changes < SHORTEST_STUCK_RUN:
            return
        liveliness, length = changes / (len(still) - (end - start).sum()), end - start
        _, which, repeats = np.unique(values[start], return_inverse=True, return_counts=True)
        step = np.abs(change)
        drops_out = step[start - 1] > 10 * np.median(step[~still])
        # A coarse sensor rests often, so it has to rest for much longer.
        too_long = (liveliness >= 0.8) | ((liveliness >= 0.2) & (length >= max(200, len(still) / 10)))
        length = length * (too_long & ((repeats[which] < 3) | drops_out))
        if length.any():
            row = start[length.argmax()]
            self.warn(
                "stuck_state",
                f"{self.dataset.where(row)}: the state {name} is stuck at {values[row]:g} for {length.max() + 1:,} "
                "rows, "
                "though it changes often elsewhere. If the sensor had failed, leave those rows out.",
            )

    def _is_read_by_a_pi(self, state: int) -> np.ndarray:
        """For each action. A read-back would fit a proportional law too, but not one that integrates."""
        laws = (law for law in self.dataset.control.laws if isinstance(law, PidLaw) and law.integral)
        actions = [law.action for law in laws if state in (law.measurement, law.set_point)]
        return np.isin(np.arange(len(self.dataset.action_names)), actions)

    def _leaks(self, index: int, name: str, is_counter: bool) -> None:
        data, rows, actions = self.data, self.rows, self.dataset.action_names
        state = data.state[rows, index, None]
        now, before = (correlation(state, data.action[at])[0] for at in (rows, rows - 1))
        change = correlation(data.next_state[rows, index, None] - state, data.action[rows])[0]
        if is_counter and len(self.dataset.returns) > 1 and self.follows.any():
            leak = f", and its rise leaks the action {quoted(actions[change.argmax()])}" * bool(change.max() > 0.8)
            self.warn(
                "counter",
                f"The state {name} only ever rises, as a counter does{leak}. The policy would never see its logged "
                "values again. Remove it from the states.",
            )
        # A state that holds the previous action is fair.
        elif (copied := (now > 0.98) & (now > before) & ~self._is_read_by_a_pi(index)).any():
            self.warn(
                "leak",
                f"The state {name} leaks the action {quoted(actions[copied.argmax()])}: "
                "it moves with the action of its "
                "own row. If it is that action's read-back, it is not known when deciding: remove it from the states. "
                "If the controller simply acts in proportion to it, keep it.",
            )
        in_reward = {column.name for column in self.schema.roles.reward.columns}
        derived = not self.schema.roles.reward.is_column and self.schema.state_names[index].split("[")[0] in in_reward
        if not derived and correlation(state, data.reward[rows, None])[0, 0] > 0.999:
            self.warn(
                "leak",
                f"The state {name} leaks the reward: it moves with the reward of its own row. If it is "
                'known only after the action, remove it from the states; if before, try reward_row = "next".',
            )

    def action(self, index: int, name: str) -> None:
        values, low, high = self.data.action[:, index], self.dataset.action_min[index], self.dataset.action_max[index]
        advice = "Log a period with safe random changes to it."
        if values.min() == values.max():
            self.warn(
                "constant_action",
                f"The action {name} is always {values[0]:g}: with no variation, the log cannot show what it does. "
                f"{advice}",
            )
            return
        if (changes := np.count_nonzero(np.diff(values))) < min(20, len(values) / 20):
            self.warn(
                "constant_action",
                f"The action {name} changes only {changes} times, "
                f"which is too little variation to show what it does. {advice}",
            )
        elif (
            self.can_fit
            and self.dataset.test is None
            and not self._follows_a_set_point(index)
            and self._unexplained_actions[index] < 0.002
        ):
            self.warn(
                "deterministic_action",
                f"The action {name} has no variation beyond what the state decides, "
                f"so the log cannot show what another would do. {advice}",
            )
        if index not in self.dataset.action_values:
            usual_low, usual_high = np.quantile(values[self.rows], [0.05, 0.95])
            # A steady loop needs little of its valve. Only near zero may that be a fraction taken for a percentage.
            is_steady = usual_low > low + 0.05 * (high - low) and any(
                law.action == index for law in self.dataset.control.laws
            )
            if 0 < usual_high - usual_low < 0.05 * (high - low) and not is_steady:
                self.warn(
                    "action_scale",
                    f"The action {name} is mostly from {usual_low:.4g} to {usual_high:.4g}, a sliver of its limits, "
                    f"{low:.6g} to {high:.6g}. Check its unit, and whether it was logged before it was clipped.",
                )

    def _follows_a_set_point(self, action: int) -> bool:
        """Its moves then show what the action does, however fixed the law."""
        wanted = [
            law.set_point
            for law in self.dataset.control.laws
            if law.action == action and (not isinstance(law, PidLaw) or law.integral or law.set_point_weight > 0.01)
        ]
        return any(column is not None and np.ptp(self.data.state[self.rows, column]) for column in wanted)

    @cached_property
    def _unexplained_actions(self) -> np.ndarray:
        return unexplained(self.present(self.data.state, self.rows), self.data.action[self.rows])

    def reward(self) -> None:
        reward, expression = self.data.reward, self.schema.roles.reward
        name = quoted(expression.text)
        if reward.min() == reward.max():
            if not (self.data.terminal.any() and reward[0]):  # Otherwise it pays for lasting, or for finishing.
                self.warn(
                    "constant_reward",
                    f"The reward {name} is constant at {reward[0]:g}, so no policy is better than another. "
                    "If it comes from a meter, that meter is dead. Choose a reward that the actions change.",
                )
            return
        if expression.looks_ahead or self.job.logs.period or not self.can_fit or not self.follows[self.rows].all():
            return

        def missed(fitted_to: np.ndarray, paid_at: np.ndarray) -> float:
            parts = [self.present(self.data.state, fitted_to), self.data.action[fitted_to]]
            inputs = np.concatenate([*parts, self.present(self.data.next_state, fitted_to)], axis=1)
            return float(unexplained(inputs, reward[paid_at, None])[0])

        rows = self.rows[~self.data.terminal[self.rows]]
        moved = self.job.logs.reward_row == "next"
        own, other = (
            (missed(rows - 1, rows - 1), missed(rows, rows - 1))
            if moved
            else (missed(rows, rows), missed(rows - 1, rows))
        )
        if other < 0.5 * own and own > 1e-5:
            self.warn(
                "reward_row",
                f"The reward {name} fits {'its own' if moved else 'the previous'} row's state and action better: they "
                f"miss {other:.2%} of its variance, against {own:.2%} as it is read now. "
                f'Set [logs] reward_row = "{"same" if moved else "next"}".',
            )

    def copies(self) -> None:
        """A copy among the held-out episodes would flatter the verdict."""
        data = self.data
        starts = np.flatnonzero(~self.follows)
        lengths = np.diff(starts, append=len(data))
        starts, lengths = starts[lengths >= 10], lengths[lengths >= 10]
        marks = [
            part[starts + offset] for offset in (0, lengths // 2, lengths - 1) for part in (data.state, data.action)
        ]
        _, first = np.unique(
            np.column_stack([*marks, lengths, self.dataset.returns[data.episode[starts]]]), axis=0, return_index=True
        )
        if len(copies := np.setdiff1d(np.arange(len(starts)), first)):
            self.warn(
                "copied_episodes",
                f"{self.dataset.where(starts[copies[0]])} starts an episode that is a copy of an earlier one, "
                "and there "
                f"are {len(copies):,} such. If exports overlap, remove the copies, or declare [logs] time and episode.",
            )
