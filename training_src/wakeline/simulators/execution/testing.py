"""Holds the one test on the latest dates: the policy beside the rules, the verdict, and res.json."""

import json
import time

import numpy as np

from wakeline.judge.statistics import grouped_interval
from wakeline.online.tasks.runner import EpisodeRunner
from wakeline.online.tasks.simulator import Scores, Simulator, scores_of
from wakeline.online.tasks.task import Purpose, TestResult
from wakeline.simulators.execution import charts, ledgers
from wakeline.simulators.execution.market import Market, date_of
from wakeline.simulators.execution.orders import BUY, HELD_OUT_SHARE, SELL, Orders
from wakeline_core.job.tasks import ExecutionArguments
from wakeline_core.policy import Actor
from wakeline_core.result import Interval, Judgement, Yardstick

FEWEST_TEST_DAYS, MOST_FILL_SHORTFALL = 20, 0.01  # For a bootstrap over days; and of an order left unfilled.
YARDSTICK = Yardstick(against="TWAP", unit="basis points", level=0.95)
NO_IMPACT = "Fills move no prices here, so a real order would do worse."
RIVALS = {
    "twap": "TWAP",
    "vwap": "VWAP",
    "almgren-chriss": "Almgren\u2013Chriss",
    "best-fixed": "the best fixed schedule",
    "logged": "the logged executions",
}


def tested(
    simulator: Simulator,
    actor: Actor,
    market: Market,
    arguments: ExecutionArguments,
    test: Orders,
    seen_until: str | None,
) -> TestResult:
    count = simulator.task.episodes(Purpose.TEST, simulator.spec.test_episodes)
    orders, started = test.take(slice(count)), time.perf_counter()
    ours, shares = _played(simulator, actor, count, market.decisions)
    rate, day = count / (time.perf_counter() - started), market.day[orders.row]
    rules = [rule for rule in RIVALS if rule in arguments.rules(simulator.spec.data)]
    rivals = {rule: scores_of(simulator.follow(rule, Purpose.TEST, count)) for rule in rules}
    days = np.unique(day)

    def interval(values: np.ndarray) -> Interval | None:
        return grouped_interval(values, day, YARDSTICK.level) if len(days) > 1 else None

    def stated(values: np.ndarray, gain: Interval | None) -> dict[str, float | None]:
        return gain.model_dump() if gain else {"estimate": values.mean(), "low": None, "high": None}

    edge, value = ours.figures["edge"], orders.amount * market.opening[orders.row]
    margins = {rule: edge - theirs.figures["edge"] for rule, theirs in rivals.items()}
    edge_gain, gains = interval(edge), {rule: interval(own) for rule, own in margins.items()}
    sides = {"overall": np.ones(count, bool), "buy": orders.side == BUY, "sell": orders.side == SELL}
    summary = {
        **_headline(ours),
        "edge": stated(edge, edge_gain),
        **{name: _breakdown(ours, value, own) for name, own in sides.items()},
        "baselines": {
            rule: _headline(own) | {"margin": stated(margins[rule], gains[rule])} for rule, own in rivals.items()
        },
        "test": {"orders": count, "days": len(days), "from": date_of(days[0]), "to": date_of(days[-1])},
        "orders_per_second": round(rate),
        "note": NO_IMPACT,
        "format_version": 1,
    }
    hardest = {rule: gains[rule] for rule in rules if rule in ("best-fixed", "logged")}
    shortfall = rivals["twap"].means["FFR"] - ours.means["FFR"]
    judgement = _judged(edge_gain, hardest, count, len(days), len(np.unique(market.day)), shortfall)
    if seen_until and seen_until >= date_of(days[0]):
        judgement = Judgement(
            verdict="cannot_tell",
            cause="seen_dates",
            reason=f"The test begins on {date_of(days[0])}, and this policy, or one that it was started from, was "
            f"trained or picked on dates up to {seen_until}. So its figures prove nothing. {NO_IMPACT}",
            next_step=f"Set [simulator.arguments] test_from to a date after {seen_until}.",
            yardstick=YARDSTICK,
        )
    elif arguments.generate:
        judgement.next_step = "This market is made up, and says nothing about a real one. Run the job on real bars."
    return TestResult(
        judgement,
        ours.returns,
        _headline(ours),
        {
            "res.json": json.dumps(summary, indent=2, allow_nan=False).encode() + b"\n",
            "test-orders.csv": ledgers.by_order(market, orders, ours),
            "test-minutes.parquet": ledgers.by_minute(market, arguments, orders, shares),
        },
        "simulators/execution/report.html.jinja",
        lambda: {
            "summary": summary,
            "rivals": RIVALS,
            "fills_chart": charts.fills(market, arguments, orders, shares, edge),
            "days_chart": charts.by_day(day, edge),
        },
    )


