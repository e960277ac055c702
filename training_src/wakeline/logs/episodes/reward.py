"""Holds the reward in a form that can be worked out for other states and actions than the logged ones."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from wakeline.logs.episodes.steps import Steps
from wakeline.logs.formats.table import Column, Kind
from wakeline.logs.tables.expression import Compute, Expression, with_numpy
from wakeline.logs.tables.rows import Schema

STILL_SHARE = 0.95  # Of the rows. A column that rests so often is a setting, such as a price.


@dataclass(frozen=True)
class RewardFormula:
    """It reads one row of [state, action, next state, next action, others].

    `others` are the columns that are neither states nor actions, as each step leaves them. A reward that reads no
    state or action has no `text`, and is itself the one other column.
    """

    text: str | None
    is_column: bool
    places: dict[tuple[Column, bool], list[int]]  # For a column, and whether it is in `next(...)`.
    others: np.ndarray  # [transitions, columns]
    replayed: np.ndarray  # For each of those: the actions do not move it.
    next_action: np.ndarray | None  # [transitions, actions], if the formula reads it
    rows_per_step: float = 1.0  # Of the log, where it is resampled.
    move_costs: np.ndarray | None = None  # For each action. They come on top of the formula.

    def take(self, rows: np.ndarray) -> Self:
        next_action = None if self.next_action is None else self.next_action[rows]
        return replace(self, others=self.others[rows], next_action=next_action)

    def function(self, compute: Compute = with_numpy) -> Callable[[Any], Any]:
        """Returns a function from rows [rows, columns], in any array library, to what each of them earns."""
        if self.text is None:
            return lambda rows: rows[:, -1]
        expression = _parsed(self.text, self.is_column, compute)

        def earned(rows: Any) -> Any:
            def lookup(column: Column, ahead: bool) -> Any:
                places = self.places[column, ahead]
                return rows[:, places[0] : places[-1] + 1]

            return expression.formula(lookup)

        return earned

    def reads(self, state: int, states: int, actions: int) -> bool:
        return any(state in places or state + states + actions in places for places in self.places.values())


@functools.cache
def _parsed(text: str, is_column: bool, compute: Compute) -> Expression:
    return Expression("reward", text, [text] * is_column, compute=compute)


def reward_formula(steps: Steps, schema: Schema, rows: np.ndarray, a_row_late: bool) -> RewardFormula:
    """`rows` are the steps that are transitions."""
    roles, reward = schema.roles, schema.roles.reward
    state, action = schema.positions(roles.states), schema.positions(roles.actions)
    now, width = [*state, *action], len(state) + len(action)
    own_next = schema.positions(roles.next_states)
    places: dict[tuple[Column, bool], list[int]] = {}
    others: list[tuple[int, bool, bool]] = []
    for column, asked_ahead in dict.fromkeys(reward.reads):
        span, ahead = schema.spans[column], asked_ahead or a_row_late
        if span[0] in now:
            first = now.index(span[0]) + width * ahead
        elif span[0] in own_next and not ahead:
            first = own_next.index(span[0]) + width
        else:
            first = 2 * width + len(others)
            others += [(position, ahead, column.kind is Kind.MATCH) for position in span]
        places[column, asked_ahead] = list(range(first, first + len(span)))
    if not len(rows) or all(place[0] >= 2 * width for place in places.values()):
        return RewardFormula(None, True, {}, steps.reward[rows, None], np.zeros(1, bool), None)

    following = rows + ~steps.last[rows]
    columns = [steps.values[following if ahead else rows, place] for place, ahead, _ in others]
    values = np.nan_to_num(np.reshape(columns, (-1, len(rows))).T)
    still = np.count_nonzero(np.diff(values, axis=0), axis=0) <= (1 - STILL_SHARE) * len(rows)
    # A tariff stands still whatever is done. An alarm does too, but it is what the policy must not set off.
    rare = np.mean(values == np.median(values, axis=0), axis=0) > 0.8
    replayed = (still & ~rare) | (np.ptp(values, axis=0) == 0) | np.array([text for *_, text in others], bool)
    next_action = None
    if any(width + len(state) <= place[0] < 2 * width for place in places.values()):
        next_action = np.nan_to_num(steps.values[:, action][following])
    return RewardFormula(reward.text, reward.is_column, places, values, replayed, next_action)
