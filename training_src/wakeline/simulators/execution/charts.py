"""Holds the charts of an execution report."""

import numpy as np
from matplotlib.figure import Figure

from wakeline.judge.statistics import group_means
from wakeline.report.drawing import LOGGED, POLICY, WIDTH_INCHES, image, panels_for, styled
from wakeline.simulators.execution.ledgers import replayed
from wakeline.simulators.execution.market import Market, date_of
from wakeline.simulators.execution.orders import SELL, Orders
from wakeline.simulators.execution.trading import DUST
from wakeline_core.job.tasks import ExecutionArguments

SHOWN_ORDERS = 6  # What can be read on one page.


@styled
def fills(market: Market, rules: ExecutionArguments, orders: Orders, shares: np.ndarray, edge: np.ndarray) -> str:
    """Draws the fills of orders from all through the ranking, so that the picture flatters nothing."""
    ranks = np.unique(((np.arange(SHOWN_ORDERS) + 0.5) / SHOWN_ORDERS * len(edge)).astype(int))
    shown = np.argsort(edge)[ranks]
    orders = orders.take(shown)
    filled = replayed(market, rules, orders, shares[shown]).filled
    titles = [
        f"{'Sell' if side == SELL else 'Buy'} {market.symbols[market.symbol[row]][:9]}, {date_of(market.day[row])}: "
        f"{own:+.0f} bp"
        for row, side, own in zip(orders.row, orders.side, edge[shown], strict=True)
    ]
    figure, panels = panels_for(titles, height=2.2)
    for panel, row, own in zip(panels, orders.row, filled, strict=True):
        price = market.price[row].ravel()[: len(own)]
        minutes = np.flatnonzero(price)
        panel.plot(minutes, price[minutes], color=LOGGED, linewidth=1)
        panel.axhline(market.twap[row], color="#333", linestyle="--", linewidth=0.8)
        minutes = np.flatnonzero(own > DUST)
        panel.scatter(minutes, price[minutes], 4 + 250 * own[minutes], color=POLICY, alpha=0.6, linewidths=0, zorder=3)
        panel.set_xlabel("minute of the session")
    return image(figure)


@styled
def by_day(day: np.ndarray, edge: np.ndarray) -> str:
    means = group_means(edge, day)
    figure = Figure((WIDTH_INCHES, 2))
    axes = figure.add_axes((0.08, 0.22, 0.9, 0.73), xlabel="test day", ylabel="basis points")
    axes.stairs(means, np.arange(len(means) + 1) + 0.5, color=POLICY, fill=True)
    axes.axhline(0, color="#333", linewidth=0.8)
    axes.locator_params("x", integer=True)
    return image(figure)
