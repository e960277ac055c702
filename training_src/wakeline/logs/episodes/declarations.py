"""Checks what the job declares about its actions against the rows."""

import itertools
import math

import numpy as np

from wakeline.logs.episodes.steps import Steps
from wakeline.logs.findings import Findings
from wakeline.logs.formats.table import more_rows
from wakeline.logs.tables.rows import Schema
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job import Job
from wakeline_core.job.logs import ActionSpec
from wakeline_core.names import spelling

_ROUNDING = 1e-6  # A limit of 0.1 is logged as 0.10000000149 in float32.
MOST_CHOICES = 1024  # A network has an output for each combination.


def action_limits(job: Job, rows: Steps, schema: Schema, findings: Findings) -> tuple[np.ndarray, np.ndarray]:
    """Returns the declared limits of each action element, or else its logged range."""
    action = schema.part(rows.values, schema.roles.actions)
    low, high = np.nan_to_num(np.fmin.reduce(action)), np.nan_to_num(np.fmax.reduce(action))
    for index, (key, name) in enumerate(schema.actions):
        spec, logged = job.actions.get(key, ActionSpec()), action[:, index]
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
        if len(outside := np.flatnonzero(~allowed & ~np.isnan(logged))):
            message = (
                f"{schema.where(rows, outside[0])}: the action {quoted(name)} is {logged[outside[0]]:.8g}, outside "
                f"{declared}.{more_rows(len(outside))} The log runs from {np.nanmin(logged):.8g} to "
                f"{np.nanmax(logged):.8g}. Correct the rows or [actions]."
            )
            findings.fatal("action_limits", message)
    return low, high


def action_choices(job: Job, schema: Schema) -> np.ndarray | None:
    """Returns every combination of the discrete actions' values, with NaN for each continuous action."""
    if not any(action.values for action in job.actions.values()):
        return None
    values = [sorted(set(job.actions[key].values or [np.nan])) for key, _ in schema.actions]
    if (count := math.prod(map(len, values))) > MOST_CHOICES:
        raise Refusal(f"[actions] has {count:,} combinations of values; at most {MOST_CHOICES:,}. Use min and max.")
    return np.array(list(itertools.product(*values)))


def action_masks(job: Job, rows: Steps, schema: Schema, findings: Findings) -> dict[int, tuple[int | None, ...]]:
    """Returns the masks as `Dataset.masks` holds them. A logged action that its own mask forbids shows that the mask is
    read wrongly.
    """
    state, action = (schema.part(rows.values, part) for part in (schema.roles.states, schema.roles.actions))
    names, masks = schema.state_names, {}
    for index, (key, name) in enumerate(schema.actions):
        spec = job.actions.get(key, ActionSpec())
        if not (spec.mask and spec.values):
            continue
        columns = spec.mask if len(spec.mask) > 1 else [f"{spec.mask[0]}[{n}]" for n in range(len(spec.values))]
        found = [spelling(column, names) if column else "" for column in columns]
        if None in found or (len(spec.mask) == 1 and spelling(f"{spec.mask[0]}[{len(columns)}]", names)):
            raise Refusal(
                f"The mask of {quoted(name)} needs one number for each of its {len(columns)} values. Correct it."
            )
        places = {value: names.index(own) if own else None for value, own in zip(spec.values, found, strict=True)}
        masks[index] = tuple(places[value] for value in sorted(places))
        for value, place in places.items():
            flag = np.ones(len(rows)) if place is None else np.nan_to_num(state[:, place], nan=1.0)
            if len(bad := np.flatnonzero(((flag != 0) & (flag != 1)) | ((flag == 0) & (action[:, index] == value)))):
                row, mask = bad[0], quoted(names[place or 0])
                forbidden = f"{quoted(name)} is {value:g}, but its mask {mask} is 0 and forbids that"
                wrong = forbidden if flag[row] == 0 else f"the mask {mask} is {flag[row]:g}, and should be 0 or 1"
                advice = "Give the mask's columns in the order of the values, with 1 for allowed."
                message = f"{schema.where(rows, row)}: {wrong}.{more_rows(len(bad))} {advice}"
                findings.fatal("action_mask", message)
    return masks


def require_propensities(job: Job, rows: Steps, schema: Schema) -> None:
    propensity = schema.part(rows.values, [job.logs.propensity])[:, 0] if job.logs.propensity else np.ones(0)
    if len(bad := np.flatnonzero((propensity <= 0) | (propensity > 1))):
        raise Refusal(
            f"{schema.where(rows, bad[0])}: {quoted(job.logs.propensity)} is {propensity[bad[0]]:g}, but should "
            f"be a probability above 0.{more_rows(len(bad))} Correct it, or remove [logs] propensity."
        )


def _limit_of_element(limit: float | tuple[float, ...], key: str, index: int, schema: Schema) -> float:
    if not isinstance(limit, tuple):
        return limit
    keys = [key for key, _ in schema.actions]
    width = keys.count(key)
    if len(limit) != width:
        raise Refusal(f"[actions] gives {len(limit)} limits for {quoted(key)}, which has {width} elements.")
    return limit[index - keys.index(key)]
