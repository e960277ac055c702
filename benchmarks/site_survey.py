"""Surveys a generated site, and holds the loops that were found, and their order, against the truth."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from wakeline import survey
from wakeline.simulators.processes.site import FAULTS, write_site

WEEK = 7 * 24 * 60
SEEN_AS = {"sluggish": "sluggish", "ringing": "oscillation", "sticking": "sticking_valve", "": None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        faults = [*FAULTS * 3, *[""] * options.loops][: options.loops]
        truth = write_site(Path(folder, "site.csv"), faults, WEEK, options.seed)
        started = time.monotonic()
        loops = survey(f"{folder}/site.csv", folder).loops
        seconds = time.monotonic() - started
    found = {(loop.measurement, loop.set_point, loop.action): (place, loop) for place, loop in enumerate(loops, 1)}
    truth.sort(key=lambda loop: -loop.error_cut)
    print("| Fault | True cut | Place | Its figure | Verdict | Health |\n|---|---|---|---|---|---|")
    for loop in (loop for number, loop in enumerate(truth) if (loop.fault or number < 12) and loop.tags in found):
        place, own = found[loop.tags]
        health = own.health and own.health.fault
        print(f"| {loop.fault} | {loop.error_cut:.0%} | {place} | {own.error_cut:.0%} | {own.verdict} | {health} |")
    matched = [(loop, *found[loop.tags]) for loop in truth if loop.tags in found]
    first = sum(place <= 7 for loop, place, _ in matched if loop in truth[:5])
    right = sum(bool(own.health) and own.health.fault == SEEN_AS[loop.fault] for loop, _, own in matched)
    print(
        f"{len(matched)} of {len(truth)} loops found, and {len(loops) - len(matched)} false ones, in {seconds:.0f} s."
    )
    print(f"{first} of the worst five are among the first seven. The health of {right} is named rightly.")


if __name__ == "__main__":
    main()
