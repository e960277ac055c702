"""Python environments that have this one's packages, but not Wakeline."""

import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement


def without_wakeline(folder):
    """Returns its interpreter. A folder named in a .pth file brings its packages, but not its own .pth files."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    borrowed = folder / "borrowed"
    borrowed.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "wakeline" not in entry.name:
            (borrowed / entry.name).symlink_to(entry)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(f"{borrowed}\n")
    python = folder / "bin/python"
    found = subprocess.run([python, "-c", "import wakeline_core"], cwd=folder, capture_output=True, text=True)
    assert "No module named 'wakeline_core'" in found.stderr
    return python


def with_only(folder, requirements, startup=""):
    """Returns an interpreter with these packages and what they need. Each of its processes first runs `startup`."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    site, waiting, seen = next(folder.glob("lib/*/site-packages")), list(map(Requirement, requirements)), set()
    while waiting:
        if (key := ((wanted := waiting.pop()).name.lower(), *sorted(wanted.extras))) in seen:
            continue
        seen.add(key)
        installed = distribution(wanted.name)
        for entry in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (site / entry).exists() and not entry.endswith(".pth"):
                (site / entry).symlink_to(installed.locate_file(entry))
        for needed in map(Requirement, installed.requires or ()):
            if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                waiting.append(needed)
    (site / "startup.pth").write_text(startup)
    return folder / "bin/python"
