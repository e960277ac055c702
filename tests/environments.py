"""Python environments that have this one's packages, but not Wakeline."""

import subprocess
import sys
import sysconfig
from pathlib import Path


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
