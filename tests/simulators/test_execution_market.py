import itertools
import math

import duckdb
import numpy as np
import pytest

from markets import DAYS, arguments, bar_rows, generated_job, logged, market_job, order_rows, traded
from support import refusal, result_in, write_csv

approx = pytest.approx


def test_a_day_worked_by_hand_matches_every_measure_on_both_sides(tmp_path):
    # An eighth in each of five minutes, and three eighths in the last.
    summary, orders = traded(market_job(tmp_path))
    assert (orders["side"], orders["date"]) == (["buy", "sell", "sell"], [DAYS[2]] * 3)
    assert (orders["price"], orders["twap"], orders["vwap"]) == ([9.875, 9.875, 24.5], [10.5, 10.5, 22], [10, 10, 22.4])
    assert orders["PA"] == approx([595.238095, -595.238095, 1136.363636])
    assert orders["PR"] == approx([125, -125, 937.5])
    assert orders["edge"] == approx([625, -625, 1250])
    assert orders["reward"] == approx([1.25 - 0.21875, -1.25 - 0.21875, 22.5 - 0.21875])
    assert (orders["filled"], orders["length"]) == ([100, 300, 50], [3, 3, 3])

    assert [summary[name] for name in ("PA", "PR", "FFR")] == approx([1136.363636 / 3, 312.5, 1])
    assert summary["GLR"] == approx((595.238095 + 1136.363636) / 2 / 595.238095)
    assert summary["edge"] == {"estimate": approx(1250 / 3), "low": None, "high": None}
    by_value = (-625 * 3000 + 1250 * 1000) / 4000
    assert summary["sell"]["edge"] == approx({"mean": 312.5, "deviation": 937.5, "weighted": by_value})
    assert (summary["buy"]["orders"], summary["buy"]["GLR"]) == (1, None)
    assert result_in(tmp_path / "out")["cause"] == "too_few_days"

    query = f"SELECT minute(time), action, requested, cap, filled, price FROM '{tmp_path}/out/test-minutes.parquet'"
    assert duckdb.sql(f"{query} WHERE symbol = 'BBB'").fetchall()[-2:] == [
        (34, 0.25, 6.25, None, 6.25, 20),
        (35, 0.25, 18.75, None, 18.75, 32),
    ]


@pytest.mark.parametrize(
    ("settings", "rewards"),
    [
        ({"reward": "twap"}, [5.95238095 - 0.21875, -5.95238095 - 0.21875, 11.36363636 - 0.21875]),
        ({"reward": "vwap", "penalty": 0}, [1.25, -1.25, 9.375]),
        ({"reward": "sparse"}, [0, -1, 1]),
        # The last half goes in two quarters: 10 for AAA, and 23 for BBB.
        ({"remainder": "last_interval"}, [-0.1875, -0.1875, 15 - 0.1875]),
    ],
)
def test_each_reward_pays_what_it_should(tmp_path, settings, rewards):
    assert traded(market_job(tmp_path), *arguments(**settings))[1]["reward"] == approx(rewards)


def test_twap_has_no_advantage_and_fills_fully_though_the_intervals_are_uneven(tmp_path):
    twap = traded(market_job(tmp_path), *arguments(decision_minutes=4), states=2 * 21)[0]["baselines"]["twap"]
    assert [twap[name] for name in ("PA", "edge", "FFR", "GLR")] == [approx(0, abs=1e-9), approx(0, abs=1e-9), 1, None]


def test_the_other_rules_keep_to_their_schedules(tmp_path):
    job = market_job(tmp_path, orders=[order for order in order_rows() if order["amount"] == 300])
    rules, left = traded(job)[0]["baselines"], [math.sinh(2 * (1 - step / 3)) / math.sinh(2) for step in range(4)]
    means = np.array([11, 12, 8.5])  # Of the three intervals.
    for rule, shares in {"vwap": [0.2, 0.3, 0.5], "almgren-chriss": -np.diff(left), "best-fixed": [0, 1, 0]}.items():
        assert rules[rule]["PA"] == approx(1e4 * (means @ shares / 10.5 - 1))


def test_the_teacher_earns_as_much_as_the_best_of_all_schedules(tmp_path):
    job, penalty = market_job(tmp_path, orders=order_rows()[1::3]), 5000
    prices, best = np.array([10, 12, 11, 13, 9, 8]), -math.inf
    for shares in itertools.product([0, 0.25, 0.5, 0.75, 1], repeat=3):
        if sum(shares) <= 1:
            minutes = np.repeat(shares, 2) / 2 + np.eye(6)[5] * (1 - sum(shares))
            best = max(best, (1e4 * (minutes @ prices / 10 - 1) - penalty * minutes @ minutes) / 100)
    assert logged(job, *arguments(penalty=penalty), rule="hindsight", episodes=1)["rewards"].sum() == approx(best)


