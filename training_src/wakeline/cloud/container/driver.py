"""Lets the image's CUDA run on an instance whose driver is older.

The image has NVIDIA's compatibility library for that, but its entry script does not pass the path on to the job.
"""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

_PROBE = "import torch; torch.zeros(1, device='cuda')"


def has_a_gpu(environment: Mapping[str, str]) -> bool:
    kind = environment.get("SM_CURRENT_INSTANCE_TYPE", "")
    return environment.get("SM_NUM_GPUS", "0") not in ("", "0") or kind.startswith(("ml.g", "ml.p"))


def driver_version() -> str:
    try:
        asked = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader", "--id=0"]
        return subprocess.run(asked, capture_output=True, text=True, check=True, timeout=60).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return "(nvidia-smi gives no version)"


def restart_if_the_driver_is_old(environment: Mapping[str, str]) -> None:
    """The loader reads its path only as a process starts. On a new driver the library would itself break CUDA."""
    library = Path(environment.get("CUDA_HOME") or "/usr/local/cuda") / "compat"
    paths = [path for path in environment.get("LD_LIBRARY_PATH", "").split(os.pathsep) if path]
    if not has_a_gpu(environment) or str(library) in paths:
        return
    print(f"NVIDIA driver: {driver_version()}.", file=sys.stderr, flush=True)
    compatible = {**environment, "LD_LIBRARY_PATH": os.pathsep.join([str(library), *paths])}
    if library.is_dir() and not _works(environment) and _works(compatible):
        print(f"It is older than this CUDA, so the job starts again with {library}.", file=sys.stderr, flush=True)
        os.execve(sys.executable, sys.orig_argv, compatible)


def _works(environment: Mapping[str, str]) -> bool:
    return subprocess.run([sys.executable, "-c", _PROBE], env=environment, capture_output=True).returncode == 0
