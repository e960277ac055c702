"""Writes results so that a reader sees the old file or the new one, never a part."""

import os
import signal
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from wakeline_core.errors import Refusal, quoted


def write_atomically(path: Path, content: bytes) -> None:
    write_together(path.parent, {path.name: content})


def write_together(folder: Path, files: Mapping[str, bytes | None]) -> None:
    """Changes all of these files or none. One that is given None is removed.

    Every one is on the disk before the first is renamed into place, and a rename needs no room.
    """
    partials = {name: (folder / name).with_name(f".{uuid.uuid4().hex}.partial") for name in files}
    try:
        for name, content in files.items():
            if (folder / name).is_dir():
                raise Refusal(f"Cannot write {folder / name}: it is a folder. Move it, or choose another place.")
            if content is not None:
                partials[name].parent.mkdir(parents=True, exist_ok=True)
                with partials[name].open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
        with _uninterrupted():
            for name, content in files.items():
                if content is None:
                    (folder / name).unlink(missing_ok=True)
                else:
                    partials[name].replace(folder / name)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off Ctrl-C and a request to stop. Only the main thread can be interrupted by them."""
    is_main, caught = threading.current_thread() is threading.main_thread(), []
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {
        n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers if signal.getsignal(n) is not None
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for stop in caught:
            signal.raise_signal(stop)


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
