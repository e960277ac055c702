"""Holds one Ray node, as a child process that cannot outlive this one. `ray stop` would end other people's too."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

STOP_SECONDS = 10  # For Ray to stop by itself, before it is killed.


class Node:
    def __init__(self, *options: str) -> None:
        self._output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 - `stop` closes it
        # Ray's workers import the job's code from where this process found it.
        paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, "start", "--block", "--disable-usage-stats", *options],
            env=os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def _printed(self) -> str:
        return os.pread(self._output.fileno(), 2**20, 0).decode(errors="replace")

    @property
    def started(self) -> bool:
        return "Ray runtime started" in self._printed()

    @property
    def failure(self) -> str | None:
        """With --block, Ray only ever exits because something went wrong."""
        if self._process.poll() is None:
            return None
        last_words = " ".join(" ".join(self._printed().strip().splitlines()[-2:]).split())[-400:]
        return f"Ray exited with status {self._process.returncode}: {last_words}"

    def stop(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.terminate()
            self._process.wait(STOP_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._output.close()


def _end_with_parent() -> None:
    """The parent holds the other end of standard input, however it dies."""
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from ray.scripts.scripts import main

    main()
