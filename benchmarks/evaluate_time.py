"""The wall time of `wakeline evaluate`, from process start, on a log of 30,000 rows."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ground_truth import Log


def wakeline(*arguments: object) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "wakeline", *map(str, arguments)], check=True, capture_output=True)
    return time.monotonic() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        job = Log("room", skill=0.3, noise=0.3, episodes=300).write(Path(folder))
        wakeline("train", job, "--out", folder, "--set=train.training_iterations=1", "--set=judge.model_updates=1")
        seconds = wakeline("evaluate", job, "--policy", folder, "--out", Path(folder, "verdict"))
    print(f"wakeline evaluate: {seconds:.0f} s")


if __name__ == "__main__":
    main()