def test_a_binding_cap_lowers_the_fill_and_the_rest_is_charged_for(tmp_path):
    summary, orders = traded(market_job(tmp_path), *arguments(volume_cap=0.1))
    # The sell of 300 gets a tenth of each minute's volume.
    assert (orders["filled"][1], orders["price"][1]) == approx((100, 10))
    assert summary["FFR"] == approx((0.75 + 1 / 3 + 1) / 3)
    assert orders["edge"][1] == approx(1e4 * (10 / 3 + 8 * 2 / 3 - 10.5) / 10)


def test_changing_later_bars_leaves_an_observation_as_it_was(tmp_path):
    before = logged(market_job(tmp_path))
    for decision in range(3):
        later = f"{DAYS[0]} 09:3{2 * decision}"
        bars = [bar | {"close": 3 * bar["close"], "volume": 7} if bar["time"] >= later else bar for bar in bar_rows()]
        after = logged(market_job(tmp_path, bars))
        np.testing.assert_array_equal(*(steps["obs"][steps["t"] <= decision] for steps in (before, after)))
        assert decision in (0, 2) or not np.array_equal(before["obs"], after["obs"])


def test_a_state_holds_the_past_interval_over_yesterdays_close(tmp_path):
    bars = bar_rows() + [bar | {"time": f"2026-02-27 {bar['time'][-5:]}"} for bar in bar_rows()[:6]]
    steps = logged(market_job(tmp_path, bars, order_rows()[::3]), episodes=1)
    left, busy = 1 - steps["actions"][0, 0], math.log1p(100 / (1000 / 6))
    # For a buy, a rise counts against it. From a close of 8, the rise to 10 is 25%, and the one to 12 is cut to that.
    first, second = [0] * 12 + [1, 0, -1], [-25] * 5 + [busy] + [-25] * 5 + [busy, left, 1 / 3, -1]
    assert steps["obs"][1] == approx([0] * 15 + first + second)


@pytest.mark.parametrize("gap", [None, {"volume": 0}, {"close": "n/a"}, {"close": -1}, {"volume": ""}])
def test_a_minute_with_no_usable_bar_trades_nothing(tmp_path, gap):
    idle = {f"{DAYS[2]} 09:3{minute}" for minute in (0, 2, 3, 5)}
    bars = [bar | gap if bar["time"] in idle else bar for bar in bar_rows() if gap or bar["time"] not in idle]
    summary, orders = traded(market_job(tmp_path, bars))
    # A quarter at 12, nothing in the empty interval, and the rest in the last minute that trades.
    assert [orders[name][1] for name in ("price", "twap", "open", "FFR")] == [0.25 * 12 + 0.75 * 9, 10.5, 12, 1]
    assert summary["baselines"]["twap"]["PA"] == approx(0, abs=1e-9)
    kinds = {finding["kind"] for finding in result_in(tmp_path / "out")["findings"]}
    assert "idle_minutes" in kinds and ("bad_bars" in kinds) == (gap not in (None, {"volume": 0}))


def test_a_day_that_closes_early_ends_its_orders_there(tmp_path):
    orders = traded(market_job(tmp_path, [bar for bar in bar_rows() if bar["time"] < f"{DAYS[2]} 09:33"]))[1]
    assert (orders["price"][1], orders["length"][1], orders["FFR"][1]) == (0.125 * 22 + 0.75 * 11, 2, 1)


def test_orders_on_a_day_without_bars_are_named_and_left_out(tmp_path):
    strays = [order_rows()[0] | change for change in ({"date": "2026-03-07"}, {"symbol": "ZZZ"})]
    assert traded(market_job(tmp_path, orders=order_rows() + strays))[1] == traded(market_job(tmp_path / "clean"))[1]
    (finding,) = [own for own in result_in(tmp_path / "out")["findings"] if own["kind"] == "orders_without_bars"]
    assert 'row 11: "AAA" has no traded bar on 2026-03-07. The same goes for 1 more row' in finding["message"]
    assert "No order is left" in refusal(traded, market_job(tmp_path, orders=strays))


