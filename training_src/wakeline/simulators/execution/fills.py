"""Reads logged fills, as the schedule that each order followed."""

import numpy as np

from wakeline.logs.formats.table import more_rows
from wakeline.simulators.execution.clock import DAY
from wakeline.simulators.execution.market import Market
from wakeline.simulators.execution.orders import SELL, Orders, places, read_trades
from wakeline.simulators.execution.tables import Files, Records
from wakeline_core.errors import Refusal

AUCTION_MINUTES = 5  # How long after a session its closing fills are reported.
MOST_STRAY_SHARE, ROUNDING = 0.1, 0.01  # Of the fills that may lie outside the bars; and of an order.


def with_fills(orders: Orders, files: Files, market: Market) -> Orders:
    """A fill belongs to the orders of its symbol, day and side that are open, and is shared among them by size."""
    records, row, side, quantity = read_trades(files, "fills", "quantity", market, "time")
    location, findings = files.locations["fills"], files.findings
    interval = _minutes(records, files, market) // market.interval
    keys, group = np.unique(2 * orders.row + (orders.side == SELL), return_inverse=True)
    first, end = market.decisions_in(orders.window)
    decision = np.arange(market.decisions)
    claims = orders.amount[:, None] * ((decision >= first[:, None]) & (decision < end[:, None]))
    claimed, filled = np.zeros((2, len(keys), market.decisions))
    np.add.at(claimed, group, claims)

    own = places(keys, 2 * row + (side == SELL))
    own[claimed[own, interval] == 0] = -1
    if len(stray := np.flatnonzero(own < 0)):
        message = f"{records.where(stray[0])} is a fill of no order that is open and has bars.{more_rows(len(stray))}"
        if len(stray) == len(own):
            raise Refusal(f"{message} Check the symbols, times and sides at {location} against the orders.")
        findings.warning("fills_without_orders", f"{message} Such fills are left out.")
    np.add.at(filled, (own[own >= 0], interval[own >= 0]), quantity[own >= 0])
    share = filled.sum(axis=1) / np.bincount(group, orders.amount)
    if len(over := np.flatnonzero(share > 1 + ROUNDING)):
        raise Refusal(
            f"{records.where(int(np.argmax(own == over[0])))}: the fills of this symbol, day and side come to "
            f"{share[over[0]]:.0%} of what was ordered. Give each fill once, with its own quantity."
        )
    done = (claims * np.divide(filled, claimed, out=filled, where=claimed > 0)[group]).cumsum(axis=1)
    traded = done[:, -1] > 0
    if unfilled := int((~traded).sum()):
        findings.warning("orders_without_fills", f"{unfilled:,} orders have no logged fill, and are left out.")
    if partial := int((traded & (share[group] < 1 - ROUNDING)).sum()):
        findings.warning("partial_fills", f"{partial:,} orders were filled in part, and are cut to what was filled.")
    findings.info("fills", f"{(own >= 0).sum():,} fills belong to {traded.sum():,} orders.")
    done = done[traded]
    return orders.take(traded)._replace(amount=done[:, -1], logged=1 - done / done[:, -1:])


def _minutes(records: Records, files: Files, market: Market) -> np.ndarray:
    """Returns each fill's minute of the session, or the nearest before it."""
    if not (time_of_day := records.values["time"] % DAY).any():
        raise Refusal(f"The fills at {files.locations['fills']} have dates, but no time of day. Add a time column.")
    place = (np.searchsorted(market.minutes, time_of_day // 60, "right") - 1).clip(0)
    if len(outside := np.flatnonzero(abs(time_of_day // 60 - market.minutes[place]) > AUCTION_MINUTES)):
        message = f"{records.where(outside[0])} is a fill outside the session.{more_rows(len(outside))}"
        if len(outside) > MOST_STRAY_SHARE * len(place):
            raise Refusal(f"{message} Write the times on the bars' clock, or with their offset from UTC.")
        files.findings.warning("fills_outside_the_session", f"{message} Such fills count in the nearest interval.")
    return place
