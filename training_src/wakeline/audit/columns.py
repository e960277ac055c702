"""Finds what is wrong with single states and actions. Much that is odd in a table is usual in a feedback loop."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wakeline.control.analysed_log import AnalysedLog
from wakeline.control.laws import PidLaw
from wakeline.logs.checks import FEWEST_TRANSITIONS, Sample
from wakeline.logs.findings import Findings
from wakeline.logs.regression import correlation, unexplained
from wakeline.logs.tables.missing import is_sentinel
from wakeline_core.errors import listed, quoted
from wakeline_core.result import Finding

SHORTEST_STUCK_RUN = 20  # Rows. A rounded reading repeats for fewer by chance.
FAR_OUT = 20  # Times the span of the middle 98% of a column.
MOST_OF_A_KIND = 10  # Findings. A wide log would otherwise bury the others.


def check_columns(dataset: AnalysedLog) -> list[Finding]:
    checks = _Checks(dataset, Findings())
    if len(dataset.transitions) >= FEWEST_TRANSITIONS:
        for index, name in enumerate(dataset.state_names[: dataset.present_states]):
            checks.state(index, quoted(name))
        for index, name in enumerate(dataset.action_names):
            checks.action(index, quoted(name))
    return checks.findings.entries


@dataclass
class _Checks(Sample):
    dataset: AnalysedLog
    findings: Findings

    def warn(self, kind: str, message: str) -> None:
        if sum(finding.kind == kind for finding in self.findings.entries) < MOST_OF_A_KIND:
            self.findings.warning(kind, message)

    def state(self, index: int, name: str) -> None:
        values = np.ascontiguousarray(self.data.state[:, index])
        extremes = int(values.argmin()), int(values.argmax())
        if values[extremes[0]] == values[extremes[1]]:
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
        self._far_out(values, extremes, name)
        change = np.diff(values)
        if not (self.dataset.external[index] and self.dataset.external_is_declared):
            self._stuck(values, change, name)
        rises, falls = int(np.count_nonzero(change > 0)), int(np.count_nonzero(change < 0))
        self._leaks(index, name, is_counter=rises > 100 * max(falls, 0.2) and falls < len(self.dataset.returns) / 4)

    def _far_out(self, values: np.ndarray, extremes: tuple[int, int], name: str) -> None:
        """Also finds a marker that fills many rows, by leaving the extreme value out of the usual range."""
        for row in extremes:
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
        """Finds a reading that changes at most steps, and then not at all, unless it often rests at that very value."""
        if np.count_nonzero(still := change == 0) < SHORTEST_STUCK_RUN:
            return
        edges = np.flatnonzero(np.diff(still, prepend=False, append=False)).reshape(-1, 2)
        start, end = edges[edges[:, 1] - edges[:, 0] >= SHORTEST_STUCK_RUN].T
        changes = np.count_nonzero(~still) - len(start)  # Not those that end a rest, as all of a set point's do.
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
        """Says for each action whether a PI's law explains it. A read-back would fit a proportional law too, but not
        one that integrates.
        """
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
        reward = self.dataset.reward
        derived = not reward.is_column and reward.reads(index, self.dataset.present_states, len(actions))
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
        """Says whether the action follows a set point, whose moves show what it does however fixed the law."""
        wanted = [
            law.set_point
            for law in self.dataset.control.laws
            if law.action == action and (not isinstance(law, PidLaw) or law.integral or law.set_point_weight > 0.01)
        ]
        return any(column is not None and np.ptp(self.data.state[self.rows, column]) for column in wanted)

    @cached_property
    def _unexplained_actions(self) -> np.ndarray:
        return unexplained(self.present(self.data.state, self.rows), self.data.action[self.rows])
