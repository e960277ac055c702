"""Holds the rules that a policy is held against, and taught by."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from wakeline.simulators.execution.market import Market
from wakeline.simulators.execution.orders import BUY, SELL, Orders
from wakeline.simulators.execution.trading import BASIS_POINTS, SHARES, Plan
from wakeline_core.job.tasks import ExecutionArguments

_SHARES, _PARTS = np.array(SHARES), len(SHARES) - 1


class Schedules:
    def __init__(self, market: Market, rules: ExecutionArguments, training: Orders) -> None:
        self._market, self._rules, self._training = market, rules, training

    def planner(self, rule: str) -> Callable[[Orders], Plan]:
        planners: dict[str, Callable[[Orders], Plan]] = {
            "twap": lambda orders: _following(_left_after(self._market.traded[orders.row])),
            "vwap": self._by_usual_volume,
            "almgren-chriss": self._almgren_chriss,
            "logged": lambda orders: _following(orders.logged),
            "best-fixed": lambda orders: _looking_up(self._best_fixed[(orders.side == SELL).astype(int)]),
            "hindsight": lambda orders: _looking_up(_best_shares(self._worth(orders))),
        }
        return planners[rule]

    def _by_usual_volume(self, orders: Orders) -> Plan:
        usual, even = self._market.usual_volume[orders.row], np.diff(self._market.time_gone(orders.row), prepend=0)
        return _following(_left_after(np.where(usual.any(axis=1, keepdims=True), usual, even)))

    def _almgren_chriss(self, orders: Orders) -> Plan:
        """Follows Almgren and Chriss 2000, eq. 17, with `urgency` for kappa T."""
        urgency, time = self._rules.urgency, self._market.time_gone(orders.row)
        return _following(np.sinh(urgency * (1 - time)) / np.sinh(urgency))

    @cached_property
    def _best_fixed(self) -> np.ndarray:
        """Returns, for buys and for sells, the schedule that would have done best on average on the training dates."""
        sample = self._training.take(slice(20_000))
        sides = [sample.take(own) if (own := sample.side == side).any() else sample for side in (BUY, SELL)]
        return _best_shares(np.stack([self._worth(own).mean(axis=0) for own in sides]))

    def _worth(self, orders: Orders) -> np.ndarray:
        """Returns [orders, decisions + 1, shares]: each share's price advantage less its penalty, and last the
        remainder's.
        """
        market, row = self._market, orders.row
        minutes = np.column_stack([market.traded[row], np.ones(len(row))])
        price = np.column_stack([market.price[row].sum(axis=2), market.last_price[row]]) / minutes.clip(1)
        if self._rules.remainder == "last_interval":
            closing = np.arange(len(row)), market.last_minute[row] // market.interval
            minutes[:, -1], price[:, -1] = minutes[closing], price[closing]
            minutes[closing] = 0
        gain = orders.side[:, None] * BASIS_POINTS * (price / market.opening[row, None] - 1)
        worth = gain[..., None] * _SHARES - self._rules.penalty * _SHARES**2 / minutes.clip(1)[..., None]
        # Where nothing trades, a share falls to the remainder. A little less, so that waiting is the advice.
        return np.where(minutes[..., None] > 0, worth, worth[:, -1:] - self._rules.penalty * _SHARES - 1e-6 * _SHARES)


def _left_after(weights: np.ndarray) -> np.ndarray:
    return 1 - weights.cumsum(axis=1) / weights.sum(axis=1, keepdims=True)


def _following(wanted_left: np.ndarray) -> Plan:
    """It catches up on what the cap has held back."""
    return lambda decision, lanes, left: (left - wanted_left[lanes, decision]).clip(0)


def _looking_up(shares: np.ndarray) -> Plan:
    return lambda decision, lanes, left: shares[lanes, decision, np.rint(left * _PARTS).astype(int)]


def _best_shares(worth: np.ndarray) -> np.ndarray:
    """Finds the best shares [orders, decisions, parts left], by dynamic programming. It takes no account of a volume
    cap.
    """
    rest = np.subtract.outer(np.arange(_PARTS + 1), np.arange(_PARTS + 1))  # [left, traded]
    value, best = worth[:, -1], np.zeros_like(worth[:, 1:])
    for decision in reversed(range(worth.shape[1] - 1)):
        options = np.where(rest >= 0, worth[:, decision, None] + value[:, rest], -np.inf)
        value, best[:, decision] = options.max(axis=2), _SHARES[options.argmax(axis=2)]
    return best
