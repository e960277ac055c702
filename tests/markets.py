"""Tiny markets that can be worked by hand, and ways to trade them."""

import csv
import json

import numpy as np

from linear_policy import LinearPolicy
from support import write_csv
from wakeline import collect, evaluate, load_job

DAYS = ["2026-03-02", "2026-03-03", "2026-03-04"]  # For training, validation and the test.
PRICES = {"AAA": [10, 12, 11, 13, 9, 8], "BBB": [20, 20, 20, 20, 20, 32]}
VOLUMES = [100, 100, 200, 100, 300, 200]
STATES = 3 * (2 * 6 + 3)
JOB = """
[simulator]
environment = "order-execution"

[simulator.data]
bars = "bars.csv"
orders = "orders.csv"

[simulator.arguments]
decision_minutes = 2
"""
GENERATED_JOB = """
[simulator]
environment = "order-execution"

[simulator.arguments]
generate = { symbols = 8, days = 150, signal = 0.8 }
observed_bars = 1

[train]
algorithm = "dqn"
hidden_units = 32
batch_size = 128

[online]
rounds = 3
steps_per_round = 6000
updates_per_step = 0.08
"""


def bar_rows():
    return [
        {"symbol": symbol, "time": f"{day} 09:3{minute}", "close": price, "volume": VOLUMES[minute]}
        for day in DAYS
        for symbol, prices in PRICES.items()
        for minute, price in enumerate(prices)
    ]


def order_rows():
    wanted = [("AAA", "buy", 100), ("AAA", "sell", 300), ("BBB", "sell", 50)]
    return [{"symbol": s, "date": day, "side": side, "amount": amount} for day in DAYS for s, side, amount in wanted]


def market_job(folder, bars=None, orders=None):
    write_csv(folder / "bars.csv", bars or bar_rows())
    write_csv(folder / "orders.csv", orders or order_rows())
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


def generated_job(folder):
    (folder / "job.toml").write_text(GENERATED_JOB)
    return folder / "job.toml"


def arguments(**values):
    return [f"simulator.arguments.{key}={json.dumps(value, separators=(',', '='))}" for key, value in values.items()]


def traded(job, *overrides, share=0.25, states=STATES):
    """By a policy that always asks for one share: res.json, and the orders' table by column."""
    policy, out = LinearPolicy([0] * states, share, 0, 1).save(job.parent / "constant.onnx"), job.parent / "out"
    evaluate(load_job(job, overrides), policy, out)
    with (out / "test-orders.csv").open() as file:
        names, *rows = csv.reader(file)
    table = {
        name: list(cells) if name in ("symbol", "date", "start", "end", "side") else [float(cell) for cell in cells]
        for name, cells in zip(names, zip(*rows, strict=True), strict=True)
    }
    return json.loads((out / "res.json").read_text()), table


def logged(job, *overrides, rule="twap", episodes=3):
    """The rule's steps on the training orders."""
    out = job.parent / f"logs-{len(list(job.parent.glob('logs-*')))}"
    collect(load_job(job, overrides), out, rule=rule, episodes=episodes, form="npz")
    return dict(np.load(out / "episodes.npz"))
