"""From rows of minute bars to whole sessions. A bar that is missing, unreadable or without volume trades nothing."""

import numpy as np

from wakeline.logs.notes import Notes, rows_are
from wakeline.tasks.execution import lean
from wakeline.tasks.execution.market import Bars, date_of, require_small_enough
from wakeline.tasks.execution.tables import DAY, Reader, Records
from wakeline_core.errors import Refusal, quoted
from wakeline_core.result import LogFileDigest
from wakeline_core.task_specs import ExecutionArguments, session_minutes

_PRICES = ("open", "high", "low", "close")
SHORTEST_BREAK_MINUTES = 30
RANGE_SLACK, MOST_ODD_SHARE = 5e-4, 0.1


def read_bars(location: str, arguments: ExecutionArguments, notes: Notes) -> tuple[Bars, list[LogFileDigest]]:
    records = Reader("bars", ("close", "volume"), ("open", "high", "low", "vwap"), arguments, notes).read(location)
    values = records.values
    _fill_absent_columns(values)
    rows = np.flatnonzero(_usable(records, notes))
    if not len(rows):
        cause = notes.findings[-1].message if notes.findings else "None has any volume."
        raise Refusal(f"No bar at {location} can be used. {cause}")
    minute = (values["time"][rows] % DAY // 60).astype(int)
    spans = arguments.session or (lean.SESSION if records.only_lean else None)
    session = np.array(session_minutes(spans)) if spans else _session_of(minute)
    if (inside := np.isin(minute, session)).sum() < 2 or len(session) < 2:
        raise Refusal(
            f"The bars at {location} run over {_spans(_session_of(minute))}, and the session is {_spans(session)}. "
            "They must be minute bars, within it. Check [simulator.arguments] session and time_zone."
        )
    if outside := int((~inside).sum()):
        notes.info("outside_the_session", f"{outside:,} bars lie outside the session, and are left out.")
    rows, minute = rows[inside], np.searchsorted(session, minute[inside])
    values["vwap"] = _fill_prices(records, rows, notes)
    bars = _arranged(records, rows, minute, session, location)
    if (traded := np.count_nonzero(bars.volume) / bars.volume.size) < 1:
        message = f"{bars.volume.size - np.count_nonzero(bars.volume):,} of the sessions' {bars.volume.size:,} minutes "
        message += "have no bar or no volume. Nothing trades in them."
        if traded < 0.5:
            notes.warning("idle_minutes", f"{message} Check [simulator.arguments] session, and the bars' length.")
        else:
            notes.info("idle_minutes", message)
    return bars, records.sources


def described(bars: Bars) -> str:
    days = np.unique(bars.day)
    return (
        f"{len(bars.symbols):,} symbols on {len(days):,} days, from {date_of(days[0])} to {date_of(days[-1])}, "
        f"with the session {_spans(bars.minutes)}"
    )


def _fill_absent_columns(values: dict[str, np.ndarray]) -> None:
    close = values["close"]
    values["vwap"][np.isposinf(values["vwap"])] = np.nan
    values["open"] = np.where(np.isposinf(values["open"]), close, values["open"])
    for name, extreme in (("high", np.maximum), ("low", np.minimum)):
        values[name] = np.where(np.isposinf(values[name]), extreme(values["open"], close), values[name])


def _usable(records: Records, notes: Notes) -> np.ndarray:
    values = records.values
    tests = [
        ("time", "a date and time", np.isfinite(values["time"])),
        ("symbol", "a symbol", np.isfinite(values["symbol"])),
        ("volume", "a number from 0 up", values["volume"] >= 0),
        *((name, "a price above 0", values[name] > 0) for name in _PRICES),
        ("high", "the bar's highest price", values["high"] * (1 + RANGE_SLACK) >= values["close"]),
        ("low", "the bar's lowest price", values["low"] * (1 - RANGE_SLACK) <= values["close"]),
    ]
    usable = values["volume"] != 0
    for name, wanted, sound in tests:
        if len(bad := np.flatnonzero(usable & ~sound)):
            fault = f"{records.fault(bad[0], name, wanted)} {rows_are(len(bad))} left out for this."
            notes.warning("bad_bars", f"{fault} Correct them to keep them.")
        usable &= sound
    return usable


def _fill_prices(records: Records, rows: np.ndarray, notes: Notes) -> np.ndarray:
    """The bar's VWAP; or else the mean of its high, low and close."""
    high, low, close, vwap = (records.values[name] for name in ("high", "low", "close", "vwap"))
    # Without a range to hold it to, a VWAP is taken as it is.
    slack = RANGE_SLACK if (high[rows] > np.maximum(records.values["open"], close)[rows]).any() else 0.05
    odd = (vwap > high * (1 + slack)) | (vwap < low * (1 - slack))
    if odd[rows].any():
        fault = records.fault(rows[odd[rows].argmax()], "vwap", "that one bar's, between its low and high")
        odd |= odd[rows].mean() > MOST_ODD_SHARE  # A running VWAP would sell at prices that are past.
        notes.warning("odd_vwap", f"{fault} {odd[rows].sum():,} bars trade at the mean of high, low and close instead.")
    return np.where(odd | np.isnan(vwap), close + ((high - close) + (low - close)) / 3, vwap)


def _arranged(records: Records, rows: np.ndarray, minute: np.ndarray, session: np.ndarray, location: str) -> Bars:
    values = records.values
    used, symbol = np.unique(values["symbol"][rows].astype(int), return_inverse=True)
    names = [records.symbols[place] for place in used]
    rank = np.argsort(np.argsort(names))
    days, day = np.unique((values["time"][rows] // DAY).astype(int), return_inverse=True)
    keys, row = np.unique(rank[symbol] * len(days) + day, return_inverse=True)
    require_small_enough(len(keys), len(session), location)
    parts = []
    for name in (*_PRICES, "vwap", "volume"):
        parts.append(part := np.zeros((len(keys), len(session))))
        part[row, minute] = own = values.pop(name)[rows]
        if len(lost := np.flatnonzero(part[row, minute] != own)):
            first, *_, last = rows[(row == row[lost[0]]) & (minute == minute[lost[0]])]
            raise Refusal(
                f"{records.where(first)} and {records.where(last)} are different bars for "
                f"{quoted(names[symbol[lost[0]]])} in one minute. Give one bar a minute, and name each one's symbol."
            )
    return Bars(sorted(names), keys // len(days), days[keys % len(days)], session, *parts)


def _session_of(minute: np.ndarray) -> np.ndarray:
    """From the earliest bar to the latest, but for long breaks in which no day has one."""
    return np.concatenate([np.arange(run[0], run[-1] + 1) for run in _runs(np.unique(minute), SHORTEST_BREAK_MINUTES)])


def _runs(minutes: np.ndarray, longest_step: int) -> list[np.ndarray]:
    return np.split(minutes, np.flatnonzero(np.diff(minutes) > longest_step) + 1)


def _spans(session: np.ndarray) -> str:
    return ", ".join(
        "-".join(f"{at // 60:02}:{at % 60:02}" for at in (run[0], run[-1] + 1)) for run in _runs(session, 1)
    )
