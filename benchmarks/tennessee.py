"""Surveys a detuned Tennessee Eastman plant, and types each proposal and each piece of advice into it, alone."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tennessee_plant import PUBLISHED, ROW, Loop, Run, run
from wakeline import survey
from wakeline_core.result import PidSettings, SurveyedLoop

LOGGED_HOURS, TESTED_HOURS, TESTS = 72, 48, 3
INDICATORS = {"FI206": 6, "PI207": 7, "TI211": 11, "PI213": 13, "FI214": 14, "PI216": 16, "JI220": 20, "TI222": 22}


def detuned(seed: int) -> dict[str, Loop]:
    """The reactor's temperature gets a quarter to a half of its gain, and two levels about half of theirs."""
    random, loops = np.random.default_rng(seed), dict(PUBLISHED)
    loops["TIC118"] = loops["TIC118"]._replace(gain=random.uniform(5, 9), integral_time=random.uniform(1800, 3000))
    for name in ("LIC107", "LIC108"):
        loops[name] = loops[name]._replace(gain=loops[name].gain * random.uniform(0.4, 0.7))
    return loops


def write_site(file: Path, logged: Run) -> None:
    names = [f"{loop}.{part}" for loop in PUBLISHED for part in ("PV", "SP", "OP")] + [f"{n}.PV" for n in INDICATORS]
    values = np.column_stack(
        [logged.rows.reshape(len(logged.rows), -1), logged.others[:, np.subtract([*INDICATORS.values()], 1)]]
    )
    stamps = np.datetime64("2026-03-02T00:00:00") + ROW * np.arange(len(values))
    np.savetxt(
        file,
        np.column_stack([stamps.astype(str), np.char.mod("%.6g", values)]),
        "%s",
        ",",
        header=",".join(["time", *names]),
        comments="",
    )


def changes(found: SurveyedLoop, today: Loop) -> dict[str, Loop]:
    """The controller keeps its own scan. Feed-forward is not wired here, so a proposal with any is an error."""
    made = {}
    if isinstance(settings := found.proposed, PidSettings):
        assert not settings.feed_forward
        keys = ("gain", "integral_time", "derivative_time", "derivative_filter")
        made[f"{found.verdict}, x{1 - found.error_cut:.2f}"] = today._replace(
            **{key: getattr(settings, key) for key in keys}
        )
    if found.health and (step := found.health.step) and today.integral_time:
        made["advice"] = today._replace(
            gain=today.gain * step.get("gain", 1), integral_time=today.integral_time * step.get("integral_time", 1)
        )
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="Keep the log and the survey here.")
    options = parser.parse_args()
    loops = detuned(options.seed)
    with TemporaryDirectory() as scratch:
        (folder := options.out or Path(scratch)).mkdir(exist_ok=True)
        write_site(folder / "site.csv", run(loops, LOGGED_HOURS, options.seed))
        started, found = time.monotonic(), survey(str(folder / "site.csv"), folder).loops
    named = {own.measurement.removesuffix(".PV"): own for own in found if own.measurement.removesuffix(".PV") in loops}
    gains = [own.logged.gain / loops[name].gain for name, own in named.items() if isinstance(own.logged, PidSettings)]
    near = sum(abs(ratio - 1) < 0.06 for ratio in gains)
    print(f"{len(named)} loops of 19 and {len(found) - len(named)} false ones, in {time.monotonic() - started:.0f} s.")
    print(f"{near} gains are within 6%.")
    seeds = range(1000, 1000 + TESTS)
    before = [run(loops, TESTED_HOURS, seed) for seed in seeds]
    print(f"Today's settings trip {sum(own.tripped for own in before)} runs of {TESTS}.")
    print("| Loop | Claim | Gain | Integral time | True error | Trips |\n|---|---|---|---|---|---|")
    for name, own in named.items():
        for claim, typed in changes(own, loops[name]).items():
            after = [run(loops | {name: typed}, TESTED_HOURS, seed) for seed in seeds]
            ratio = sum(one.error(name) for one in after) / sum(one.error(name) for one in before)
            cells = name, claim, f"{typed.gain:.3g}", f"{typed.integral_time or 0:.0f}", f"x{ratio:.2f}"
            print("|", " | ".join(cells), "|", sum(one.tripped for one in after), "|", flush=True)


if __name__ == "__main__":
    main()
