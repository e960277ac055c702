"""Works out how far apart rows usually are, and where time says that one episode ends and another starts."""

from typing import NamedTuple

import numpy as np

from wakeline.logs.findings import Findings
from wakeline.logs.formats.epochs import DAY, counts_in_a_second
from wakeline.logs.tables.rows import Rows, Schema, some
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.logs import LogsSpec, seconds

MISSED_STEP = 1.5  # Times the usual step: a row is missing.
LONG_GAP = 10  # The same where steps are uneven: logging stopped.
_MONDAY = 4 * DAY  # The first after 1970 began.


def duration(spec: LogsSpec, key: str, time: np.ndarray) -> float | None:
    """Returns a duration in the unit of `time`."""
    declared = getattr(spec, key)
    middle = time[len(time) // 2] if len(time) > 1 and not spec.time_unit else 0
    if isinstance(declared, str) and (counts_in_a_second(middle) or 1) > 1:
        raise Refusal(
            f"[logs] {key} is {quoted(declared)}, but times such as {middle:.10g} may not be in seconds. "
            "Give it as a number in the time column's own unit, or set [logs] time_unit."
        )
    return None if declared is None else seconds("1d" if declared == "month" else declared)


class SamplePeriod(NamedTuple):
    """Holds the usual period for each row but the last."""

    step: np.ndarray  # The usual time to the next row, in its file.
    even: np.ndarray  # Whether that file's rows keep to it.


def sample_period(rows: Rows, same_run: np.ndarray) -> SamplePeriod:
    gap, file = np.diff(rows.time), rows.file[:-1]

    def usual(pairs: np.ndarray) -> tuple[float, bool]:
        step = float(np.quantile(gap[pairs], 0.5, method="lower")) if len(pairs) else np.inf
        multiple = gap[pairs] / step
        return step, len(pairs) >= 5 and ((multiple > 0.6) & (np.abs(multiple - multiple.round()) < 0.3)).mean() > 0.85

    pairs = some(same_run & (gap > 0), int(np.clip(100 * (files := int(rows.file.max()) + 1), 100_000, 1_000_000)))
    found = [usual(pairs)] * files
    pairs = pairs[np.argsort(file[pairs], kind="stable")]
    for own in np.split(pairs, np.flatnonzero(np.diff(file[pairs])) + 1):
        if len(own) >= 20:
            found[file[own[0]]] = usual(own)
    parts = zip(*found, strict=True)
    return SamplePeriod(*(np.broadcast_to(own, len(file)) if files == 1 else np.array(own)[file] for own in parts))


def gaps(
    rows: Rows, schema: Schema, candidates: np.ndarray, usual: SamplePeriod, spec: LogsSpec, findings: Findings
) -> np.ndarray:
    """Says for each row but the last whether the next comes too late. Only `candidates` are looked at."""
    gap, period = np.diff(rows.time), duration(spec, "period", rows.time)
    longest = duration(spec, "max_gap", rows.time)
    found, late = np.flatnonzero(candidates & (gap > (longest or usual.step))), np.zeros_like(candidates)
    limit = longest or np.maximum(
        np.where(usual.even[found], MISSED_STEP, LONG_GAP) * usual.step[found], (period or 0) / 2
    )
    late[found := found[gap[found] > limit * (1 + 1e-9)]] = True
    if len(found):
        first = found[0]
        (findings.info if longest else findings.warning)(
            "gaps",
            f"{schema.where(rows, first + 1)} comes {gap[first]:g} after the row before it, "
            f"where {usual.step[first]:g} "
            f"is usual. The episode is cut at {len(found):,} such gap{'s' * (len(found) > 1)} in "
            f"{quoted(schema.roles.time[0])}; the longest is {gap[found].max():g}."
            + " To go on across short ones, set [logs] max_gap."
            * (not longest),
        )
    if not period and (candidates & ~usual.even).sum() > 20:
        low, high = np.quantile(gap[some(candidates & ~usual.even)], [0.05, 0.95])
        findings.warning(
            "uneven_steps",
            f"The steps in {quoted(schema.roles.time[0])} are uneven, mostly from {low:g} to {high:g}, but a policy "
            "takes them to be alike. Set [logs] period to the time between decisions.",
        )
    return late


def calendar_turns(rows: Rows, spec: LogsSpec) -> np.ndarray:
    """Says for each row but the last whether the next is in another day, shift, week or month."""
    length = duration(spec, "episode_period", rows.time) or 1
    if spec.episode_period == "month":
        period = rows.clock.astype("datetime64[s]").astype("datetime64[M]")
    else:
        period = np.floor((rows.clock - _MONDAY * (length == seconds("week"))) / length + 1e-9)
    return period[1:] != period[:-1]
