"""Holds the test's tables: one row for each order, and one for each minute in which an order asked for something."""

import csv
import io
import tempfile
from pathlib import Path

import numpy as np

from wakeline.logs.formats.source import connect
from wakeline.online.tasks.simulator import Scores
from wakeline.simulators.execution.market import Market, date_of
from wakeline.simulators.execution.orders import SELL, Orders
from wakeline.simulators.execution.session import on_the_clock
from wakeline.simulators.execution.trading import BASIS_POINTS, DUST, Interval, trade
from wakeline_core.job.tasks import ExecutionArguments

MOST_LISTED_MINUTES = 4_000_000  # It bounds the size of the tables.


def replayed(market: Market, rules: ExecutionArguments, orders: Orders, shares: np.ndarray) -> Interval:
    """Replays the whole day: [orders, the session's minutes]."""
    left, day = np.ones(len(shares)), np.zeros((3, len(shares), market.decisions, market.interval))
    for decision in range(market.decisions):
        live = (left > DUST) & (market.last_minute[orders.row] >= decision * market.interval)
        interval = trade(market, rules, orders.take(live), decision, shares[live, decision], left[live])
        day[:, live, decision] = np.broadcast_arrays(*interval)
        left[live] -= interval.filled.sum(axis=1)
    return Interval(*day.reshape(3, len(shares), -1)[..., : len(market.minutes)])


def by_order(market: Market, orders: Orders, scores: Scores) -> bytes:
    row, figures = orders.row, scores.figures
    # A spreadsheet would run a symbol that begins as a formula does.
    symbols = np.array(["'" * name.startswith(tuple("=+-@\t\r")) + name for name in market.symbols])
    columns = {
        "order": np.arange(len(row)),
        "symbol": symbols[market.symbol[row]],
        "date": np.array([date_of(day) for day in market.day[row]]),
        "start": np.array([on_the_clock(minute) for minute in market.minutes[orders.window[:, 0]]]),
        "end": np.array([on_the_clock(minute + 1) for minute in market.minutes[orders.window[:, 1] - 1]]),
        "side": np.where(orders.side == SELL, "sell", "buy"),
        "amount": orders.amount,
        "filled": orders.amount * figures["FFR"],
        "price": market.twap[row] * (1 + orders.side * figures["PA"] / BASIS_POINTS),
        "open": market.opening[row],
        "twap": market.twap[row],
        "vwap": market.vwap[row],
        **figures,
        "reward": scores.returns,
    }
    order, text = np.lexsort([row, orders.side, market.day[row], market.symbol[row]]), io.StringIO()
    cells = (np.char.mod("%.10g", own) if own.dtype.kind == "f" else own for own in columns.values())
    csv.writer(text).writerows([list(columns), *zip(*(own[order] for own in cells), strict=True)])
    return text.getvalue().encode()


def by_minute(market: Market, rules: ExecutionArguments, orders: Orders, shares: np.ndarray) -> bytes:
    listed = slice(MOST_LISTED_MINUTES // len(market.minutes))
    orders, shares = orders.take(listed), shares[listed]
    day = replayed(market, rules, orders, shares)
    order, minute = np.nonzero(day.requested > 1e-12)
    row, (decision, within) = orders.row[order], np.divmod(minute, market.interval)
    columns = {
        "number": order,
        "symbol": market.symbol[row],
        "minute": market.day[row] * 1440 + market.minutes[minute],
        "sells": orders.side[order] == SELL,
        "action": shares[order, decision],
        **{name: np.asarray(own)[order, minute] * orders.amount[order] for name, own in day._asdict().items()},
        "price": market.price[row, decision, within],
    }
    query = """
        SELECT number AS "order", ($1::VARCHAR[])[symbol + 1] AS symbol, epoch_ms(minute * 60000) AS time,
            if(sells, 'sell', 'buy') AS side, action, requested, nullif(cap, 'inf') AS cap, filled, price
        FROM minutes ORDER BY 2, 1, 3
    """
    with tempfile.TemporaryDirectory(prefix="wakeline-") as scratch, connect() as connection:
        connection.register("minutes", columns)
        file = Path(scratch, "minutes.parquet")
        connection.sql(query, params=[market.symbols]).write_parquet(str(file), compression="zstd")
        return file.read_bytes()
