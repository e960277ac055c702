"""Defines the command line. Heavy imports wait inside each command, so that --help is quick."""

import errno
import gc
import os
import signal
import sys

from wakeline.cli import laptop, service
from wakeline.cli.app import app
from wakeline_core.errors import WakelineError

__all__ = ["app", "laptop", "main", "service"]


def main() -> None:
    gc.set_threshold(100_000)  # Or a fifth of the start-up goes to searching torch's objects for garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's fits are small, and its idle threads spin.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that temporary files are removed.
    try:
        app(prog_name="wakeline")
    except WakelineError as error:
        from wakeline.report.terminal import printable

        print(printable(str(error)), file=sys.stderr)
        sys.exit(error.exit_code)
    except MemoryError:
        print("The machine ran out of memory. Use a part of the log, or a lower [logs] history.", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "Earlier results are as they were. Make room in the --out folder and in TMPDIR, and run it again."
        print(f"The disk is full ({error.strerror}). {advice}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # Or Python spends half a second collecting torch's objects as it exits.
