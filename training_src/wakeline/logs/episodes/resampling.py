"""Makes one step for each control period, from rows that were logged more often."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from wakeline.logs.episodes.steps import Steps
from wakeline.logs.findings import Findings, rows_are
from wakeline.logs.tables.rows import Schema
from wakeline.logs.tables.timing import duration
from wakeline_core.errors import Refusal, quoted

FEWEST_UPDATES = 20  # Of a signal, for their time within the period to be no chance.


def resampled(steps: Steps, schema: Schema, choices: Sequence[Sequence[float] | None], findings: Findings) -> Steps:
    """A period has its first row's state, its mean or commonest action, and the sum of its rewards.

    `choices` has each action element's values, if it is discrete.
    """
    period, time, inside = duration(schema.spec, "period", steps.time) or 1, steps.time, ~steps.last[:-1]
    step = float(np.median(np.diff(time)[inside])) if inside.any() else period
    if step > 1.1 * period:
        raise Refusal(
            f"[logs] period is {quoted(schema.spec.period)}, but the rows are {step:g} apart. Make it that or more."
        )
    starts = np.roll(steps.last, 1)
    episode = np.cumsum(starts) - 1
    # Periods follow the clock, or an episode that has an id of its own. The margin is for jitter.
    origin = time[starts][episode] if schema.roles.episode else _phase_of_updates(steps, schema, period, step)
    number, into = np.divmod(time - origin + step / 4, period)
    first = np.flatnonzero(starts | np.append(True, np.diff(number) != 0))
    counts = np.diff(first, append=len(steps))
    end = first + counts - 1

    for position, values in zip_longest(
        schema.positions([*schema.roles.actions, *schema.roles.test_signals.values()]), choices
    ):
        action = steps.values[:, position]
        if values:
            held = np.stack([np.add.reduceat(np.isclose(action, value), first, dtype=np.int32) for value in values])
            action[first] = np.where(held.any(axis=0), np.array(values)[held.argmax(axis=0)], action[first])
        else:
            known = ~np.isnan(action)
            with np.errstate(invalid="ignore"):
                mean = np.add.reduceat(np.where(known, action, 0), first) / np.add.reduceat(known, first, dtype=int)
            action[first] = mean.clip(np.fmin.reduceat(action, first), np.fmax.reduceat(action, first))
    reward = np.add.reduceat(np.nan_to_num(steps.reward), first)
    reward[np.logical_and.reduceat(np.isnan(steps.reward), first)] = np.nan
    last = steps.last[end] | np.append(np.diff(number[first]) > 1, True)

    # A period that was joined late has no state from its start.
    whole = ~(starts[first] & (into[first] > max(1.25 * step, period / 10))) | (step > 0.9 * period)
    if not whole.any():
        raise Refusal(f"No episode lasts a whole [logs] period of {quoted(schema.spec.period)}. Shorten it.")
    late = int(counts[~whole].sum())
    message = f"{len(steps):,} rows are read as {whole.sum():,} periods of {period:g}."
    findings.info(
        "resampled", message + f" {rows_are(late)} left out, in periods that were joined late." * bool(late), late
    )
    outcome = {
        "reward": reward,
        "terminal": np.logical_or.reduceat(steps.terminal, first),
        "marked_end": steps.marked_end[end],
        "last": last,
    }
    return replace(steps.take(first[whole]), **{name: values[whole] for name, values in outcome.items()})


def _phase_of_updates(steps: Steps, schema: Schema, period: float, step: float) -> float:
    """Returns the time within a period at which a held action or reading is renewed, or 0 if none is held so."""
    for position in schema.positions([*schema.roles.actions, *schema.roles.states]):
        values = steps.values[:, position]
        updates = steps.time[1:][(np.abs(np.diff(values)) > 0) & ~steps.last[:-1]]
        if FEWEST_UPDATES <= len(updates) < len(values) / 2:
            phases, counts = np.unique(np.round(updates % period / step), return_counts=True)
            if counts.max() > 0.9 * len(updates):
                return float(phases[counts.argmax()] * step)
    return 0.0
