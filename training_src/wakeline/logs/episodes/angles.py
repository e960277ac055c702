"""Unwraps the states that are angles, so that passing north is a small step, and finds those that a job leaves out."""

from collections.abc import Mapping

import numpy as np

from wakeline.logs.findings import Findings
from wakeline.logs.tables.rows import Angle, Rows, Schema
from wakeline_core.errors import quoted

USUAL_TURNS = (360.0, round(2 * np.pi, 6))
SAMPLED = 200_000  # Rows.


def wrapped(values: np.ndarray, turn: float) -> np.ndarray:
    return values - turn * np.round(values / turn)


def turn_of(values: np.ndarray) -> float | None:
    """Returns the full turn of a signal that otherwise moves in small steps, if it passes from one end to the other."""
    values = values[:SAMPLED][~np.isnan(values[:SAMPLED])]
    steps = np.diff(values)
    for turn in USUAL_TURNS if len(steps) else ():
        passes = np.abs(steps) > turn / 2
        if passes.any() and 0.9 * turn < np.ptp(values) < 1.002 * turn and values.min() < 0.05 * turn:
            rest = np.abs(wrapped(steps, turn))
            if np.median(rest[passes]) < min(turn / 8, 10 * np.quantile(rest, 0.9)) and len(np.unique(values)) > 20:
                return turn
    return None


def wrapping(signals: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Returns the turn of each signal that wraps, and of each that stays near one of those, as its set point does."""
    found = {name: turn for name, values in signals.items() if (turn := turn_of(values))}
    for leader, turn in list(found.items()):
        found |= {name: turn for name, own in signals.items() if _is_near(own, signals[leader], turn)}
    return found


def _is_near(values: np.ndarray, leader: np.ndarray, turn: float) -> bool:
    """It is nearer than the same values are at other times."""
    values, leader = values[:SAMPLED], leader[:SAMPLED]
    apart, by_chance = (
        np.nanmedian(np.abs(wrapped(own - leader, turn))) for own in (values, np.roll(values, len(values) // 3))
    )
    is_fixed = np.nanmax(values) == np.nanmin(values)
    return bool(np.nanmax(np.abs(values)) <= turn and apart < turn / 12 and (is_fixed or apart <= 0.7 * by_chance))


def unwrap(rows: Rows, run: np.ndarray, schema: Schema, findings: Findings) -> dict[int, Angle]:
    """Changes the rows in place. Returns the angles, by their places among the states."""
    names, turns = schema.state_names, schema.spec.angles
    signals = dict(zip(names, (rows.values[:, place] for place in schema.positions(schema.roles.states)), strict=True))
    if not turns and schema.spec.history == "auto" and (found := wrapping(dict(list(signals.items())[:32]))):
        keys = ", ".join(f"{quoted(name)} = {turn:g}" for name, turn in found.items())
        message = f"{quoted(next(iter(found)))} wraps round, as an angle does, which a loop would take for a jump."
        findings.warning("wraps", f"{message} Set [logs] angles = {{ {keys} }}.")
    angles: dict[int, Angle] = {}
    for name in sorted(turns, key=lambda name: -np.count_nonzero(np.diff(signals[name][:SAMPLED]))):
        values, turn = signals[name], turns[name]
        leaders = (names[place] for place, angle in angles.items() if angle == (turn, None))
        if leader := next((own for own in leaders if _is_near(wrapped(values, turn), signals[own], turn)), None):
            known = ~np.isnan(signals[leader])
            values[known] = (signals[leader] + wrapped(values - signals[leader], turn))[known]
        elif len(known := np.flatnonzero(~np.isnan(values))):
            values[known] = _continuous(values[known], run[known], turn)
        angles[names.index(name)] = Angle(turn, names.index(leader) if leader else None)
    return angles


def _continuous(values: np.ndarray, run: np.ndarray, turn: float) -> np.ndarray:
    """Each run starts within half a turn of the log's first value."""
    starts = np.flatnonzero(np.diff(run, prepend=-1))
    values = np.unwrap(values, period=turn)
    return values - turn * np.round((values[starts] - values[0]) / turn).repeat(np.diff(starts, append=len(values)))
