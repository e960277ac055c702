"""Goes from files of bars, orders or fills to columns of numbers, with each row's symbol and time."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np

from wakeline.logs.findings import Findings
from wakeline.logs.formats.date_order import settle_dates
from wakeline.logs.formats.opener import opened
from wakeline.logs.formats.sql_table import SqlTable
from wakeline.logs.formats.table import Cells, Column, Kind, Table, is_bad, require_few_enough_values
from wakeline.logs.formats.timestamps import holds_timestamps
from wakeline.simulators.execution import clock, lean
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job.dialect import Dialect
from wakeline_core.job.logs import LogsSpec
from wakeline_core.job.tasks import ExecutionArguments
from wakeline_core.names import called, loosely, spelling
from wakeline_core.result import LogFileDigest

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
    "quantity": ("last_qty", "last_shares", "fill_qty", "filled_qty", "filled_quantity", "exec_qty", "filled"),
    "end": ("end_time", "end", "deadline", "expire_time"),
}
USUAL_NAMES["quantity"] += ("executed", *USUAL_NAMES["amount"])
USUAL_NAMES["time"] += ("transact_time", "created_at")
_OWN_TIMES = {"orders": ("start_time", "start", "arrival_time", "order_time"), "fills": ("fill_time", "exec_time")}
_SIDES = dict.fromkeys(("sell", "s", "sold", "sld", "sellshort", "shortsell", "short"), 1.0)
_SIDES |= dict.fromkeys(("buy", "b", "bought", "bot", "buytocover", "cover"), -1.0)
_SYMBOL_FOLDER = re.compile(rf"(?:^|/)(?:{'|'.join(USUAL_NAMES['symbol'])})=([^/]+)/", re.IGNORECASE)
_EXTENSIONS = re.compile(r"(\.(csv|tsv|txt|parquet|pq|xlsx|json|jsonl|gz|zip))+\b.*", re.IGNORECASE)


@dataclass
class Part:
    """Holds one file. NaN stands for a cell that cannot be read, and infinity for an optional column that it lacks."""

    name: str
    line: np.ndarray
    values: dict[str, np.ndarray]  # By part, with times in seconds on the exchange's clock.
    names: Mapping[str, str] = field(default_factory=dict)  # Of the parts' columns.
    written: Mapping[tuple[int, str], str] = field(default_factory=dict)


class Records:
    """Holds all the files' rows. `symbol` is a place in `symbols`, and `side` is 1 for a sell and -1 for a buy."""

    def __init__(self, parts: list[Part], symbols: list[str]) -> None:
        self.symbols, self._parts = symbols, parts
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

    def _column(self, row: int, name: str) -> str:
        names = self._place(row)[0].names
        return names.get(name) or names.get({"time": "date", "date": "time"}.get(name, name), name)

    def written(self, row: int, name: str) -> str:
        (part, line), value = self._place(row), self.values[name][row]
        return part.written.get((line, self._column(row, name)), "" if np.isnan(value) else f"{value:g}")

    def fault(self, row: int, name: str, wanted: str) -> str:
        found = f"is {quoted(text)}" if (text := self.written(row, name)).strip() else "is empty, or its row is damaged"
        return f"{self.where(row)}: {quoted(self._column(row, name))} {found}, but should be {wanted}."


class Files:
    """Holds the files of `[simulator.data]`, and what reading them has found."""

    def __init__(self, locations: Mapping[str, str], arguments: ExecutionArguments) -> None:
        self.locations, self.arguments, self.findings = locations, arguments, Findings()
        self.sources: dict[str, list[LogFileDigest]] = {}
        self.declared = {str(part): name for part, name in arguments.columns.items()}
        self.unfound = dict(self.declared)

    def read(self, key: str, needed: Sequence[str], optional: Sequence[str]) -> Records:
        """Every file must have the `needed` parts."""
        try:
            return _Reading(self, key, needed, optional).records()
        except Refusal as refusal:  # The readers of tables are those of logs, and advise as such.
            raise Refusal(str(refusal).replace("[logs]", "[simulator.arguments]")) from None

    def require_declared_columns(self) -> None:
        for part, name in self.unfound.items():
            raise Refusal(f"The files have no column {quoted(name)}. Correct {part} in [simulator.arguments] columns.")


