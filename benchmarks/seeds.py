"""Running an example from the command line, and the spread over several such runs."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).parents[1] / "examples"
SEEDS = (1, 2, 3, 4, 5)


@contextmanager
def trained(example: str, overrides: Sequence[str]) -> Iterator[tuple[Path, float]]:
    """Its output folder, and the seconds from process start."""
    with tempfile.TemporaryDirectory() as out:
        started, command = time.perf_counter(), [sys.executable, "-m", "wakeline", "train", EXAMPLES / example]
        done = subprocess.run([*command, "--out", out, *(f"--set={own}" for own in overrides)], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode()[-2000:])
        yield Path(out), time.perf_counter() - started


def written(example: str, overrides: Sequence[str], name: str = "result.json") -> dict[str, Any]:
    with trained(example, overrides) as (out, seconds):
        return json.loads((out / name).read_text()) | {"seconds": seconds}


def spread(values: Sequence[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