def test_an_order_trades_and_is_measured_within_its_own_times(tmp_path):
    times = [("09:30:20", "09:35"), ("09:32", ""), ("08:00", "09:32")]
    orders = [o | {"start_time": a, "end_time": b} for o in order_rows()[1::3] for a, b in times]
    summary, table = traded(job := market_job(tmp_path, orders=orders))
    assert (table["start"], table["end"]) == (["09:30", "09:31", "09:32"], ["09:32", "09:35", "09:36"])
    assert (table["open"], table["twap"]) == ([10, 12, 11], [11, 11.25, 10.25])
    assert table["price"] == [
        0.125 * 10 + 0.875 * 12,
        0.25 * 12 + 0.25 * 12 + 0.5 * 9,
        0.25 * 12 + 0.125 * 9 + 0.625 * 8,
    ]
    assert summary["baselines"]["twap"]["edge"] == approx(0, abs=1e-9)
    assert all(own["FFR"] == 1 for own in summary["baselines"].values())
    gone = logged(job)["obs"][:, -2]
    assert sorted(gone) == approx([-0.5, 0, 0, 0, 1 / 3, 0.5, 2 / 3])


def test_an_order_from_the_evening_before_has_its_whole_trade_date(tmp_path):
    orders = [order | {"timestamp": f"{np.datetime64(order['date']) - 1} 18:00"} for order in order_rows()]
    assert traded(market_job(tmp_path, orders=orders))[1] == traded(market_job(tmp_path / "clean"))[1]


def test_made_orders_go_both_ways_and_are_sized_from_earlier_days(tmp_path):
    bars = bar_rows() + [bar | {"time": f"2026-03-05 {bar['time'][-5:]}", "volume": 1e6} for bar in bar_rows()[:6]]
    orders = traded(market_job(tmp_path, bars), 'simulator.data={ bars = "bars.csv" }', *arguments(order_size=0.05))[1]
    assert (orders["side"], orders["amount"], orders["date"]) == (["buy", "sell"], [50, 50], ["2026-03-05"] * 2)


def test_logged_fills_are_a_rule_to_learn_from_and_to_beat(tmp_path):
    job, fills = market_job(tmp_path, orders=order_rows()[1::3]), "simulator.data.fills=fills.csv"
    rows = [
        {"symbol": "aaa", "time": f"{day} 09:3{minute}:17", "side": "SELL", "qty": quantity}
        for day in DAYS
        for minute, quantity in ((1, 75), (2, 100), (3, 125))
    ]
    write_csv(tmp_path / "fills.csv", rows)
    assert logged(job, fills, rule="logged", episodes=1)["actions"].ravel().tolist() == [0.25, 0.75]
    assert traded(job, fills)[0]["baselines"]["logged"]["edge"] == approx(1e4 * (0.25 * 11 + 0.75 * 12 - 10.5) / 10)
    write_csv(tmp_path / "fills.csv", rows + rows)
    assert "200% of what was ordered" in refusal(traded, job, fills)
    write_csv(tmp_path / "fills.csv", [row | {"time": row["time"].replace(" 09", " 14")} for row in rows])
    assert "outside the session" in refusal(traded, job, fills)
    write_csv(tmp_path / "fills.csv", [row | {"fill_qty": row["qty"] / 5} for row in rows])
    assert traded(job, fills)[1]["amount"] == [60]
    assert "partial_fills" in {finding["kind"] for finding in result_in(tmp_path / "out")["findings"]}


def test_a_fill_goes_to_the_order_that_was_open(tmp_path):
    times = [("09:30", "09:32", 10), ("09:32", "09:36", 40)]
    job = market_job(
        tmp_path, orders=[o | {"start": a, "end": b, "amount": n} for o in order_rows()[1::3] for a, b, n in times]
    )
    fills = [{"symbol": "AAA", "time": f"{day} 09:3{at}", "qty": -n} for day in DAYS for at, n in ((1, 10), (2, 40))]
    write_csv(tmp_path / "fills.csv", fills)
    summary, table = traded(job, "simulator.data.fills=fills.csv")
    assert table["amount"] == [10, 40]
    assert summary["baselines"]["logged"]["edge"] == approx((0 + 1e4 * (12 - 10.25) / 11) / 2)


@pytest.mark.slow
def test_without_a_signal_pa_is_biased_and_the_edge_is_not(tmp_path):
    market = "simulator.arguments.generate={ symbols = 30, days = 700, volatility = 0.2 }"
    summary = traded(generated_job(tmp_path), market, *arguments(test_from="2020-02-01"), share=1, states=8 * 9)[0]
    # Selling at once gains about a third of the day's variance, 400 basis points, by dividing alone.
    assert summary["sell"]["PA"]["mean"] - summary["sell"]["edge"]["mean"] == approx(400 / 3, rel=0.25)
    assert abs(summary["sell"]["edge"]["mean"]) < 2.5 * 0.55 * 1100 / 680**0.5
    assert result_in(tmp_path / "out")["cause"] == "no_edge"
