"""Holds minute bars, arranged for trading: by symbol-day, interval and minute."""

import copy
from typing import NamedTuple

import numpy as np

from wakeline_core.errors import Refusal
from wakeline_core.job.tasks import MOST_MARKET_MINUTES

TRAILING_DAYS = 20  # A month of trading, for the usual volume and volatility.
BAR_FEATURES = 6  # Open, high, low, close, VWAP, volume.
LARGEST_MOVE_PERCENT = 25  # That an observation shows. A share split would otherwise swamp it.
_TRADED = ("open", "close", "price", "volume")


class Bars(NamedTuple):
    """Holds one row for each symbol-day that traded, by symbol and then by day."""

    symbols: list[str]
    symbol: np.ndarray  # [rows]: the place in `symbols`.
    day: np.ndarray  # [rows]: since 1970.
    minutes: np.ndarray  # The session's, since midnight.
    open: np.ndarray  # [rows, minutes]. All are 0 in a minute that did not trade.
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    price: np.ndarray  # Of a fill.
    volume: np.ndarray


def require_small_enough(rows: int, minutes: int, source: str) -> None:
    if rows * minutes > MOST_MARKET_MINUTES:
        raise Refusal(
            f"{source} has {rows:,} symbol-days of {minutes:,} minutes; at most {MOST_MARKET_MINUTES:,} minutes in "
            "all are allowed. Use fewer symbols or days."
        )


def date_of(day: int | np.integer) -> str:
    return str(np.datetime64(int(day), "D"))


class Market:
    def __init__(self, bars: Bars, decision_minutes: int, observed_bars: int) -> None:
        self.symbols, self.symbol, self.day, self.minutes = bars[:4]
        self.interval = min(decision_minutes, len(bars.minutes))
        self.decisions = -(-len(bars.minutes) // self.interval)
        self.observed_bars = min(observed_bars, self.interval)
        self.window = np.tile([0, len(bars.minutes)], (len(bars.day), 1))
        close = self._trade_in(bars)
        self.earlier_days = np.minimum(np.arange(len(close)) - np.searchsorted(bars.symbol, bars.symbol), TRAILING_DAYS)
        self.usual_volume = self._trailing_mean(self.volume.sum(axis=2))  # [rows, decisions]
        before_today = np.where(self.earlier_days > 0, np.roll(close[:, -1], 1), self.opening)
        self.seen = self._observed(bars, np.where(np.isnan(close), before_today[:, None], close), before_today)

    def narrowed(self, bars: Bars, row: np.ndarray, window: np.ndarray) -> "Market":
        """Returns the market with a row for each window, outside which nothing trades. The whole day's past is still
        seen.
        """
        require_small_enough(len(row), len(self.minutes), "With one for each order's own times, the market")
        minute, own = np.arange(len(self.minutes)), copy.copy(self)
        inside = (minute >= window[:, :1]) & (minute < window[:, 1:])
        own.symbol, own.day, own.seen, own.window = self.symbol[row], self.day[row], self.seen[row], window
        own.earlier_days = self.earlier_days[row]
        own.usual_volume = self.usual_volume[row] * self._by_interval(inside).sum(axis=2) / self._lengths
        own._trade_in(bars._replace(**{name: getattr(bars, name)[row] * inside for name in _TRADED}))
        return own

    def _trade_in(self, bars: Bars) -> np.ndarray:
        """Returns the last close at each minute, and NaN before the first."""
        rows, trades = np.arange(len(bars.volume)), bars.volume > 0
        self.price, self.volume = self._by_interval(bars.price), self._by_interval(bars.volume)
        self.traded = np.count_nonzero(self.volume, axis=2)  # [rows, decisions]: minutes.
        latest = np.maximum.accumulate(np.where(trades, np.arange(trades.shape[1], dtype=np.int16), -1), axis=1)
        self.last_minute = latest[:, -1].astype(int)
        self.opening, self.last_price = bars.open[rows, trades.argmax(axis=1)], bars.price[rows, self.last_minute]
        self.twap = bars.price.sum(axis=1) / trades.sum(axis=1)
        self.vwap = np.einsum("rm,rm->r", bars.price, bars.volume) / bars.volume.sum(axis=1)
        close = np.where(latest >= 0, np.take_along_axis(bars.close, latest, axis=1), np.nan)
        marks = close[:, self.interval - 1 : -1 : self.interval]
        marks = np.where(np.isnan(marks), self.opening[:, None], marks)
        # [rows, decisions + 1]: the last price known at each decision, and at the end.
        self.marks = np.column_stack([self.opening, marks, self.last_price])
        return close

    @property
    def _lengths(self) -> np.ndarray:
        return np.bincount(np.arange(len(self.minutes)) // self.interval)

    def trades_in(self, row: np.ndarray, window: np.ndarray) -> np.ndarray:
        trades = np.flatnonzero(self.volume)
        first, end = np.searchsorted(trades, window + row[:, None] * self.decisions * self.interval).T
        return first < end

    def decisions_in(self, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first decision, and the one after the last."""
        return window[:, 0] // self.interval, -(-window[:, 1] // self.interval)

    def time_gone(self, row: np.ndarray) -> np.ndarray:
        """Returns [rows, decisions]: the share of the window that is past, after each interval."""
        first, end = self.window[row].T[..., None]
        return ((self._lengths.cumsum() - first) / (end - first)).clip(0, 1)

    def _by_interval(self, values: np.ndarray) -> np.ndarray:
        padding = self.decisions * self.interval - values.shape[1]
        return np.pad(values, ((0, 0), (0, padding))).reshape(len(values), self.decisions, self.interval)

    def _trailing_mean(self, values: np.ndarray) -> np.ndarray:
        """Returns the mean over the symbol's earlier days; 0 on its first."""
        lags = range(1, TRAILING_DAYS + 1)
        total = sum(np.roll(values, lag, axis=0) * (self.earlier_days >= lag)[:, None] for lag in lags)
        return total / np.maximum(self.earlier_days, 1)[:, None]

    def _observed(self, bars: Bars, close: np.ndarray, before_today: np.ndarray) -> np.ndarray:
        """Returns [rows, decisions, observed bars, features]: at each decision, the interval that has just ended."""
        seen = np.zeros((len(close), self.decisions, self.observed_bars, BAR_FEATURES), np.float32)
        edges = np.linspace(0, self.interval, self.observed_bars + 1).astype(int)
        starts, usual = edges[:-1], self.usual_volume.sum(axis=1, keepdims=True) / len(self.minutes) * np.diff(edges)
        for decision in range(1, self.decisions):
            past = slice((decision - 1) * self.interval, decision * self.interval)
            volume, last = bars.volume[:, past], close[:, past]
            open_, high, low = (np.where(volume > 0, own[:, past], last) for own in (bars.open, bars.high, bars.low))
            total, value = (np.add.reduceat(own, starts, axis=1) for own in (volume, volume * bars.price[:, past]))
            prices = [
                open_[:, starts],
                np.maximum.reduceat(high, starts, axis=1),
                np.minimum.reduceat(low, starts, axis=1),
                last[:, edges[1:] - 1],
                np.divide(value, total, out=last[:, edges[1:] - 1], where=total > 0),
            ]
            moves = 100 * (np.stack(prices, axis=-1) / before_today[:, None, None] - 1)
            seen[:, decision, :, :-1] = moves.clip(-LARGEST_MOVE_PERCENT, LARGEST_MOVE_PERCENT)
            seen[:, decision, :, -1] = np.log1p(np.divide(total, usual, out=np.sign(total), where=usual > 0))
        return seen
