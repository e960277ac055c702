"""The orders: read or made, with any logged fills, and split by date."""

from typing import NamedTuple

import numpy as np

from wakeline.logs.files.table import more_rows
from wakeline.logs.notes import Notes
from wakeline.tasks.execution.market import Market, date_of
from wakeline.tasks.execution.tables import DAY, Reader, Records
from wakeline_core.errors import Refusal, quoted
from wakeline_core.result import LogFileDigest
from wakeline_core.task_specs import ExecutionArguments

SELL, BUY = 1.0, -1.0  # What a higher price is worth to each.
HELD_OUT_SHARE = 0.2  # Of the days, for validation and again for the test.


class Orders(NamedTuple):
    row: np.ndarray  # The market's symbol-day.
    side: np.ndarray
    amount: np.ndarray
    logged: np.ndarray  # [orders, decisions]: the fraction that its fills had left after each interval. Or no columns.

    def take(self, chosen: np.ndarray | slice) -> "Orders":
        return Orders(*(part[chosen] for part in self))


class Splits(NamedTuple):
    training: Orders
    validation: Orders
    test: Orders


def made_orders(market: Market, size: float) -> Orders:
    """A buy and a sell for each symbol-day, sized from earlier days alone."""
    row = np.repeat(np.flatnonzero(market.earlier_days), 2)
    amount = size * market.usual_volume[row].sum(axis=1)
    return Orders(row, np.resize([BUY, SELL], len(row)), amount, np.zeros((len(row), 0)))


def read_orders(
    location: str, market: Market, arguments: ExecutionArguments, notes: Notes
) -> tuple[Orders, list[LogFileDigest]]:
    records, row, side, amount = _read("orders", "amount", location, market, arguments, notes)
    if len(lost := np.flatnonzero(row < 0)):
        symbol, time = (records.values[name][lost[0]] for name in ("symbol", "time"))
        message = f"{records.where(lost[0])}: {quoted(records.symbols[int(symbol)])} has no traded bar on "
        message += f"{date_of(time // DAY)}.{more_rows(len(lost))}"
        if len(lost) == len(row):
            raise Refusal(f"{message} No order is left. Check the symbols and dates against those of the bars.")
        notes.warning("orders_without_bars", f"{message} Such orders are left out of every figure.")
    orders = Orders(row, side, amount, np.zeros((len(row), 0))).take(np.lexsort([amount, side, row]))
    return orders.take(orders.row >= 0), records.sources


def with_fills(
    orders: Orders, location: str, market: Market, arguments: ExecutionArguments, notes: Notes
) -> tuple[Orders, list[LogFileDigest]]:
    """Fills belong to the orders of their symbol, day and side, and are shared among several by size."""
    records, row, side, quantity = _read("fills", "quantity", location, market, arguments, notes)
    if not (time_of_day := records.values["time"] % DAY).any():
        raise Refusal(f"The fills at {location} have dates, but no time of day. Add a time column.")
    keys, group = np.unique(2 * orders.row + (orders.side == SELL), return_inverse=True)
    own = _places(keys, 2 * row + (side == SELL))
    if len(stray := np.flatnonzero(own < 0)):
        message = f"{records.where(stray[0])} is a fill of no order that has bars.{more_rows(len(stray))}"
        if len(stray) == len(own):
            raise Refusal(f"{message} Check the fills' symbols, dates and sides against the orders.")
        notes.warning("fills_without_orders", f"{message} Such fills are left out.")
    minute = np.searchsorted(market.minutes, time_of_day // 60).clip(max=len(market.minutes) - 1)
    filled = np.zeros((len(keys), market.decisions))
    np.add.at(filled, (own[own >= 0], minute[own >= 0] // market.interval), quantity[own >= 0])
    done = filled.cumsum(axis=1) / np.bincount(group, orders.amount)[:, None]
    if len(over := np.flatnonzero(done[:, -1] > 1.01)):
        raise Refusal(
            f"{records.where(int(np.argmax(own == over[0])))}: the fills of this symbol, day and side come to "
            f"{done[over[0], -1]:.0%} of what was ordered. Give each fill once, with its own quantity."
        )
    if unfilled := int((done[group, -1] == 0).sum()):
        notes.warning("orders_without_fills", f"{unfilled:,} orders have no logged fill, and are left out.")
    return orders._replace(logged=(1 - done[group]).clip(0)).take(done[group, -1] > 0), records.sources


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


def _read(
    key: str, size: str, location: str, market: Market, arguments: ExecutionArguments, notes: Notes
) -> tuple[Records, np.ndarray, np.ndarray, np.ndarray]:
    """Each record's row in the market or -1, its side and its size."""
    records = Reader(key, (size,), ("side",), arguments, notes).read(location)
    other = np.isnan(records.values["time"]) & ~np.isfinite(records.values["side"])  # Units, or totals.
    if other.any() and not other.all():
        message = f"{records.where(int(other.argmax()))} has no date and no side, and is left out."
        notes.warning("damaged_rows", message + more_rows(int(other.sum())))
        records.keep(~other)
    values, amount = records.values, records.values[size]
    if (unsaid := np.isposinf(values["side"])).any() and not (amount[unsaid] < 0).any():
        raise Refusal(
            f"The {key} at {location} have no side column. Add one, with buy or sell; or make sells negative."
        )
    side = np.where(unsaid, np.where(amount < 0, SELL, BUY), values["side"])
    for name, wanted, sound in (
        ("time", "a date", np.isfinite(values["time"])),
        ("symbol", "a symbol", np.isfinite(values["symbol"])),
        ("side", "buy or sell", np.isfinite(side)),
        (size, "a number above 0", np.where(side == SELL, abs(amount), amount) > 0),
    ):
        if len(bad := np.flatnonzero(~sound)):
            raise Refusal(f"{records.fault(bad[0], name, wanted)}{more_rows(len(bad))} Correct it.")
    places = {name: place for place, name in enumerate(market.symbols)}
    symbol = np.array([places.get(name, -1) for name in records.symbols])[values["symbol"].astype(int)]
    span = 2**32  # Of days, in a key.
    row = _places(market.symbol * span + market.day, symbol * span + (values["time"] // DAY).astype(int))
    return records, row, side, abs(amount)


def _places(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """In the sorted `known`, or -1."""
    place = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[place] == keys, place, -1)
