"""Goes from rows of minute bars to whole sessions.

A bar that is missing, unreadable or without volume trades nothing.
"""

import numpy as np

from wakeline.logs.findings import Findings, rows_are
from wakeline.simulators.execution import lean
from wakeline.simulators.execution.clock import DAY
from wakeline.simulators.execution.market import Bars, date_of, require_small_enough
from wakeline.simulators.execution.session import session_for, spans
from wakeline.simulators.execution.tables import Files, Records
from wakeline_core.errors import Refusal, quoted

_PRICES = ("open", "high", "low", "close")
RANGE_SLACK, MOST_ODD_SHARE, MOST_USUAL_MOVES = 5e-4, 0.1, 4  # For rounding; for stray bars; and a bar with no range.
LEAST_PRICE, MOST_PRICE_FACTOR = 1e-30, 3  # A price beyond that factor of its neighbours is a bad tick.


def read_bars(files: Files) -> Bars:
    records = files.read("bars", ("close", "volume"), ("open", "high", "low", "vwap"))
    location, findings = files.locations["bars"], files.findings
    values = records.values
    ranged = ~np.isposinf(values["high"]) & ~np.isposinf(values["low"])
    _fill_absent_columns(values)
    rows = np.flatnonzero(_usable(records, findings))
    if not len(rows):
        cause = findings.entries[-1].message if findings.entries else "None has any volume."
        raise Refusal(f"No bar at {location} can be used. {cause}")
    minute = (values["time"][rows] % DAY // 60).astype(int)
    declared = files.arguments.session or (lean.SESSION if records.only_lean else None)
    session = session_for(minute, values["volume"][rows], declared, location, findings)
    inside = np.isin(minute, session)
    rows, minute = rows[inside], np.searchsorted(session, minute[inside])
    values["vwap"] = _fill_prices(records, rows, ranged, findings)
    bars = _arranged(records, rows, minute, session, location)
    if (traded := np.count_nonzero(bars.volume) / bars.volume.size) < 1:
        message = f"{bars.volume.size - np.count_nonzero(bars.volume):,} of the sessions' {bars.volume.size:,} minutes "
        message += "have no bar or no volume. Nothing trades in them."
        if traded < 0.5:
            findings.warning("idle_minutes", f"{message} Check [simulator.arguments] session, and the bars' length.")
        else:
            findings.info("idle_minutes", message)
    return bars


def described(bars: Bars) -> str:
    days = np.unique(bars.day)
    return (
        f"{len(bars.symbols):,} symbols on {len(days):,} days, from {date_of(days[0])} to {date_of(days[-1])}, "
        f"with the session {spans(bars.minutes)}"
    )


def _fill_absent_columns(values: dict[str, np.ndarray]) -> None:
    close = values["close"]
    values["vwap"][np.isposinf(values["vwap"])] = np.nan
    values["open"] = np.where(np.isposinf(values["open"]), close, values["open"])
    for name, extreme in (("high", np.maximum), ("low", np.minimum)):
        values[name] = np.where(np.isposinf(values[name]), extreme(values["open"], close), values[name])


def _usable(records: Records, findings: Findings) -> np.ndarray:
    values = records.values
    tests = [
        ("time", "a date and time", np.isfinite(values["time"])),
        ("symbol", "a symbol", np.isfinite(values["symbol"])),
        ("volume", "a number from 0 up", values["volume"] >= 0),
        *((name, "a price above 0", values[name] > LEAST_PRICE) for name in _PRICES),
        (
            "high",
            "the bar's highest price",
            values["high"] * (1 + RANGE_SLACK) >= np.maximum(values["open"], values["close"]),
        ),
        (
            "low",
            "the bar's lowest price",
            values["low"] * (1 - RANGE_SLACK) <= np.minimum(values["open"], values["close"]),
        ),
    ]
    usable = values["volume"] != 0

    def keep(name: str, wanted: str, sound: np.ndarray) -> None:
        if len(bad := np.flatnonzero(usable & ~sound)):
            fault = f"{records.fault(bad[0], name, wanted)} {rows_are(len(bad))} left out for this."
            findings.warning("bad_bars", f"{fault} Correct them to keep them.")
        usable[~sound] = False

    for test in tests:
        keep(*test)
    near = f"within a factor of {MOST_PRICE_FACTOR} of"
    keep("close", f"{near} the bars beside it", ~_spikes(values, usable))
    keep("high", f"{near} the close", values["high"] <= values["close"] * MOST_PRICE_FACTOR)
    keep("low", f"{near} the close", values["low"] >= values["close"] / MOST_PRICE_FACTOR)
    return usable


def _spikes(values: dict[str, np.ndarray], usable: np.ndarray) -> np.ndarray:
    """Returns lone closes far from their neighbours. A move that lasts is kept, so later prices never unmake earlier
    bars.
    """
    rows, spikes = np.flatnonzero(usable), np.zeros(len(usable), bool)
    keys, day = np.unique(values["symbol"][rows] * 2**32 + values["time"][rows] // DAY, return_inverse=True)
    high, low = np.zeros(len(keys)), np.full(len(keys), np.inf)
    np.maximum.at(high, day, values["close"][rows])
    np.minimum.at(low, day, values["close"][rows])
    if (wide := (high > MOST_PRICE_FACTOR * low)[day]).any():  # Only those days need sorting.
        order = np.lexsort([values["time"][rows[wide]], day[wide]])
        rows, day = rows[wide][order], day[wide][order]
        apart = (abs(np.diff(np.log(values["close"][rows]))) > np.log(MOST_PRICE_FACTOR)) | (np.diff(day) != 0)
        spikes[rows] = np.r_[True, apart] & np.r_[apart, True]
    return spikes


def _fill_prices(records: Records, rows: np.ndarray, ranged: np.ndarray, findings: Findings) -> np.ndarray:
    """Returns the bar's VWAP; or else the mean of its high, low and close."""
    high, low, close, vwap = (records.values[name] for name in ("high", "low", "close", "vwap"))
    slack = np.full(len(close), RANGE_SLACK)
    if len(bare := rows[~ranged[rows] & ~np.isnan(vwap[rows])]) > 1:  # With no range, a few usual moves stand in.
        closes = close[bare[np.lexsort([records.values[name][bare] for name in ("time", "symbol")])]]
        moves = abs(np.diff(np.log(closes)))
        slack[bare] += MOST_USUAL_MOVES * np.median(moves[moves > 0]) if moves.any() else 0
    odd = (vwap > high * (1 + slack)) | (vwap < low * (1 - slack))
    if odd[rows].any():
        fault = records.fault(rows[odd[rows].argmax()], "vwap", "that one bar's, between its low and high")
        odd |= odd[rows].mean() > MOST_ODD_SHARE  # A running VWAP would sell at prices that are past.
        findings.warning(
            "odd_vwap", f"{fault} {odd[rows].sum():,} bars trade at the mean of high, low and close instead."
        )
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
