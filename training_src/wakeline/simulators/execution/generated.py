"""Holds a made-up market, with or without a signal to find. It says nothing about real ones."""

import numpy as np

from wakeline.simulators.execution.market import Bars, require_small_enough
from wakeline_core.job.tasks import GeneratedMarket

MINUTES, FIRST_MINUTE, FIRST_DAY = 237, 9 * 60 + 30, np.datetime64("2020-01-02")
MOMENTUM_MINUTES = 30  # Of the planted signal.
SHARED_VARIANCE = 0.3  # Symbols move together, so the orders of one day share their luck.


def generated(spec: GeneratedMarket) -> Bars:
    """A minute's expected return is `signal` times the mean of the last 30. At 0, prices are a martingale."""
    require_small_enough(spec.symbols * spec.days, MINUTES, "The generated market")
    random, shape = np.random.default_rng(spec.seed), (spec.symbols, spec.days, MINUTES)
    step = spec.volatility / MINUTES**0.5
    returns = (1 - SHARED_VARIANCE) ** 0.5 * random.normal(0, step, shape)
    returns += SHARED_VARIANCE**0.5 * random.normal(0, step, shape[1:])
    for minute in range(1, MINUTES):
        recent = returns[..., max(0, minute - MOMENTUM_MINUTES) : minute]
        returns[..., minute] += spec.signal * recent.sum(axis=-1) / MOMENTUM_MINUTES
    growth = np.cumprod(1 + returns, axis=-1)
    days = growth[..., -1]
    level = random.uniform(20, 200, (spec.symbols, 1)) * np.cumprod(days, axis=1) / days
    close = level[..., None] * growth
    open_ = close / (1 + returns)
    high = np.maximum(open_, close) * (1 + random.exponential(step / 4, shape))
    low = np.minimum(open_, close) * (1 - random.exponential(step / 4, shape))
    busier_at_both_ends = 1 + 2 * np.linspace(-1, 1, MINUTES) ** 2
    usual = random.lognormal(8, 1, (spec.symbols, 1, 1)) * random.lognormal(0, 0.3, (*shape[:2], 1))
    volume = np.ceil(usual * busier_at_both_ends * random.lognormal(0, 0.5, shape))
    return Bars(
        [f"S{number + 1:03}" for number in range(spec.symbols)],
        np.repeat(np.arange(spec.symbols), spec.days),
        np.tile(np.busday_offset(FIRST_DAY, np.arange(spec.days), "forward").astype(int), spec.symbols),
        FIRST_MINUTE + np.arange(MINUTES),
        *(part.reshape(-1, MINUTES) for part in (open_, high, low, close, (open_ + close) / 2, volume)),
    )
