"""Holds every tag of a log side by side in time, with NaN where one is missing."""

from dataclasses import dataclass, field, replace

import numpy as np

from wakeline.logs.episodes.angles import unwrap, wrapping
from wakeline.logs.findings import Findings
from wakeline.logs.formats.table import Table
from wakeline.logs.tables.expression import Expression
from wakeline.logs.tables.gathering import gather
from wakeline.logs.tables.missing import mark_missing
from wakeline.logs.tables.ordering import in_runs
from wakeline.logs.tables.roles import ColumnRoles, time_columns
from wakeline_core.job.logs import LogsSpec

MOST_ROWS, MOST_VALUES = 100_000, 6_000_000  # The latest.


@dataclass(frozen=True)
class Trends:
    names: list[str]
    values: np.ndarray  # [rows, tags]
    follows: np.ndarray
    texts: dict[str, tuple[str, ...]]  # For a tag that holds names, which its values are places among.
    period: float = 1.0  # The usual step, in the unit of the log's time.
    angles: dict[str, float] = field(default_factory=dict)  # The tags that wrap round. They are unwrapped.

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, self.names.index(name)]

    def moves(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.follows, np.diff(values, axis=0, prepend=values[:1]).T, np.nan).T


def trends_of(spec: LogsSpec, names: list[str], texts: dict[str, tuple[str, ...]]) -> Trends:
    names, findings = [*names, *texts], Findings()

    def roles(table: Table, columns: list[str]) -> ColumnRoles:
        return ColumnRoles(
            tuple(names), (), Expression("reward", "0", []), spec.episode, time_columns(spec), categories=texts
        )

    wanted = [*names, *time_columns(spec), *filter(None, [spec.episode, spec.tag, spec.value])]
    spec = spec.model_copy(update={"states": tuple(names), "categories": texts})
    rows, schema, _ = gather(spec, wanted, roles, findings)
    mark_missing(rows, schema, {}, findings)
    rows, run = in_runs(rows, schema, findings)
    signals = {name: schema.part(rows.values, [name])[:, 0] for name in names if name not in texts}
    angles = spec.angles or wrapping(signals)
    unwrap(rows, run, replace(schema, spec=spec.model_copy(update={"angles": angles, "history": 0})), findings)
    latest = slice(-min(MOST_ROWS, max(MOST_VALUES // len(names), 5000)), None)
    follows, period = np.diff(run[latest], prepend=-1) == 0, 1.0
    if schema.roles.timed and follows.any():
        step = np.diff(rows.time[latest], prepend=0)
        follows &= step <= 3 * (period := float(np.median(step[follows])))
    return Trends(names, schema.part(rows.values, names)[latest], follows, texts, period, angles)