def _played(simulator: Simulator, actor: Actor, count: int, decisions: int) -> tuple[Scores, np.ndarray]:
    """Plays the orders, and also returns the share that the policy chose for each at each decision."""
    shares, decision = np.zeros((count, decisions)), np.zeros(count, int)

    def choose(runner: EpisodeRunner) -> np.ndarray:
        actions, orders = actor(runner.states), runner.numbers.start + runner.waiting
        shares[orders, decision[orders]] = simulator.for_the_task(actions)[:, 0]
        decision[orders] += 1
        return actions

    return scores_of(simulator.drive(choose, Purpose.TEST, count)), shares


def _headline(scores: Scores) -> dict[str, float | None]:
    means = scores.means
    return {
        "PA": means["PA"],
        "PR": means["PR"],
        "GLR": _gain_loss_ratio(scores.figures["PA"]),
        "FFR": means["FFR"],
        "edge": means["edge"],
        "reward": scores.returns.mean(),
    }


def _gain_loss_ratio(advantage: np.ndarray) -> float | None:
    """Returns the mean gain over the mean loss, which is undefined without both. TWAP's own advantage is zero but for
    rounding.
    """
    gains, losses = advantage[advantage > 1e-6], advantage[advantage < -1e-6]
    return -gains.mean() / losses.mean() if len(gains) and len(losses) else None


def _breakdown(scores: Scores, value: np.ndarray, chosen: np.ndarray) -> dict[str, object] | None:
    if not chosen.any():
        return None
    measures = {name: own[chosen] for name, own in (scores.figures | {"reward": scores.returns}).items()}
    return {"orders": int(chosen.sum()), "GLR": _gain_loss_ratio(measures["PA"])} | {
        name: {"mean": own.mean(), "deviation": own.std(), "weighted": np.average(own, weights=value[chosen])}
        for name, own in measures.items()
    }


def _judged(
    edge: Interval | None, margins: dict[str, Interval | None], orders: int, days: int, all_days: int, shortfall: float
) -> Judgement:
    said = (
        f"The policy traded {orders:,} orders on {days:,} day{'s' * (days > 1)}, later than the job's training dates."
    )

    def verdict(word: str, finding: str, next_step: str, cause: str | None = None) -> Judgement:
        told = {"verdict": word, "reason": f"{said} {finding} {NO_IMPACT}", "next_step": next_step, "cause": cause}
        return Judgement.model_validate(told | {"gain": edge, "yardstick": YARDSTICK})

    if not edge or days < FEWEST_TEST_DAYS:
        finding = (
            f"{all_days:,} days of bars prove nothing, with so few of them to test on: the orders of one day share "
            "their luck."
        )
        wanted = (
            f"{FEWEST_TEST_DAYS} test days or more: by the usual split, {FEWEST_TEST_DAYS / HELD_OUT_SHARE:.0f} in all"
        )
        return verdict("cannot_tell", finding, f"Give it {wanted}.", "too_few_days")
    if edge.high < 0:
        return verdict("worse", "Its prices are worse than TWAP.", "Keep to TWAP.")
    if shortfall > MOST_FILL_SHORTFALL:
        finding = f"It leaves {shortfall:.0%} more of each order unfilled than TWAP, so its prices are not comparable."
        next_step = "Train again with a higher [simulator.arguments] penalty, and a reward that is not sparse."
        return verdict("cannot_tell", finding, next_step, "unfilled")
    if edge.low <= 1e-6:
        finding = "It has no edge over TWAP that chance would not explain."
        return verdict("cannot_tell", finding, "Keep to TWAP. More days would show a smaller edge.", "no_edge")
    others = [
        f"It {'also beats' if margin and margin.low > 0 else 'is not shown to beat'} {RIVALS[rule]}."
        for rule, margin in margins.items()
    ]
    return verdict("better", " ".join(["It beats TWAP.", *others]), "Try it on small orders, beside TWAP.")
