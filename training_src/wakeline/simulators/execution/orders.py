"""Holds the orders: read or made, and split by date."""

from typing import NamedTuple

import numpy as np

from wakeline.logs.formats.table import more_rows
from wakeline.simulators.execution.clock import DAY
from wakeline.simulators.execution.market import Market, date_of
from wakeline.simulators.execution.tables import Files, Records
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.tasks import ExecutionArguments

SELL, BUY = 1.0, -1.0  # What a higher price is worth to each.
HELD_OUT_SHARE = 0.2  # Of the days, for validation and again for the test.


class Orders(NamedTuple):
    row: np.ndarray  # The market's symbol-day.
    side: np.ndarray
    amount: np.ndarray
    window: np.ndarray  # [orders, 2]: its first minute of the session, and the one after its last.
    logged: np.ndarray  # [orders, decisions]: the fraction that its fills had left after each interval. Or no columns.

    def take(self, chosen: np.ndarray | slice) -> "Orders":
        return Orders(*(part[chosen] for part in self))


class Splits(NamedTuple):
    training: Orders
    validation: Orders
    test: Orders


def made_orders(market: Market, size: float) -> Orders:
    """Returns a buy and a sell for each symbol-day, sized from earlier days alone."""
    row = np.repeat(np.flatnonzero(market.earlier_days), 2)
    amount = size * market.usual_volume[row].sum(axis=1)
    return Orders(row, np.resize([BUY, SELL], len(row)), amount, market.window[row], np.zeros((len(row), 0)))


def read_orders(files: Files, market: Market) -> Orders:
    """An order may trade in the minutes of its date that begin from its time on, and before its end."""
    records, row, side, amount = read_trades(files, "orders", "amount", market, "date", "end")
    values = records.values
    midnight = values["date"] // DAY * DAY
    end = np.where(np.isnan(values["end"]) | (values["end"] == midnight), np.inf, values["end"])
    unread = np.flatnonzero(np.isnan(values["end"])).tolist()
    if bad := [at for at in unread if records.written(at, "end").strip()]:
        raise Refusal(f"{records.fault(bad[0], 'end', 'a time')}{more_rows(len(bad))} Correct it.")
    if len(backwards := np.flatnonzero(end < values["time"])):
        raise Refusal(f"{records.where(backwards[0])} ends before it starts.{more_rows(len(backwards))} Correct it.")
    window = np.searchsorted(60 * market.minutes, np.column_stack([values["time"], end]) - midnight[:, None])
    if len(lost := np.flatnonzero(untraded := (row < 0) | ~market.trades_in(row, window))):
        first = lost[0]
        message = f"{records.where(first)}: {quoted(records.symbols[int(values['symbol'][first])])} has no traded bar "
        message += "within that order's times " * int(row[first] >= 0) + f"on {date_of(midnight[first] // DAY)}."
        message += more_rows(len(lost))
        if len(lost) == len(row):
            raise Refusal(f"{message} No order is left. Check the symbols, dates and times against those of the bars.")
        files.findings.warning("orders_without_bars", f"{message} Such orders are left out of every figure.")
    if len(long := np.flatnonzero(np.isfinite(end) & (end >= midnight + DAY))):
        message = f"{records.where(long[0])} ends on a later day.{more_rows(len(long))}"
        files.findings.warning("long_orders", f"{message} Such orders are traded on their first day alone.")
    orders = Orders(row, side, amount, window, np.zeros((len(row), 0))).take(~untraded)
    return orders.take(np.lexsort([orders.amount, *orders.window.T, orders.side, orders.row]))


def split(orders: Orders, market: Market, arguments: ExecutionArguments) -> Splits:
    """Each part is shuffled, so that its first orders are a fair sample of it."""
    day = market.day[orders.row]
    days = np.unique(day)
    if len(days) < 3:
        raise Refusal(
            f"There are orders on {len(days)} days, and training, validation and the test need one each. Add days. "
            "Without a file of orders, a symbol's first day only sizes those of the next."
        )
    held, given = max(1, round(HELD_OUT_SHARE * len(days))), (arguments.validation_from, arguments.test_from)
    validation, test = (int((days < np.datetime64(date, "D").astype(int)).sum()) if date else None for date in given)
    if test is None:  # Two days where there are that many, since one gives no interval.
        test = len(days) - max(held, 1 + (len(days) > 3)) if validation is None else (validation + len(days)) // 2
    if validation is None:
        validation = test - max(1, min(held, test // 2))
    part = np.digitize(np.searchsorted(days, day), [min(validation, test), test])
    for number, name in enumerate(Splits._fields):
        if number not in part:
            raise Refusal(
                f"No order is left for {name}: they run from {date_of(days[0])} to {date_of(days[-1])}. Move "
                "[simulator.arguments] validation_from or test_from."
            )
    shuffled = np.random.default_rng(0).permutation
    return Splits(*(orders.take(shuffled(np.flatnonzero(part == number))) for number in range(3)))


def read_trades(
    files: Files, key: str, size: str, market: Market, dated_by: str, *optional: str
) -> tuple[Records, np.ndarray, np.ndarray, np.ndarray]:
    """Reads orders or fills, and returns each record's row in the market or -1, its side and its size."""
    records, location, findings = files.read(key, (size,), ("side", *optional)), files.locations[key], files.findings
    other = np.isnan(records.values["time"]) & ~np.isfinite(records.values["side"])  # Units, or totals.
    if other.any() and not other.all():
        message = f"{records.where(int(other.argmax()))} has no date and no side, and is left out."
        findings.warning("damaged_rows", message + more_rows(int(other.sum())))
        records.keep(~other)
    values, amount = records.values, records.values[size]
    if (unsaid := np.isposinf(values["side"])).any() and not (amount[unsaid] < 0).any():
        raise Refusal(
            f"The {key} at {location} have no side column. Add one, with buy or sell; or make sells negative."
        )
    side = np.where(unsaid, np.where(amount < 0, SELL, BUY), values["side"])
    for name, wanted, sound in (
        ("date", "a date", np.isfinite(values["date"])),
        ("time", "a time", np.isfinite(values["time"])),
        ("symbol", "a symbol", np.isfinite(values["symbol"])),
        ("side", "buy or sell", np.isfinite(side)),
        (size, "a number above 0", np.where(side == SELL, abs(amount), amount) > 0),
    ):
        if len(bad := np.flatnonzero(~sound)):
            raise Refusal(f"{records.fault(bad[0], name, wanted)}{more_rows(len(bad))} Correct it.")
    known = {name: place for place, name in enumerate(market.symbols)}
    symbol = np.array([known.get(name, -1) for name in records.symbols])[values["symbol"].astype(int)]
    span = 2**32  # Of days, in a key.
    row = places(market.symbol * span + market.day, symbol * span + (values[dated_by] // DAY).astype(int))
    return records, row, side, abs(amount)


def places(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns each one's place in the sorted `known`, or -1."""
    place = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[place] == keys, place, -1)
