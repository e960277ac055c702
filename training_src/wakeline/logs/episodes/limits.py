"""Holds the job's `[limits]`, in a form that can be worked out for other states and actions than the logged ones."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wakeline.logs.findings import Findings
from wakeline.logs.formats.table import Column, Kind
from wakeline.logs.tables.expression import Compute, Expression, with_numpy
from wakeline_core.errors import Refusal, quoted, suggestion
from wakeline_core.job import Job
from wakeline_core.job.logs import LimitSpec
from wakeline_core.names import spelling


@dataclass(frozen=True)
class Limit:
    """It reads rows of [states, actions], in the log's units."""

    text: str
    spec: LimitSpec
    names: tuple[str, ...]  # Of those columns.
    categories: dict[str, tuple[str, ...]]
    spread: float = 1.0  # Of its logged values.

    def value(self, rows: Any, compute: Compute = with_numpy) -> Any:
        return _parsed(self.text, self.names, compute).formula(lambda column, _: self._column(rows, column))

    def excess(self, rows: Any, compute: Compute = with_numpy) -> Any:
        """Returns by how many spreads each row passes it. Below zero, that is the room."""
        value, low, high = self.value(rows, compute), self.spec.min, self.spec.max
        sides = [sign * (value - end) for sign, end in ((-1, low), (1, high)) if end is not None]
        return (compute(np.maximum, *sides) if len(sides) > 1 else sides[0]) / self.spread

    def _column(self, rows: Any, column: Column) -> Any:
        own = spelling(column.name, self.names)
        places = [n for n, name in enumerate(self.names) if name == own or name.startswith(f"{column.name}[")]
        if not places:
            raise Refusal(
                f"The limit {quoted(self.text)} reads {quoted(column.name)}, which is no state or action, so a policy "
                f"could not keep to it. Add it to [logs] states. {suggestion(column.name, self.names)}"
            )
        values = rows[:, places[0] : places[-1] + 1]
        if column.kind is not Kind.MATCH:
            return values
        known = self.categories.get(own or "", ())
        if not (name := spelling(column.texts[0], known)):
            raise Refusal(f"The limit {quoted(self.text)} names {quoted(column.texts[0])}, which is no category.")
        return values - known.index(name)


@functools.cache
def _parsed(text: str, names: tuple[str, ...], compute: Compute) -> Expression:
    return Expression("limit", text, list(names), compute=compute)


def limits_of(job: Job, names: list[str], state: np.ndarray, action: np.ndarray, findings: Findings) -> list[Limit]:
    """`names` are those of the present states, and then of the actions."""
    if not job.limits or not len(state):
        return []
    every = slice(None, None, max(1, len(state) // 1_000_000))
    rows, limits = np.column_stack([state[every], action[every]]), []
    for text, spec in job.limits.items():
        limit = Limit(text, spec, tuple(names), job.logs.categories)
        with np.errstate(all="ignore"):
            values = limit.value(rows)
        if not np.ndim(values) or not np.isfinite(values).all():
            raise Refusal(
                f"The limit {quoted(text)} should give a finite number for each row, from its columns. Change it."
            )
        limits.append(limit := replace(limit, spread=float(values.std() or abs(values[0]) or 1)))
        if (share := np.mean(limit.excess(rows) > 0)) > spec.share:
            findings.warning(
                "limit_passed",
                f"The logged controller passes the limit on {quoted(text)} in {share:.1%} of its steps, where "
                f"{100 * spec.share:g}% may. It runs from {values.min():.4g} to {values.max():.4g}. Check the limit's "
                "unit; a policy that keeps it may earn less than the log.",
            )
    return limits
