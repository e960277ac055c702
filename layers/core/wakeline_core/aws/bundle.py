"""Holds the source bundle: all that a trial runs."""

import functools
import gzip
import hashlib
import importlib.util
import io
import re
import tarfile
from pathlib import Path

from wakeline_core.errors import WakelineError

SCRIPT = "train.py"
RAY_REQUIREMENT = "ray[rllib]==2.61.0"  # The image has none, and only some jobs should wait for it to install.


@functools.cache
def code_digest() -> str:
    """Returns a digest of the two packages, whether they lie in a checkout, a wheel, a layer or a trial."""
    digest = hashlib.sha256()
    for name, path in sorted(_files().items()):
        if "/" in name:
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _files() -> dict[str, Path]:
    packages = [_package_folder(name) for name in ("wakeline", "wakeline_core")]
    # Beside the package in a checkout and in the layer; in a folder of their own in a wheel.
    beside, in_wheel = packages[0].parent, packages[0].parent / "wakeline_script"
    files = {name: (in_wheel if in_wheel.is_dir() else beside) / name for name in (SCRIPT, "requirements.txt")}
    for folder in packages:
        files |= {path.relative_to(folder.parent).as_posix(): path for path in _sources(folder)}
    return files


def source_bundle(with_ray: bool = False, pinned: bool = True, installs: bool = True) -> bytes:
    """Returns a tar.gz with no timestamps, so that the same code gives the same bytes.

    Local trials install nothing, so they take whichever versions are there.
    """
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, path in sorted(_files().items()):
            if name == "requirements.txt" and not installs:
                continue
            content, member = path.read_bytes(), tarfile.TarInfo(name)
            if with_ray and name == "requirements.txt":
                content += f"{RAY_REQUIREMENT}\n".encode()
            if not pinned and name == "requirements.txt":
                content = re.sub(rb"==.*", b"", content)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), mtime=0)


def handler_file(function: str) -> Path:
    """Returns the code of `launch`, `promote` or `serve`, in a checkout or a wheel."""
    beside = _package_folder("wakeline").parent
    in_wheel = beside / "wakeline_script"
    return (in_wheel if in_wheel.is_dir() else beside.parent) / "functions" / function / "app.py"


def _sources(folder: Path) -> list[Path]:
    return [*folder.rglob("*.py"), *folder.rglob("*.jinja")]


def _package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if not spec or not spec.origin:
        raise WakelineError(f"The launcher cannot find the {name} package to upload. Is its layer attached?")
    return Path(spec.origin).parent
