"""Finds rows that are no steps of the plant: a historian's repeats while its link is down, and a loop that is off."""

import numpy as np

from wakeline.logs.findings import Findings, rows_are
from wakeline.logs.formats.table import Column, Kind
from wakeline.logs.tables.rows import Rows, Schema
from wakeline_core.errors import quoted

SHORTEST_SPELL = 20  # Rows. A loop with a sticking valve has been seen to rest for fourteen.
AROUND = 10  # Rows on either side of a spell, which show how lively the log is there.
CHANCE = 1e-7  # At most, that a live plant rests so long in one place.
MOST_SIGNALS, MOST_SPELLS, CONTEXT = 32, 10_000, 50


def idle_rows(rows: Rows, schema: Schema, findings: Findings) -> np.ndarray:
    roles, found = schema.roles, np.zeros(len(rows), bool)
    if roles.is_vector or roles.next_states or not roles.actions or len(rows) < 4 * AROUND:
        return found
    if not schema.spec.where and (off := _switched_off(rows, schema)):
        name, found = off
        message = (
            f"{schema.where(rows, found.argmax())}: the set point {quoted(name)} is 0 and the output rests, so the "
            f"loop is taken to be switched off. {rows_are(found.sum())} left out. To choose the rows yourself, set "
            "[logs] where."
        )
        findings.warning("switched_off", message, dropped=found.sum())
    if not schema.long and (frozen := _frozen(rows, schema) & ~found).any():
        message = (
            f"{schema.where(rows, frozen.argmax())}: a lively log stops dead, and repeats its last row, as a historian "
            f"does while its link is down. {rows_are(frozen.sum())} left out, and the episode is cut there."
        )
        findings.warning("frozen_rows", message, dropped=frozen.sum())
        found = found | frozen
    return found


def _spells(flags: np.ndarray) -> np.ndarray:
    """Returns [spells, 2]: where each long run of true flags starts, and where it has ended."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= SHORTEST_SPELL]


def _frozen(rows: Rows, schema: Schema) -> np.ndarray:
    """A plant that settles comes to rest by degrees, and a reading that flickers by its last digit may well stop."""
    states = schema.positions(schema.roles.states)[:MOST_SIGNALS]
    repeats, found = np.arange(len(rows)) > 0, np.zeros(len(rows), bool)
    for position in (*states, *schema.positions(schema.roles.actions)[:MOST_SIGNALS]):
        repeats[1:] &= rows.values[1:, position] == rows.values[:-1, position]
        if not repeats.any():
            return found
    spells = _spells(repeats)
    for start, end in spells[:MOST_SPELLS]:
        earlier = rows.values[max(0, start - CONTEXT) : start, states]
        near = np.append(repeats[max(1, start - AROUND) : start], repeats[end : end + AROUND])
        around = np.append(repeats[max(1, start - CONTEXT) : start], repeats[end : end + CONTEXT])
        if len(earlier) <= AROUND or near.mean() > 0.35 or max(around.mean(), 0.15) ** (end - start) > CHANCE:
            continue
        for column in (column for column in earlier.T if len(np.unique(column)) > 5):
            steps, digit = np.diff(column[-AROUND - 1 :]), np.nanmin(np.diff(np.unique(column)))
            found[start:end] |= steps.min() < 0 < steps.max() and np.abs(steps).max() > 1.5 * digit
    return found


def _switched_off(rows: Rows, schema: Schema) -> tuple[str, np.ndarray] | None:
    """A set point of 0 means off if it is far from the others, and the measurement stays away from it."""
    rewarded = [name for name in schema.roles.states if Column(name, Kind.NUMBER) in schema.roles.reward.columns]
    if len(rewarded) != 2 or len(schema.positions(rewarded)) != 2:
        return None
    for name, other in (rewarded, rewarded[::-1]):
        wanted, measured = (rows.values[:, schema.positions([own])[0]] for own in (name, other))
        if not (is_zero := wanted == 0).any() or is_zero.all() or np.mean(np.diff(wanted) != 0) > 0.1:
            continue
        off = is_zero
        for action in schema.part(rows.values, schema.roles.actions).T:
            off = off & ((action == np.nanmin(action)) | (action == 0))
        lowest, usual = np.nanmin(wanted[~is_zero]), np.nanmedian(wanted[~is_zero])
        is_apart = lowest > 0 and np.nanmedian(measured[is_zero]) > 0.02 * usual
        if is_apart and off.sum() > 0.9 * is_zero.sum() and len(_spells(off)):
            return name, is_zero
    return None
