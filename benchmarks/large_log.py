"""Time and memory on large logs of 12 columns, from process start, beside DuckDB merely parsing the clean one."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np

STATES = [f"sensor_{index}" for index in range(7)]
JOB = f"""
[logs]
path = "log.csv"
states = {STATES}
episode = "run"
time = "at"
terminal = "done"

[actions]
valve = {{ min = 0, max = 1 }}
"""


def write_log(path: Path, rows: int, messy: bool) -> None:
    """A messy log has semicolons, decimal commas, day-first dates, and a bad cell in every thousandth row."""

    def number(sql: str) -> str:
        return f"replace(round({sql}, 4)::VARCHAR, '.', ',')" if messy else f"round({sql}, 4)"

    stamp = "TIMESTAMP '2026-01-10' + to_seconds(i)"
    columns = {"run": "i // 200", "at": f"strftime({stamp}, '%d/%m/%Y %H:%M:%S')" if messy else stamp}
    columns |= {name: number(f"50 + 20 * sin(i / {7 + index}) + random()") for index, name in enumerate(STATES)}
    columns |= {"valve": number("random()"), "reward": number("sin(i / 7) * random()"), "done": "i % 1400 = 199"}
    if messy:
        columns["sensor_3"] = f"CASE WHEN i % 1000 = 500 THEN 'I/O Timeout' ELSE {columns['sensor_3']} END"
    selected = ", ".join(f'{sql} AS "{name}"' for name, sql in columns.items())
    duckdb.sql("SET enable_progress_bar = false")
    duckdb.sql(f"SELECT {selected} FROM range({rows}) AS rows(i)").write_csv(str(path), sep=";" if messy else ",")


def measured(*arguments: object) -> tuple[float, float]:
    """Seconds, and the peak GiB of the largest process."""
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.monotonic() - started, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=0, help="Also runs tune on the clean log for so long.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parse = "import duckdb, sys; duckdb.read_csv(sys.argv[1]).fetchnumpy()"
        commands: dict[str, tuple[object, ...]] = {"DuckDB alone, clean": ("-c", parse, Path(scratch, "clean/log.csv"))}
        for kind in ("clean", "messy"):
            (folder := Path(scratch, kind)).mkdir()
            (folder / "job.toml").write_text(JOB)
            write_log(folder / "log.csv", options.rows, kind == "messy")
            commands[f"audit, {kind}"] = ("-m", "wakeline", "audit", folder / "job.toml")
        if options.minutes:
            budget = f"--set=tune.minutes={options.minutes}"
            commands["tune, clean"] = (
                "-m",
                "wakeline",
                "tune",
                Path(scratch, "clean/job.toml"),
                budget,
                "--out",
                scratch,
            )
        os.sync()
        rounds = np.array([[measured(*command) for command in commands.values()] for _ in range(options.rounds)])
    print("| Command | Seconds | Over DuckDB (lowest to highest round) | Peak GiB |\n" + "|---" * 4 + "|")
    for name, own in zip(commands, rounds.swapaxes(0, 1), strict=True):
        (seconds, peak), ratios = np.median(own, axis=0), own[:, 0] / rounds[:, 0, 0]
        over = f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})"
        print(f"| {name} | {seconds:.1f} | {over} | {peak:.2f} |")


if __name__ == "__main__":
    main()
