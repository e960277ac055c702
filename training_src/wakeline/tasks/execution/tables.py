"""From files of bars, orders or fills to columns of numbers, with each row's symbol and time."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePath
from zoneinfo import ZoneInfo

import numpy as np

from wakeline.logs.files.date_order import settle_dates
from wakeline.logs.files.formats import opened
from wakeline.logs.files.sql_table import SqlTable
from wakeline.logs.files.table import Cells, Column, Kind, Table, is_bad, loosely, require_few_enough_values, spelling
from wakeline.logs.files.timestamps import holds_timestamps, is_time_of_day, zones_in
from wakeline.logs.notes import Notes
from wakeline.tasks.execution import lean
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.file_spelling import FileSpelling
from wakeline_core.logs_job import LogsSpec
from wakeline_core.result import LogFileDigest
from wakeline_core.task_specs import ExecutionArguments

DAY = 86_400
# The first that a file has is taken.
USUAL_NAMES = {
    "symbol": ("symbol", "ticker", "instrument", "sym", "code", "ts_code", "stock", "security"),
    "date": ("date", "trade_date", "day"),
    "time": ("time", "timestamp", "datetime", "trade_time", "ts_event", "window_start", "ts", "t"),
    "open": ("open", "o"),
    "high": ("high", "h"),
    "low": ("low", "l"),
    "close": ("close", "last", "c", "price"),
    "vwap": ("vwap", "vw", "wap"),
    "volume": ("volume", "vol", "v"),
    "side": ("side", "direction", "order_type"),
    "amount": ("quantity", "qty", "shares", "amount", "size"),
    "quantity": ("filled", "filled_qty", "quantity", "qty", "shares", "amount", "size"),
}
_SIDES = dict.fromkeys(("sell", "s", "sold", "sld", "sellshort", "shortsell", "short"), 1.0)
_SIDES |= dict.fromkeys(("buy", "b", "bought", "bot", "buytocover", "cover"), -1.0)
_EPOCH_SECONDS = (6.3e8, 4.1e9)  # 1990 to 2100: narrow enough to tell seconds from their thousandths.


@dataclass
class Part:
    """One file. NaN stands for a cell that cannot be read, and infinity for an optional column that it lacks."""

    name: str
    line: np.ndarray
    values: dict[str, np.ndarray]  # By part, with `time` in seconds on the exchange's clock.
    names: Mapping[str, str] = field(default_factory=dict)  # Of the parts' columns.
    written: Mapping[tuple[int, str], str] = field(default_factory=dict)


class Records:
    """All the files' rows. `symbol` is a place in `symbols`, and `side` is 1 for a sell and -1 for a buy."""

    def __init__(self, parts: list[Part], symbols: list[str], sources: list[LogFileDigest]) -> None:
        self.symbols, self.sources, self._parts = symbols, sources, parts
        self._file = np.repeat(np.arange(len(parts), dtype=np.int32), [len(part.line) for part in parts])
        self._line = np.concatenate([part.line for part in parts])
        self.values = {
            name: np.concatenate([part.values.pop(name) for part in parts]) for name in list(parts[0].values)
        }
        self.only_lean = not any(part.names for part in parts)

    def keep(self, rows: np.ndarray) -> None:
        self._file, self._line = self._file[rows], self._line[rows]
        self.values = {name: values[rows] for name, values in self.values.items()}

    def _place(self, row: int) -> tuple[Part, int]:
        return self._parts[self._file[row]], int(self._line[row])

    def where(self, row: int) -> str:
        part, line = self._place(row)
        return f"{part.name}, row {line}"

    def fault(self, row: int, name: str, wanted: str) -> str:
        (part, line), value = self._place(row), self.values[name][row]
        column = part.names.get(name) or part.names.get("date", name) if name == "time" else part.names.get(name, name)
        text = part.written.get((line, column), "" if np.isnan(value) else f"{value:g}")
        found = f"is {quoted(text)}" if text.strip() else "is empty, or its row is damaged"
        return f"{self.where(row)}: {quoted(column)} {found}, but should be {wanted}."


