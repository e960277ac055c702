"""Goes from steps to episodes and transitions. A cut is no terminal, and no transition spans a reset."""

import hashlib
import itertools
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from wakeline.logs.episodes.history import among, states_with_history
from wakeline.logs.episodes.reward import RewardFormula, reward_formula
from wakeline.logs.episodes.steps import Steps
from wakeline.logs.findings import Findings
from wakeline.logs.tables.rows import Schema, jumps_among, some, take_in_place, take_into

_HASHED_ROWS = 2048  # At a time.


@dataclass(frozen=True)
class Transitions:
    """Holds transitions in the log's units, ordered by episode and then by time."""

    state: np.ndarray  # [transitions, states]
    action: np.ndarray  # [transitions, actions]
    reward: np.ndarray
    next_state: np.ndarray  # Means nothing where `terminal` is true.
    terminal: np.ndarray
    episode: np.ndarray
    propensity: np.ndarray  # The chance that the controller took this action; 0 where unknown.

    def __len__(self) -> int:
        return len(self.reward)

    def take(self, index: np.ndarray) -> Self:
        return replace(self, **{part.name: getattr(self, part.name)[index] for part in fields(self)})

    def among(self, index: np.ndarray) -> Self:
        """Is `take` for many rows: a large history stays unstacked."""
        return replace(self, **{part.name: among(getattr(self, part.name), index) for part in fields(self)})

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part, first in itertools.product(fields(self), range(0, len(self), _HASHED_ROWS)):
            digest.update(np.ascontiguousarray(getattr(self, part.name)[first : first + _HASHED_ROWS]).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Episodes:
    transitions: Transitions
    returns: np.ndarray
    steps: np.ndarray
    across_resets: int
    file: np.ndarray  # Where each transition's row is.
    line: np.ndarray
    reward: RewardFormula
    order: np.ndarray
    follow_in_time: bool
    test: np.ndarray | None  # [transitions, actions]: what a test signal added.


def with_outcomes_moved_up(steps: Steps, schema: Schema) -> Steps:
    """Moves the outcomes up, for logs in which a row tells the outcome of the action before it: its reward, and whether
    the process ended.
    """
    for position in schema.positions(schema.roles.actions):
        steps.values[steps.last, position] = np.nan  # Nothing tells what came of it.
    reward = np.where(steps.last, np.nan, np.roll(steps.reward, -1))
    terminal = np.roll(steps.terminal, -1) & ~steps.last
    return replace(steps, reward=reward, terminal=terminal)


def build_episodes(
    steps: Steps, schema: Schema, history: int, a_row_late: bool, move_costs: np.ndarray, findings: Findings
) -> Episodes:
    """Uses up `steps`."""
    roles, last, paid = schema.roles, steps.last, ~np.isnan(steps.reward)
    state, action = schema.part(steps.values, roles.states), schema.part(steps.values, roles.actions)
    episode = np.cumsum(np.append(False, last[:-1]))
    own_next = schema.part(steps.values, roles.next_states) if roles.next_states else None
    reset = np.zeros(len(steps), bool) if own_next is None else _across_resets(steps, state, own_next, findings)
    usable = paid & ~reset & (~last | steps.terminal | (own_next is not None))
    starts = np.flatnonzero(np.roll(last, 1))
    if history:
        position = np.arange(len(steps)) - starts[episode]
        if early := int((usable & (position < history)).sum()):
            message = f"The first {history} rows of each episode have no full history, so {early:,} are no transitions."
            findings.info("history", message)
        usable &= position >= history

    rows = np.flatnonzero(usable)
    after = np.empty((len(rows), state.shape[1]), order="F")
    take_into(after, *((state, rows + ~last[rows]) if own_next is None else (own_next, rows)))
    chosen, formula = action[rows], reward_formula(steps, schema, rows, a_row_late)
    if move_costs.any():
        moves = np.abs(np.diff(action, axis=0, prepend=action[:1]))
        steps.reward[:] -= np.nan_to_num(moves) @ move_costs * ~np.roll(last, 1)
        formula = replace(formula, move_costs=move_costs)
    returns, lengths = (
        np.add.reduceat(np.where(paid, steps.reward, 0), starts),
        np.add.reduceat(paid, starts, dtype=int),
    )
    is_the_same = formula.text is None and formula.move_costs is None
    reward = formula.others[:, 0] if is_the_same else steps.reward[rows]
    propensity = schema.part(steps.values, [roles.propensity])[rows, 0] if roles.propensity else np.zeros(len(rows))
    test = np.zeros_like(chosen) if roles.test_signals else None
    for column, (key, _) in enumerate(schema.actions):
        if test is not None and key in roles.test_signals:
            test[:, column] = schema.part(steps.values, [roles.test_signals[key]])[rows, 0]
    episode = episode[usable]
    if history:
        state, after = states_with_history(state, action, rows, history, after)
    else:
        state = take_in_place(state, usable)
    transitions = Transitions(state, chosen, reward, after, steps.terminal[usable], episode, propensity)
    place = steps.file[usable], steps.line[usable]
    return Episodes(transitions, returns, lengths, int(reset.sum()), *place, formula, *_in_order_of_time(steps), test)


def _in_order_of_time(steps: Steps) -> tuple[np.ndarray, bool]:
    """Returns each episode's place, and whether the times give it. Where episodes overlap, only the files have an
    order.
    """
    starts, ends = steps.time[np.roll(steps.last, 1)], steps.time[steps.last]
    order = np.argsort(starts, kind="stable")
    apart = len(order) > 1 and np.mean(starts[order[1:]] > ends[order[:-1]]) > 0.5
    return np.argsort(order) if apart else np.arange(len(order)), bool(apart)


def _across_resets(steps: Steps, state: np.ndarray, own_next: np.ndarray, findings: Findings) -> np.ndarray:
    """Returns last rows whose next state the logger wrote after the reset.

    A plant that runs on through the end of a shift joins up with the following episode too, but takes
    an ordinary step there.
    """
    ends = np.flatnonzero(steps.last[:-1])
    joined = ends[np.isclose(own_next[ends], state[ends + 1], 1e-5, 1e-8).all(axis=1)]
    ordinary, reset = some(~steps.last), np.zeros(len(steps), bool)
    if (
        len(joined)
        and len(ordinary)
        and jumps_among(*(own_next[at] - state[at] for at in (joined, ordinary))).mean() > 0.25
    ):
        reset[joined] = True
        reset = (reset | steps.marked_end) & ~steps.terminal
    if reset.any():
        message = (
            f"In the last row of {reset.sum():,} episodes the next state is the first state of the following "
            "episode. Those transitions are counted, but not learned from."
        )
        findings.info("across_resets", message)
    return reset
