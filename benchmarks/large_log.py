"""Time and memory on large logs of 12 columns, from process start, beside DuckDB merely parsing the same file."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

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
    parser.add_argument("--minutes", type=float, default=3, help="For tune on the largest log; 0 leaves it out.")
    minutes = parser.parse_args().minutes
    print("| Rows | File | Command | Seconds | Peak GiB |\n" + "|---" * 5 + "|")
    for rows, messy in ((10**6, False), (10**7, False), (10**6, True), (10**7, True)):
        with tempfile.TemporaryDirectory() as folder:
            job, log = Path(folder, "job.toml"), Path(folder, "log.csv")
            job.write_text(JOB)
            write_log(log, rows, messy)
            commands = {"audit": ("-m", "wakeline", "audit", job)}
            if not messy:
                commands["DuckDB alone"] = ("-c", "import duckdb, sys; duckdb.read_csv(sys.argv[1]).fetchnumpy()", log)
            if minutes and rows == 10**7 and not messy:
                budget = f"tune.minutes={minutes}"
                commands[f"tune, {minutes:g} minutes"] = (
                    "-m",
                    "wakeline",
                    "tune",
                    job,
                    "--out",
                    folder,
                    "--set",
                    budget,
                )
            for name, command in commands.items():
                seconds, peak = measured(*command)
                print(
                    f"| {rows:,} | {'messy' if messy else 'clean'} | {name} | {seconds:.1f} | {peak:.2f} |", flush=True
                )


if __name__ == "__main__":
    main()
