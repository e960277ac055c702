import json
import zipfile
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import pytest

from markets import DAYS, PRICES, VOLUMES, arguments, bar_rows, market_job, order_rows, traded
from support import ROOT, refusal, result_in, run, sample, wakeline, write_csv

CLEAN_PRICES = [9.875, 9.875, 24.5]


def in_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC) + timedelta(hours=5)


def with_time(write):
    return lambda bar: bar | {"time": write(bar["time"])}


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (lambda b: {"Ticker": b["symbol"], "Date": b["time"][:10], "Time": b["time"][11:]} | rest(b), {}),
        (
            lambda b: {"instrument": b["symbol"], "datetime": b["time"], "$close": b["close"], "$volume": b["volume"]},
            {},
        ),
        (lambda b: {"Name": b["symbol"].lower(), "date": b["time"]} | rest(b), {"columns": {"symbol": "Name"}}),
        (with_time(lambda text: f"{text}:00-05:00"), {}),
        (with_time(lambda text: in_utc(text).isoformat()), {"time_zone": "America/New_York"}),
        (with_time(lambda text: int(in_utc(text).timestamp() * 1e9)), {"time_zone": "America/New_York"}),
        (with_time(lambda text: text), {"time_zone": "Asia/Tokyo"}),
        (with_time(lambda text: f"{datetime.fromisoformat(text):%m/%d/%Y %I:%M %p}"), {"date_order": "mdy"}),
        (with_time(lambda text: f"{datetime.fromisoformat(text):%Y%m%d-%H:%M:%S}.000"), {}),
        (with_time(lambda text: datetime.fromisoformat(text) + timedelta(minutes=1)), {"bar_time": "end"}),
        (lambda b: b | {"date": b["time"][:10].replace("-", ""), "time": f"093{b['time'][-1]}00"}, {}),
        (lambda b: b | {"date": b["time"][:10], "time": f"93{b['time'][-1]}"}, {}),
        (lambda b: b | {"date": b["time"][:10], "time": f"14:3{b['time'][-1]}:00Z"}, {"time_zone": "EST"}),
    ],
)
def test_bars_as_vendors_write_them_give_the_same_fills(tmp_path, change, settings):
    job = market_job(tmp_path, [change(bar) for bar in reversed(bar_rows() + bar_rows()[:3])])
    assert traded(job, *arguments(session="09:30-09:36", **settings))[1]["price"] == CLEAN_PRICES


def rest(bar):
    return {"Close": bar["close"], "Vol": bar["volume"]}


def test_parquet_a_file_for_each_symbol_and_signed_amounts(tmp_path):
    signed = [
        {"symbol": o["symbol"], "date": o["date"], "qty": o["amount"] * (1 if o["side"] == "buy" else -1)}
        for o in order_rows()
    ]
    job = market_job(tmp_path, orders=signed)
    (tmp_path / "bars").mkdir()
    for symbol in PRICES:
        query = f"SELECT time::TIMESTAMP AS time, close, volume FROM '{tmp_path}/bars.csv' WHERE symbol = '{symbol}'"
        duckdb.sql(query).write_parquet(str(tmp_path / f"bars/{symbol}.parquet"))
    query = f"SELECT * REPLACE (strftime(date, '%Y%m%d')::INTEGER AS date) FROM '{tmp_path}/orders.csv'"
    duckdb.sql(query).write_parquet(str(tmp_path / "orders.parquet"))
    orders = traded(job, "simulator.data.bars=bars", "simulator.data.orders=orders.parquet")[1]
    assert (orders["price"], orders["side"]) == (CLEAN_PRICES, ["buy", "sell", "sell"])


def test_a_row_of_totals_is_no_order(tmp_path):
    total = {"symbol": "Total", "date": "", "side": "", "amount": 1350}
    assert traded(market_job(tmp_path, orders=[*order_rows(), total]))[1]["price"] == CLEAN_PRICES
    assert "row 11 has no date and no side" in (tmp_path / "out/report.html").read_text()


def test_leans_zips_are_read_in_dollars_without_quotes_or_bars_before_the_open(tmp_path):
    job = market_job(tmp_path)
    for day in (day.replace("-", "") for day in DAYS):
        for symbol, prices in PRICES.items():
            (folder := tmp_path / "minute" / symbol.lower()).mkdir(parents=True, exist_ok=True)
            bars = zip(range(569, 576), [99, *prices], [1, *VOLUMES], strict=True)
            trades = "".join(
                f"{minute * 60_000},{f'{price * 10_000},' * 4}{volume}\n" for minute, price, volume in bars
            )
            for kind, text in {"trade": trades, "quote": "34200000" + ",1" * 10}.items():
                with zipfile.ZipFile(folder / f"{day}_{kind}.zip", "w") as archive:
                    archive.writestr(f"{day}_{symbol.lower()}_minute_{kind}.csv", text)
    assert traded(job, "simulator.data.bars=minute", *arguments(session="09:30-09:36"))[1]["price"] == CLEAN_PRICES


