"""Writes results so that a reader sees the old file or the new one, never a part."""

import os
import uuid
from pathlib import Path, PureWindowsPath

from wakeline_core.errors import Refusal, quoted


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_writable_folder(folder: Path) -> None:
    """Find out before training, not after, that its result cannot be saved. Creates nothing."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise Refusal(f"Cannot write to {folder}: {existing} is not a writable folder. Choose another.")


def require_inside(member: str, archive: str) -> None:
    """Refuse an archive entry or object key that would unpack outside its folder."""
    path = PureWindowsPath(member)  # Knows both separators, and drive letters.
    if path.anchor or ".." in path.parts:
        raise Refusal(
            f"{archive} holds {quoted(member)}, which would unpack outside its folder. "
            "Pack it again with relative names."
        )
