"""Checks what the job declares about its actions against the rows."""

import itertools
import math

import numpy as np

from wakeline.logs.rows import Rows, Schema
from wakeline.logs.table import more_rows
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job import ActionSpec, Job
from wakeline_core.result import Finding

_ROUNDING = 1e-6  # A limit of 0.1 is logged as 0.10000000149 in float32.
MOST_CHOICES = 1024


def action_limits(job: Job, rows: Rows, schema: Schema, findings: list[Finding]) -> tuple[np.ndarray, np.ndarray]:
    """The declared limits of each action element, or else its logged range."""
    low, high = rows.action.min(axis=0), rows.action.max(axis=0)
    for index, (key, name) in enumerate(zip(schema.action_keys, schema.action_names, strict=True)):
        spec, logged = job.actions.get(key, ActionSpec()), rows.action[:, index]
        if spec.values is not None:
            low[index], high[index] = min(spec.values), max(spec.values)
            allowed = np.zeros(len(rows), bool)
            for value in spec.values:
                allowed |= np.isclose(logged, value, _ROUNDING, 0)
            declared = f"the values {', '.join(f'{value:g}' for value in spec.values[:20])}"
        else:
            for limits, limit in ((low, spec.min), (high, spec.max)):
                if limit is not None:
                    limits[index] = _limit_of_element(limit, key, index, schema)
            slack = _ROUNDING * max(abs(low[index]), abs(high[index]))
            allowed = (logged >= low[index] - slack) & (logged <= high[index] + slack)
            declared = f"the limits {low[index]:g} to {high[index]:g}"
        if len(outside := np.flatnonzero(~allowed)):
            message = (
                f"{schema.where(rows, outside[0])}: the action {quoted(name)} is {logged[outside[0]]:.8g}, outside "
                f"{declared}.{more_rows(len(outside))} The log runs from {logged.min():.8g} to "
                f"{logged.max():.8g}. Correct the rows or [actions]."
            )
            findings.append(Finding(severity="fatal", message=message))
        elif logged.min() == logged.max():
            message = f"The action {quoted(name)} is always {logged[0]:g}, so the log cannot show what it does."
            findings.append(Finding(severity="warning", message=message))
    return low, high


def action_choices(job: Job, schema: Schema) -> np.ndarray | None:
    if not job.discrete:
        return None
    values = [sorted(set(job.actions[key].values or ())) for key in schema.action_keys]
    if (count := math.prod(map(len, values))) > MOST_CHOICES:
        raise Refusal(f"[actions] has {count:,} combinations of values; at most {MOST_CHOICES:,}. Use min and max.")
    return np.array(list(itertools.product(*values)))


def require_propensities(job: Job, rows: Rows, schema: Schema) -> None:
    if job.logs.propensity and len(bad := np.flatnonzero((rows.propensity <= 0) | (rows.propensity > 1))):
        raise Refusal(
            f"{schema.where(rows, bad[0])}: {quoted(job.logs.propensity)} is {rows.propensity[bad[0]]:g}, but should "
            f"be a probability above 0.{more_rows(len(bad))} Correct it, or remove [logs] propensity."
        )


def _limit_of_element(limit: float | tuple[float, ...], key: str, index: int, schema: Schema) -> float:
    if not isinstance(limit, tuple):
        return limit
    width = schema.action_keys.count(key)
    if len(limit) != width:
        raise Refusal(f"[actions] gives {len(limit)} limits for {quoted(key)}, which has {width} elements.")
    return limit[index - schema.action_keys.index(key)]