def test_a_fill_is_at_the_bars_vwap_but_never_at_a_running_one(tmp_path):
    ranged = [bar | {"open": bar["close"], "high": bar["close"] + 1, "low": bar["close"] - 0.4} for bar in bar_rows()]
    for vwap, more in [(lambda bar: bar["close"] + 0.5, 0.5), (lambda bar: "", 0.2), (lambda bar: 10.5, 0.2)]:
        orders = traded(market_job(tmp_path, [bar | {"vwap": vwap(bar)} for bar in ranged]))[1]
        assert orders["price"] == pytest.approx(np.add(CLEAN_PRICES, more))
    assert "odd_vwap" in {finding["kind"] for finding in result_in(tmp_path / "out")["findings"]}


def kinds_in(folder):
    return {own["kind"] for own in result_in(folder / "out")["findings"] if own["severity"] == "warning"}


def test_with_no_range_a_vwap_is_held_to_the_usual_move(tmp_path):
    closes = 100 + np.arange(60) / 10

    def price(vwaps):
        bars = [
            {"symbol": "AAA", "time": f"{day} 10:{minute:02}", "close": close, "vwap": vwap, "volume": 1}
            for day in DAYS
            for minute, (close, vwap) in enumerate(zip(closes, vwaps, strict=True))
        ]
        job = market_job(tmp_path, bars, order_rows()[::3])
        return traded(job, *arguments(decision_minutes=20, observed_bars=2))[1]["twap"]

    assert price(closes - 0.05) == pytest.approx([closes.mean() - 0.05])
    assert price(closes.cumsum() / np.arange(1, 61)) == pytest.approx([closes.mean()])
    assert "odd_vwap" in kinds_in(tmp_path)


@pytest.mark.parametrize(
    "cells", [{"open": 0.01}, {"close": 999999.99, "high": 999999.99}, {"low": 1e-320}, {"low": 1}]
)
def test_a_bad_tick_trades_nothing(tmp_path, cells):
    bars = [bar | dict.fromkeys(("open", "high", "low"), bar["close"]) for bar in bar_rows()]
    without = traded(market_job(tmp_path / "clean", bars[:24] + bars[25:]))[1]
    assert traded(market_job(tmp_path, [*bars[:24], bars[24] | cells, *bars[25:]]))[1] == without
    assert "bad_bars" in kinds_in(tmp_path)


def test_a_print_out_of_hours_is_no_part_of_the_session(tmp_path):
    late = bar_rows()[0] | {"time": f"{DAYS[2]} 19:59", "volume": 1}
    assert traded(market_job(tmp_path, [*bar_rows(), late]))[1]["price"] == CLEAN_PRICES
    assert "outside_the_session" in kinds_in(tmp_path)


def test_what_looks_misread_is_pointed_out(tmp_path):
    job = market_job(tmp_path, orders=[order | {"placed": "09:33"} for order in order_rows()])
    traded(job, *arguments(session="09:29-09:35"))
    assert kinds_in(tmp_path) == {"unused_times", "outside_the_session"}
    assert "bar_time" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("name", ["{}.csv", "symbol={}/part-0.csv"])
def test_a_symbol_with_a_dot_is_taken_from_the_path(tmp_path, name):
    job = market_job(tmp_path, orders=[order | {"symbol": f"{order['symbol']}.B"} for order in order_rows()])
    for symbol in PRICES:
        (file := tmp_path / "bars" / name.format(f"{symbol}.B")).parent.mkdir(parents=True, exist_ok=True)
        write_csv(file, [{"time": bar["time"]} | rest(bar) for bar in bar_rows() if bar["symbol"] == symbol])
    assert traded(job, "simulator.data.bars=bars")[1]["price"] == CLEAN_PRICES


def test_a_symbol_stays_text_in_the_table_and_the_report(tmp_path):
    name = "=1+<B>"
    bars, orders = (
        [row | {"symbol": name} for row in own() if row["symbol"] == "BBB"] for own in (bar_rows, order_rows)
    )
    assert traded(market_job(tmp_path, bars, orders))[1]["symbol"] == [f"'{name}"]
    assert "<B>" not in (tmp_path / "out/report.html").read_text()


def changed(rows, **cells):
    return [rows[0], rows[1] | cells, *rows[2:]]