class Reader:
    """Of one of `[simulator.data]`. Every file must have the `needed` parts."""

    def __init__(
        self, key: str, needed: Sequence[str], optional: Sequence[str], arguments: ExecutionArguments, notes: Notes
    ) -> None:
        self._key, self._needed, self._arguments, self._notes = key, needed, arguments, notes
        self._parts = ["symbol", "date", "time", *needed, *optional]
        self._symbols: dict[str, int] = {}
        self._read: list[tuple[Part, Cells, dict[str, Column]]] = []
        self._in_utc: set[str] = set()

    def read(self, location: str) -> Records:
        try:
            return self._records(location)
        except Refusal as refusal:  # The readers of tables are those of logs, and advise as such.
            raise Refusal(str(refusal).replace("[logs]", "[simulator.arguments]")) from None

    def _records(self, location: str) -> Records:
        spec = LogsSpec(path=location, **self._arguments.model_dump(include=set(FileSpelling.model_fields)))
        wanted = [self._arguments.columns.get(part, part) for part in self._parts]  # type: ignore[call-overload]
        parts, size = [], 0
        with opened(spec, wanted) as (sources, opener):
            for file in sources:
                if self._key == "bars" and (named := lean.NAME.search(file.name)):
                    own = (
                        [self._from_lean(file.name, lean.bars(file, named), named)] if named["kind"] == "trade" else []
                    )
                else:
                    own = [part for table in opener.tables(file) if (part := self._from_table(table))]
                parts += own
                size += sum(len(part.line) for part in own) * len(self._parts)
                require_few_enough_values(size, location)
        if not size:
            raise Refusal(f"There are no {self._key} at {location}. Check [simulator.data] {self._key}.")
        settle_dates([part.name for part, _, _ in self._read], [cells for _, cells, _ in self._read])
        for part, cells, columns in self._read:
            part.values["time"] = self._time(part, {name: cells.arrays[own][:, 0] for name, own in columns.items()})
            part.values["time"][cells.damaged] = np.nan
        return Records(parts, list(self._symbols), sources.digests)

    def _symbol(self, text: str) -> float:
        return self._symbols.setdefault(unicodedata.normalize("NFKC", text).strip("\0 \t").upper(), len(self._symbols))

    def _from_lean(self, name: str, values: dict[str, np.ndarray], named: re.Match[str]) -> Part:
        count = len(values["time"])
        values |= {"symbol": np.full(count, self._symbol(named["symbol"]), float), "vwap": np.full(count, np.inf)}
        return Part(name, np.arange(1, count + 1), values)

    def _from_table(self, table: Table) -> Part | None:
        if not isinstance(table, SqlTable):
            raise Refusal(f"{table.name} is no table of {self._key}. Save them as CSV or Parquet.")
        names = {part: name for part in self._parts if (name := self._column(table, part))}
        missing = [part for part in self._needed if part not in names] + ["time"] * (not {"date", "time"} & set(names))
        if missing and table.optional:
            return None
        if missing:
            raise Refusal(
                f"{table.name} has no {missing[0]} column among {listed(table.columns)}. It needs a header. Give "
                f'any other name in [simulator.arguments], as in columns = {{ {missing[0]} = "..." }}.'
            )
        clock = {part: self._clock_column(table, part, names[part]) for part in names if part in ("date", "time")}
        kinds = {"symbol": Kind.LABEL, "side": Kind.LABEL}
        others = {part: Column(name, kinds.get(part, Kind.NUMBER)) for part, name in names.items() if part not in clock}
        cells = table.read(list(dict.fromkeys([*clock.values(), *others.values()])))
        part = Part(table.name, cells.line, {}, names, dict(cells.written))
        for name in ("symbol", *self._parts[3:]):
            if name not in others:
                part.values[name] = self._stand_in(name, table.name, len(cells.line))
            elif others[name].kind is Kind.LABEL:
                part.values[name] = self._labels(table, part, name, cells.arrays[others[name]][:, 0])
            else:
                part.values[name] = np.where(is_bad(numbers := cells.arrays[others[name]][:, 0]), np.nan, numbers)
        cells.arrays = {column: cells.arrays[column] for column in clock.values()}
        self._read.append((part, cells, clock))
        return part

    def _column(self, table: Table, part: str) -> str | None:
        bare = {name.strip("$<>"): name for name in table.columns}  # As Qlib and MetaStock write them.
        declared = self._arguments.columns.get(part)  # type: ignore[call-overload]
        if declared and (found := spelling(declared, table.columns)):
            return found
        if declared and part not in ("symbol", "date", "time"):  # Those may differ between bars and orders.
            raise Refusal(f"{table.name} has no column {quoted(declared)}. It has {listed(table.columns)}.")
        for usual in USUAL_NAMES[part]:
            alike = [name for name in bare if loosely(re.sub(r" \(column \d+\)$", "", name)) == loosely(usual)]
            if len(alike) > 1:
                raise Refusal(f"{table.name} has {len(alike)} columns named {quoted(usual)}. Keep one.")
            if alike:
                return bare[alike[0]]
        return None

    def _clock_column(self, table: SqlTable, part: str, name: str) -> Column:
        table.types.pop(name, None)  # As text, 20260304 is seen to be a date.
        sample = table.sample()[name]
        counted = not holds_timestamps(sample) and not is_time_of_day(sample)
        zones = zones_in(sample)
        if counted or (zones and (self._arguments.time_zone or not re.search("[1-9]", "".join(zones)))):
            self._in_utc.add(f"{table.name}:{part}")
            return Column(name, Kind.NUMBER if counted else Kind.TIME)
        return Column(name, Kind.CLOCK)

    def _stand_in(self, part: str, table: str, count: int) -> np.ndarray:
        """A file with no symbol column is one symbol's, and is named for it."""
        if part == "symbol":
            return np.full(count, self._symbol(PurePath(table).name.split(".")[0]), float)
        return np.full(count, np.inf)

    def _labels(self, table: SqlTable, part: Part, name: str, labels: np.ndarray) -> np.ndarray:
        texts = table.labels(part.names[name])
        known, first, place = np.unique(labels, return_index=True, return_inverse=True)
        words = [texts.get(label, "") for label in known.tolist()]
        part.written = {
            **part.written,
            **{(int(part.line[row]), part.names[name]): word for row, word in zip(first, words, strict=True)},
        }
        if name == "side":
            return np.array([_SIDES.get(loosely(word), np.nan) for word in words], float)[place]
        return np.array([self._symbol(word) if word else np.nan for word in words], float)[place]

    def _time(self, part: Part, columns: dict[str, np.ndarray]) -> np.ndarray:
        """From a timestamp in either column, or a date and a time of day."""
        in_utc = {name for name in columns if f"{part.name}:{name}" in self._in_utc}
        time = columns.get("time")
        if time is not None and "time" not in in_utc and not (time >= DAY).any():
            if "date" not in columns:
                raise Refusal(f"{part.name}: {quoted(part.names['time'])} has no dates. Add a date column.")
            return self._on_the_clock(part, "date", columns["date"], in_utc) // DAY * DAY + time
        name = "date" if time is None else "time"
        return self._on_the_clock(part, name, columns[name], in_utc)

    def _on_the_clock(self, part: Part, name: str, seconds: np.ndarray, in_utc: set[str]) -> np.ndarray:
        if name not in in_utc or not len(seconds):
            return seconds.copy()
        usual = np.median(np.nan_to_num(seconds))
        unit = next((unit for unit in (1, 1e3, 1e6, 1e9) if _EPOCH_SECONDS[0] < usual / unit < _EPOCH_SECONDS[1]), None)
        if not unit:
            raise Refusal(
                f"{part.name}: {quoted(part.names[name])} holds no dates or times that can be read. Write them as in "
                "2026-03-04 09:30, or as the time since 1970."
            )
        seconds = np.where((seconds > 0) & (seconds / unit < _EPOCH_SECONDS[1]), np.round(seconds / unit, 3), np.nan)
        if not (seconds % DAY > 0).any():  # Dates alone are the same in every zone.
            return seconds
        if not self._arguments.time_zone:
            if not any(finding.kind == "times_in_utc" for finding in self._notes.findings):
                message = (
                    f"The times in {part.name} are in UTC, in which a session can shift with summer time or cross "
                    'midnight. Set [simulator.arguments] time_zone to the exchange\'s, as in "America/New_York".'
                )
                self._notes.warning("times_in_utc", message)
            return seconds
        quarters, place = np.unique(np.nan_to_num(seconds) // 900, return_inverse=True)
        zone = ZoneInfo(self._arguments.time_zone)
        offsets = [datetime.fromtimestamp(900 * quarter, zone).utcoffset() for quarter in quarters.tolist()]
        return seconds + np.array([offset.total_seconds() if offset else 0 for offset in offsets])[place]
