"""Refuses work that would not fit in memory, before any is taken."""

import contextlib
from pathlib import Path

from wakeline_core.errors import Refusal

ALWAYS_FITS = 2**27  # Bytes, for which the free memory is not asked.


def require_memory(needed: int, what: str, advice: str) -> None:
    if needed > ALWAYS_FITS and needed > (free := _free_bytes()):
        raise Refusal(f"{what} needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free. {advice}.")


def _free_bytes() -> int:
    """Returns the machine's free memory in bytes, within any cap on this process or its container."""
    import psutil

    process, free = psutil.Process(), [psutil.virtual_memory().available]
    with contextlib.suppress(AttributeError, OSError, ValueError):  # Only Linux has these.
        memory = process.memory_info()
        caps = {psutil.RLIMIT_AS: memory.vms, psutil.RLIMIT_DATA: memory.data}
        free += [cap - used for kind, used in caps.items() if (cap := process.rlimit(kind)[0]) > 0]
        free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - memory.rss)
    return max(0, min(free))
