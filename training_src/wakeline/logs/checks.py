"""Finds what is wrong with a log as a whole: its amount, its unused columns, its reward and its copies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wakeline.logs.dataset import Dataset
from wakeline.logs.episodes.transitions import Transitions
from wakeline.logs.findings import Findings
from wakeline.logs.regression import unexplained
from wakeline.logs.splitting import ENOUGH_EPISODES, SEGMENT_STEPS, segments
from wakeline.logs.tables.missing import as_number, is_sentinel
from wakeline.logs.tables.rows import Schema, some
from wakeline.logs.tables.usual_names import USUAL_NAMES
from wakeline_core.errors import quoted
from wakeline_core.job import Job
from wakeline_core.names import loosely

FEWEST_TRANSITIONS, FEW_TRANSITIONS = 10, 500  # To train at all, and for a verdict.
SAMPLED_ROWS, FEWEST_ROWS_TO_FIT, MOST_STATES_TO_FIT = 4000, 300, 100  # They bound the checks that fit a model.


def check_dataset(dataset: Dataset, job: Job, schema: Schema, findings: Findings) -> None:
    _amount(dataset, job, findings)
    _undeclared_parts(schema, findings)
    _dead_columns(schema, findings)
    if len(dataset.transitions) < FEWEST_TRANSITIONS:
        return
    sample = Sample(dataset)
    _reward(sample, job, schema, findings)
    _copies(sample, findings)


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
    """Finds dead columns among those that the job does not use, so that no one is tempted by them."""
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
class Sample:
    """Holds the rows that a check fits its regressions to."""

    dataset: Dataset

    @cached_property
    def data(self) -> Transitions:
        return self.dataset.transitions

    @cached_property
    def follows(self) -> np.ndarray:
        """Says for each transition whether the one before it is of its episode."""
        return np.append(False, np.diff(self.data.episode) == 0)

    @cached_property
    def rows(self) -> np.ndarray:
        """Returns a sample of the transitions that have one before them, if there are such."""
        return some(
            self.follows if self.follows.sum() >= FEWEST_TRANSITIONS else np.ones_like(self.follows), SAMPLED_ROWS
        )

    @cached_property
    def can_fit(self) -> bool:
        return len(self.rows) >= FEWEST_ROWS_TO_FIT and self.dataset.present_states <= MOST_STATES_TO_FIT

    def present(self, states: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return states[rows, : self.dataset.present_states]


def _reward(sample: Sample, job: Job, schema: Schema, findings: Findings) -> None:
    reward, expression = sample.data.reward, schema.roles.reward
    name = quoted(expression.text)
    if reward.min() == reward.max():
        if not (sample.data.terminal.any() and reward[0]):  # Otherwise it pays for lasting, or for finishing.
            findings.warning(
                "constant_reward",
                f"The reward {name} is constant at {reward[0]:g}, so no policy is better than another. "
                "If it comes from a meter, that meter is dead. Choose a reward that the actions change.",
            )
        return
    if expression.looks_ahead or job.logs.period or not sample.can_fit or not sample.follows[sample.rows].all():
        return

    def missed(fitted_to: np.ndarray, paid_at: np.ndarray) -> float:
        parts = [sample.present(sample.data.state, fitted_to), sample.data.action[fitted_to]]
        inputs = np.concatenate([*parts, sample.present(sample.data.next_state, fitted_to)], axis=1)
        return float(unexplained(inputs, reward[paid_at, None])[0])

    rows = sample.rows[~sample.data.terminal[sample.rows]]
    moved = job.logs.reward_row == "next"
    own, other = (
        (missed(rows - 1, rows - 1), missed(rows, rows - 1)) if moved else (missed(rows, rows), missed(rows - 1, rows))
    )
    if other < 0.5 * own and own > 1e-5:
        findings.warning(
            "reward_row",
            f"The reward {name} fits {'its own' if moved else 'the previous'} row's state and action better: they "
            f"miss {other:.2%} of its variance, against {own:.2%} as it is read now. "
            f'Set [logs] reward_row = "{"same" if moved else "next"}".',
        )


def _copies(sample: Sample, findings: Findings) -> None:
    """A copy among the held-out episodes would flatter the verdict."""
    data = sample.data
    starts = np.flatnonzero(~sample.follows)
    lengths = np.diff(starts, append=len(data))
    starts, lengths = starts[lengths >= 10], lengths[lengths >= 10]
    marks = [part[starts + offset] for offset in (0, lengths // 2, lengths - 1) for part in (data.state, data.action)]
    _, first = np.unique(
        np.column_stack([*marks, lengths, sample.dataset.returns[data.episode[starts]]]), axis=0, return_index=True
    )
    if len(copies := np.setdiff1d(np.arange(len(starts)), first)):
        findings.warning(
            "copied_episodes",
            f"{sample.dataset.where(starts[copies[0]])} starts an episode that is a copy of an earlier one, "
            "and there "
            f"are {len(copies):,} such. If exports overlap, remove the copies, or declare [logs] time and episode.",
        )
