"""Trades many orders together, one interval at a step. Their fills move no prices."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wakeline.online.tasks.task import Purpose, TimeStep, VectorEnv
from wakeline.simulators.execution.market import BAR_FEATURES, Market
from wakeline.simulators.execution.orders import Orders
from wakeline_core.job.tasks import ExecutionArguments

SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # Of an order, that one decision may trade.
OWN_FEATURES = 3  # The fraction left, the time gone, the side.
BASIS_POINTS, REWARD_UNIT = 1e4, 100  # The second keeps rewards near 1.
DUST = 1e-9  # What rounding leaves of an order.

# For some orders: from the decision, the lanes and what each has left, to their shares.
Plan = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


class Interval(NamedTuple):
    """Holds arrays [orders, minutes], as fractions of each order."""

    requested: np.ndarray
    cap: np.ndarray | float
    filled: np.ndarray


def trade(
    market: Market, rules: ExecutionArguments, orders: Orders, decision: int, share: np.ndarray, left: np.ndarray
) -> Interval:
    """A share is spread evenly over the interval's minutes that trade. The day's last one is asked for the rest."""
    volume, last = market.volume[orders.row, decision], market.last_minute[orders.row] - decision * market.interval
    closing = np.flatnonzero(last < market.interval)
    share = np.minimum(share, left)
    if rules.remainder == "last_interval":
        share[closing] = left[closing]
    requested = (volume > 0) * (share / np.maximum(market.traded[orders.row, decision], 1))[:, None]
    cap = volume * (rules.volume_cap / orders.amount)[:, None] if rules.volume_cap else np.inf
    if len(closing):
        requested[closing, last[closing]] = 0
        requested[closing, last[closing]] = (left - np.minimum(requested, cap).sum(axis=1))[closing].clip(0)
    return Interval(requested, cap, np.minimum(requested, cap))


class Trading(VectorEnv):
    def __init__(
        self,
        market: Market,
        rules: ExecutionArguments,
        orders_for: Callable[[Purpose, int, range], Orders],
        planner: Callable[[Orders], Plan] | None,
        observe: bool,
    ) -> None:
        self._market, self._rules, self._orders_for, self._planner = market, rules, orders_for, planner
        self._width = (market.observed_bars * BAR_FEATURES + OWN_FEATURES) * observe

    def begin(self, purpose: Purpose, seed: int, numbers: range) -> TimeStep:
        self._orders, count, decisions = self._orders_for(purpose, seed, numbers), len(numbers), self._market.decisions
        self._plan = self._planner(self._orders) if self._planner else None
        self._decision, self._lanes = 0, np.arange(count)
        self._left, self._paid, self._length = np.ones(count), np.zeros(count), np.zeros(count)
        self._history = np.zeros((count, 2 * decisions, self._width), np.float32)
        return self._time_step(np.zeros(count), np.zeros(count, bool))

    def step(self, actions: np.ndarray) -> TimeStep:
        market, lanes, decision = self._market, self._lanes, self._decision
        orders, held = self._orders.take(lanes), self._left[lanes]
        filled = trade(market, self._rules, orders, decision, actions[:, 0], held).filled
        paid = np.einsum("om,om->o", filled, market.price[orders.row, decision])
        left = held - filled.sum(axis=1)
        left[left < DUST] = 0
        self._decision += 1
        self._left[lanes], self._length[lanes] = left, self._decision
        self._paid[lanes] += paid
        ended = (left == 0) | (market.last_minute[orders.row] < self._decision * market.interval)
        if self._rules.reward == "sparse":
            ratio = (self._paid[lanes] / (1 - left).clip(DUST) / market.twap[orders.row]).clip(DUST) ** orders.side
            return self._time_step(ended * (np.digitize(ratio, [1 - DUST, 1.1]) - 1.0), ended)
        # What the cap leaves unfilled counts as traded at the last price, all in one minute.
        unfilled = ended * left
        paid += unfilled * market.last_price[orders.row]
        advantage = orders.side * BASIS_POINTS * self._gain(orders.row, decision, paid, held, left - unfilled)
        crowding = np.einsum("om,om->o", filled, filled) + unfilled**2
        return self._time_step((advantage - self._rules.penalty * crowding) / REWARD_UNIT, ended)

    def _gain(self, row: np.ndarray, decision: int, paid: np.ndarray, held: np.ndarray, left: np.ndarray) -> np.ndarray:
        """Returns the gain of a sell, as a fraction."""
        market = self._market
        if self._rules.reward == "arrival":  # The change in what the order is worth, so each step pays for its own.
            worth = paid + left * market.marks[row, decision + 1] - held * market.marks[row, decision]
            return worth / market.opening[row]
        return paid / (market.twap if self._rules.reward == "twap" else market.vwap)[row] - (held - left)

    def _time_step(self, reward: np.ndarray, ended: np.ndarray) -> TimeStep:
        """A state is the steps so far, the latest last, behind zeros. It holds no bar of the future."""
        market, lanes, decision = self._market, self._lanes, self._decision
        left, now = self._left[lanes], min(decision, market.decisions - 1)
        if self._width:
            side, seen = self._orders.side[lanes], market.seen[self._orders.row[lanes], now]
            seen[..., :-1] *= side[:, None, None]  # So that what is learned from sells also serves buys.
            first, end = market.decisions_in(self._orders.window[lanes])
            own = [left, ((decision - first) / (end - first)).clip(-1), side]
            self._history[lanes, market.decisions - 1 + decision] = np.column_stack(
                [seen.reshape(len(lanes), -1), *own]
            )
        state = self._history[lanes, decision : decision + market.decisions].reshape(len(lanes), -1)
        advice = self._plan(now, lanes, left)[:, None] if self._plan else None
        self._lanes = lanes[~ended]
        return TimeStep(lanes, state, reward, ended, np.zeros(len(lanes), bool), advice)

    def figures(self) -> dict[str, np.ndarray]:
        market, (row, side, *_), filled = self._market, self._orders, 1 - self._left
        price = np.divide(self._paid, filled, out=market.last_price[row], where=filled > DUST)
        whole = self._paid + self._left * market.last_price[row]
        return {
            "PA": side * BASIS_POINTS * (price / market.twap[row] - 1),
            "PR": side * BASIS_POINTS * (price / market.vwap[row] - 1),
            "FFR": filled,
            "edge": side * BASIS_POINTS * (whole - market.twap[row]) / market.opening[row],
            "length": self._length,
        }
