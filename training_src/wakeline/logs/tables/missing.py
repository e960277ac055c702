"""Numbers that stand for "no value", and filling in what a slow sensor leaves empty."""

from collections.abc import Mapping

import numpy as np

from wakeline.logs.findings import Findings
from wakeline.logs.formats.table import Kind, is_bad
from wakeline.logs.tables.rows import Rows, Schema
from wakeline.logs.tables.timing import duration
from wakeline_core.errors import quoted
from wakeline_core.job.logs import ActionSpec, LogsSpec

_NINES = [float("9" * digits + tail) for digits in range(3, 9) for tail in ("", ".9", ".99", ".999")]
# What displays and integer registers show on a fault.
_FULL_SCALE = [888.8, 888.88, 8888, 8888.8, 32767, 32768, 3276.7, 3276.8, 65535, 6553.5, 2**31 - 1, 2**31, 2**32 - 1]
# What loggers write for a sensor that is unplugged, shorted or out of range.
SENTINELS = np.array(
    [*_NINES, *_FULL_SCALE, *(-x for x in (*_NINES, *_FULL_SCALE, 99, 99.9, 99.99, 88.8, 127, 999.25))]
)


def _near(values: np.ndarray | float, markers: np.ndarray) -> np.ndarray:
    """Matches markers, also where a marker has been through float32."""
    with np.errstate(over="ignore"):
        return np.isin(np.float32(values), markers.astype(np.float32))


def is_sentinel(value: float) -> bool:
    return bool(_near(value, SENTINELS))


def sentinels_in(values: np.ndarray) -> np.ndarray | None:
    """Marks where a column holds usual markers that lie far from all its other values."""
    if not (is_sentinel(np.fmin.reduce(values)) or is_sentinel(np.fmax.reduce(values))):
        return None
    marked = _near(values, SENTINELS)
    others = values[~marked & ~np.isnan(values)]
    # A signal that is either 0 or 65535 is a switch.
    if not len(others) or ((span := np.ptp(others)) == 0 and others[0] == 0):
        return None
    span = span or 4 * abs(others[0])
    marked &= (values < others.min() - span / 2) | (values > others.max() + span / 2)
    return marked if marked.any() else None


def mark_missing(rows: Rows, schema: Schema, actions: Mapping[str, ActionSpec], findings: Findings) -> None:
    """Turns markers into NaN: the declared ones, or else the usual ones, in states and actions."""
    roles = schema.roles
    declared = np.array([as_number(str(marker)) for marker in schema.spec.missing or ()])
    for column, span in schema.spans.items():
        for values in (
            rows.values[:, position]
            for position in span
            if column.kind is Kind.NUMBER and column.name not in schema.spec.categories
        ):
            values[is_bad(values)] = 0 if column.name in roles.test_signals.values() else np.nan
            if len(declared):
                marked = np.isin(values, declared) | np.isin(values, declared.astype(np.float32))
                _blank(values, marked, rows, schema, column.name)
            elif schema.spec.missing is None and (found := sentinels_in(values)) is not None:
                found &= ~_allowed(values, actions.get(column.name))
                if found.any():
                    # A reward of -999 may be the price of a trip.
                    measured = (
                        column.name in (*roles.states, *roles.actions, *roles.next_states) or not roles.reward.is_column
                    )
                    _report(values, found, measured, rows, schema, column.name, findings)
                    _blank(values, found & measured, rows, schema, column.name)


def as_number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan


def _allowed(values: np.ndarray, action: ActionSpec | None) -> np.ndarray:
    if action and action.min is not None and action.max is not None:
        return (values >= np.min(action.min)) & (values <= np.max(action.max))
    return np.isin(values, action.values if action and action.values else ())


def _blank(values: np.ndarray, marked: np.ndarray, rows: Rows, schema: Schema, name: str) -> None:
    for row in np.flatnonzero(marked)[:1000]:
        schema.written[rows.file[row], rows.line[row], name] = f"{values[row]:.10g}"
    values[marked] = np.nan


def _report(
    values: np.ndarray, found: np.ndarray, dropped: bool, rows: Rows, schema: Schema, name: str, findings: Findings
) -> None:
    first, markers = int(found.argmax()), ", ".join(f"{marker:.7g}" for marker in np.unique(values[found]))
    advice = (
        "They are taken as missing. If they are real, set [logs] missing = []."
        if dropped
        else f"If they mean that there is no value, set [logs] missing = [{markers}]."
    )
    findings.warning(
        "sentinel",
        f"{schema.where(rows, first)}: {quoted(name)} is {values[first]:.7g}, a sentinel value far from its readings. "
        f"It has {found.sum():,} such values ({markers}). {advice}",
    )


def hold_last_values(rows: Rows, run: np.ndarray, schema: Schema, spec: LogsSpec, findings: Findings) -> None:
    """An empty state or action takes its last value in the run, for up to `hold`."""
    position = np.arange(len(rows))
    time = rows.time if schema.roles.timed else position
    longest, filled = duration(spec, "hold", time) or 0, 0
    for column in schema.positions([*schema.roles.states, *schema.roles.actions]):
        values = rows.values[:, column]
        empty = np.isnan(values)
        last = np.maximum.accumulate(np.where(empty, 0, position))
        fills = empty & ~empty[last] & (run[last] == run) & (time - time[last] <= longest)
        values[fills] = values[last[fills]]
        filled += int(fills.sum())
    if filled:
        findings.info(
            "held_values", f"{filled:,} missing cells take the last value of their column, as [logs] hold allows."
        )