@pytest.mark.parametrize(
    ("files", "settings", "words"),
    [
        ({"orders": changed(order_rows(), side="hold")}, {}, 'orders.csv, row 3: "side" is "hold", but should be buy'),
        ({"orders": changed(order_rows(), side=1)}, {}, 'row 3: "side" is "1"'),
        ({"orders": changed(order_rows(), amount="ten")}, {}, 'row 3: "amount" is "ten"'),
        ({"orders": changed(order_rows(), side="buy", amount=-5)}, {}, "a number above 0"),
        ({"orders": changed(order_rows(), date="soon")}, {}, 'row 3: "date" is "soon"'),
        ({"orders": [{"symbol": "AAA", "date": day, "qty": 5} for day in DAYS]}, {}, "no side column"),
        ({"orders": order_rows()[:6]}, {}, "orders on 2 days"),
        ({"bars": changed(bar_rows(), time=f"{DAYS[0]} 09:30:30")}, {}, "row 3 are different bars"),
        ({"bars": [{"time": bar["time"], "close": 1} for bar in bar_rows()]}, {}, "has no volume column"),
        ({"bars": [bar | {"time": 930} for bar in bar_rows()]}, {}, "no dates or times that can be read"),
        ({"bars": [bar | {"time": bar["time"][11:]} for bar in bar_rows()]}, {}, "Add a date column"),
        ({"bars": [bar | {"time": bar["time"][:10]} for bar in bar_rows()[::6]]}, {}, "must be minute bars"),
        (
            {"bars": [bar | {"time": f"03/{bar['time'][8:10]}/2026{bar['time'][10:]}"} for bar in bar_rows()]},
            {},
            "Set [simulator.arguments] date_order",
        ),
        ({}, {"session": "14:30-21:00"}, "run over 09:30-09:36"),
        ({}, {"session": "16:00-09:30"}, "no span of one day"),
        ({}, {"test_from": "2027-01-01"}, "No order is left for test"),
        ({}, {"time_zone": "New_York"}, "America/New_York"),
        ({}, {"columns": {"close": "Schluss"}}, 'no column "Schluss"'),
        ({}, {"columns": {"time": "Zeit"}}, 'no column "Zeit"'),
        ({"orders": changed([o | {"end": "09:34"} for o in order_rows()], end="noon")}, {}, 'row 3: "end" is "noon"'),
        ({"orders": [o | {"time": "16:00"} for o in order_rows()]}, {}, "no traded bar within that order's times"),
        ({"orders": [o | {"time": "09:34", "end": "09:32"} for o in order_rows()]}, {}, "row 2 ends before it starts"),
        ({}, {"order_size": 0.5}, "order_size sizes made orders"),
        ({}, {"volume_cap": 10}, "volume_cap"),
        ({}, {"session": "00:00-24:00"}, "Raise [simulator.arguments] decision_minutes"),
    ],
)
def test_bad_input_is_refused_with_its_place_and_its_cure(tmp_path, files, settings, words):
    assert words in refusal(traded, market_job(tmp_path, **files), *arguments(**settings))
    assert not (tmp_path / "out").exists()


def test_the_audit_says_what_the_market_holds(tmp_path):
    job = market_job(tmp_path)
    write_csv(tmp_path / "bars.csv", [bar | {"time": in_utc(bar["time"]).isoformat()} for bar in bar_rows()])
    findings = {own["kind"]: own["message"] for own in json.loads(wakeline("audit", job, "--json").stdout)["findings"]}
    assert (
        "2 symbols on 3 days" in findings["market"]
        and "Set [simulator.arguments] time_zone" in findings["times_in_utc"]
    )


def test_real_bars_run_to_a_report_that_says_six_days_prove_nothing(tmp_path):
    bars = sample("lean-minute-bars")
    run(ROOT / "examples/order-execution/lean.toml", tmp_path, f"simulator.data.bars={bars}", "online.rounds=1")
    assert result_in(tmp_path)["verdict"] == "cannot_tell"
    assert "6 days of bars prove nothing" in (tmp_path / "report.html").read_text()
    with zipfile.ZipFile(bars / "ibm/20131011_trade.zip") as archive:
        time, _, high, low, close, _ = np.loadtxt(archive.open(archive.namelist()[0]), delimiter=",").T
    twap = ((high + low + close) / 3e4)[(time >= 9.5 * 3.6e6) & (time < 16 * 3.6e6)].mean()
    query = f"SELECT max(twap) FROM '{tmp_path}/test-orders.csv' WHERE symbol = 'IBM' AND date = '2013-10-11'"
    assert duckdb.sql(query).fetchall() == [pytest.approx((twap,))]