class _Reading:
    def __init__(self, files: Files, key: str, needed: Sequence[str], optional: Sequence[str]) -> None:
        self._files, self._key, self._needed = files, key, needed
        self._parts = ["symbol", "date", "time", *needed, *optional]
        self._clock = clock.Clock(files.arguments.time_zone, files.findings)
        self._symbols: dict[str, int] = {}
        self._read: list[tuple[Part, Cells, dict[str, Column]]] = []

    def records(self) -> Records:
        location, arguments = self._files.locations[self._key], self._files.arguments
        spec = LogsSpec(path=location, **arguments.model_dump(include=set(Dialect.model_fields)))
        wanted = [self._files.declared.get(part, part) for part in self._parts]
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
            raise Refusal(
                f"There are no {self._key} at {location}. Check [simulator.data], whose paths start at the job file."
            )
        settle_dates([part.name for part, _, _ in self._read], [cells for _, cells, _ in self._read])
        for part, cells, columns in self._read:
            moments = self._clock.moments(part.name, columns, cells.arrays)
            moments["time"][cells.damaged] = np.nan
            if self._key == "bars":
                moments = {"time": moments["time"] - 0.5 * (arguments.bar_time == "end")}
            part.values |= moments
        self._files.sources[self._key] = sources.digests
        return Records(parts, list(self._symbols))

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
        if not self._read:
            self._say_what_is_read(table, names)
        times = {part: self._clock.column(table, names[part]) for part in names if part in clock.PARTS}
        kinds = {"symbol": Kind.LABEL, "side": Kind.LABEL}
        others = {part: Column(name, kinds.get(part, Kind.NUMBER)) for part, name in names.items() if part not in times}
        cells = table.read(list(dict.fromkeys([*times.values(), *others.values()])))
        part = Part(table.name, cells.line, {}, names, dict(cells.written))
        for name in (own for own in self._parts if own not in clock.PARTS):
            if name not in others:
                part.values[name] = self._stand_in(name, table.name, len(cells.line))
            elif others[name].kind is Kind.LABEL:
                part.values[name] = self._labels(table, part, name, cells.arrays[others[name]][:, 0])
            else:
                part.values[name] = np.where(is_bad(numbers := cells.arrays[others[name]][:, 0]), np.nan, numbers)
        cells.arrays = {column: cells.arrays[column] for column in times.values()}
        self._read.append((part, cells, times))
        return part

    def _say_what_is_read(self, table: SqlTable, names: Mapping[str, str]) -> None:
        findings = self._files.findings
        if others := [f"{part} from {quoted(name)}" for part, name in names.items() if loosely(name) != part]:
            findings.info("columns", f"The {self._key} take their {', '.join(others)}.")
        for name, cells in table.sample().items() if self._key == "orders" and "time" not in names else ():
            if name not in names.values() and ":" in "".join(cells) and holds_timestamps(cells):
                message = (
                    f"{table.name}: {quoted(name)} holds times, and is not read, so orders trade from the open. That "
                    'flatters any that were placed later. If it is their start, set columns = { time = "..." }.'
                )
                findings.warning("unused_times", message)

    def _column(self, table: Table, part: str) -> str | None:
        declared = self._files.declared.get(part)
        if declared and (found := spelling(declared, table.columns)):  # It may be meant for another kind of file.
            self._files.unfound.pop(part, None)
            return found
        alike = called((*_OWN_TIMES.get(self._key, ()) * (part == "time"), *USUAL_NAMES[part]), table.columns)
        if len(alike) > 1:
            raise Refusal(f"{table.name} has {len(alike)} columns named as its {part}: {listed(alike)}. Keep one.")
        return alike[0] if alike else None

    def _stand_in(self, part: str, table: str, count: int) -> np.ndarray:
        """A file with no symbol column is one symbol's, and is named for it, or lies in a folder like symbol=AAA."""
        if part == "symbol":
            folder = _SYMBOL_FOLDER.search(table)
            return np.full(
                count, self._symbol(folder[1] if folder else _EXTENSIONS.sub("", PurePath(table).name)), float
            )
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
