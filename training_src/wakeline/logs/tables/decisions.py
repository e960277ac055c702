"""Reads the endpoint's record of its decisions, as rows that go on from the plant's own export.

A record has names of its own for the time and the episode. It tells the reward and the action that was really applied
one row late, perhaps in another file.
"""

from dataclasses import dataclass, field

import numpy as np

from wakeline.logs.formats.table import Cells, Column, Kind, Table
from wakeline.logs.tables.roles import ColumnRoles
from wakeline.logs.tables.rows import Rows, element_names
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import spelling
from wakeline_core.serving import APPLIED_PREFIX, DECISION_KEY, JOB_KEY

_KINDS = {"episode_id": Kind.LABEL, "decided_at": Kind.TIME, "done": Kind.FLAG}
_UNREAD = (DECISION_KEY, JOB_KEY, "decision_id", "outside_training_data")
_APART = np.uint64(0x9E3779B97F4A7C15)  # So that the export's episode 1 is not the record's.
_PAUSE = 100  # In steps, between episodes that have no time of their own.


@dataclass
class Decisions:
    spec: LogsSpec
    names: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    _parts: list[Cells] = field(default_factory=list)

    def take(self, table: Table) -> bool:
        """Says whether it is such a record."""
        if DECISION_KEY not in table.columns:
            return False
        names = [name for name in table.columns if name not in _UNREAD]
        cells = table.read([Column(n, _KINDS.get(n, Kind.NUMBER), self.spec.categories.get(n, ())) for n in names])
        whole = ~cells.damaged & self._is_own(table)
        if not whole.any():
            return True
        self._parts.append(Cells({c: own[whole] for c, own in cells.arrays.items()}, cells.line[whole], whole[whole]))
        self.names.append(table.name)
        self.columns = list(dict.fromkeys([*self.columns, *names]))
        return True

    def _is_own(self, table: Table) -> np.ndarray | bool:
        """The jobs of a deployment share one record, and their columns may have the same names."""
        name = self.spec.decisions_of
        if JOB_KEY not in table.columns:
            return not name
        column = Column(JOB_KEY, Kind.MATCH, (name,)) if name else Column(JOB_KEY, Kind.LABEL)
        return table.read([Column(DECISION_KEY, Kind.NUMBER), column]).arrays[column][:, 0] == 0

    def _field(self, name: str) -> np.ndarray:
        empty = np.uint64(0) if name == "episode_id" else np.nan
        return np.concatenate(
            [
                next(
                    (own[:, 0] for column, own in part.arrays.items() if column.name == name),
                    np.full(len(part.line), empty),
                )
                for part in self._parts
            ]
        )

    def rows(self, roles: ColumnRoles, spans: dict[Column, range], export: Rows | None, first_file: int) -> Rows:
        label, decided, step = map(self._field, ("episode_id", "decided_at", "time_step"))
        _, first, episode = np.unique(label, return_index=True, return_inverse=True)
        counted = np.isfinite(step).all()
        order = np.lexsort((step if counted else decided, episode, decided[first][episode]))
        time = (step if counted else decided)[order]
        gap, same = np.diff(time), np.diff(episode[order]) == 0
        usual = np.median(gap[same]) if same.any() else 1.0
        follows = np.append(same & (gap < 1.5 * usual), False)

        def from_next_row(values: np.ndarray) -> np.ndarray:
            return np.where(follows, np.roll(values, -1), np.nan)

        values = np.empty((len(order), max(span.stop for span in spans.values())), order="F")
        for column, span in spans.items():
            labels = (
                roles.state_labels
                if column.name in roles.states
                else roles.action_labels * (column.name in roles.actions)
            )
            for place, name in zip(span, labels or element_names(column.name, len(span)), strict=True):
                source = self._source(name, column, roles)
                own = self._field(source)[order] if source else np.zeros(len(order))
                if column.kind is Kind.MATCH:
                    known = self.spec.categories[name]
                    own = own - known.index(spelling(column.texts[0], known) or known[0])
                elif column.name in roles.actions:
                    applied = from_next_row(self._field(APPLIED_PREFIX + str(source))[order])
                    own = np.where(np.isnan(applied), own, applied)
                elif source in ("reward", "done") and self.spec.reward_row == "same":
                    own = from_next_row(own)
                values[:, place] = np.nan_to_num(own) if column.kind is Kind.FLAG else own
        if counted and export and roles.timed and spelling("time_step", roles.time) is None:
            period = np.median(np.abs(np.diff(export.time)))
            time = export.time.max() + period * np.cumsum(np.append(_PAUSE, np.where(same, gap / usual, _PAUSE)))
        file = np.repeat(first_file + np.arange(len(self._parts), dtype=np.int32), [len(p.line) for p in self._parts])
        line, nothing = np.concatenate([part.line for part in self._parts]), np.zeros(len(order), np.int32)
        return Rows(
            values, (label[order] ^ _APART) * bool(roles.episode), time, time, file[order], line[order], nothing
        )

    def _source(self, name: str, column: Column, roles: ColumnRoles) -> str | None:
        """Returns a decision's source, or None for a test, or for an end that the caller never told of."""
        own = spelling(name, self.columns)
        if own and (column.kind is not Kind.MATCH or name in self.spec.categories):
            return own
        if column.kind is Kind.FLAG and not (roles.where and column in roles.where.columns):
            return "done" if "done" in self.columns and name != roles.truncated else None
        if name in roles.test_signals.values():
            return None
        if roles.reward.is_column and column in roles.reward.columns and "reward" in self.columns:
            return "reward"
        raise Refusal(
            f"{self.names[0]} holds served decisions, with no {quoted(name)} among {listed(self.columns)}. "
            "Use only states and actions in the job's expressions, or send the reward with each request."
        )
