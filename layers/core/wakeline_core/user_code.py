"""Holds a user's own class, named in a job as "module:Class", from a file beside the job or from an installed
package.
"""

import functools
import hashlib
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from wakeline_core.errors import Refusal, quoted

OWN_PREFIX = "_wakeline_"  # Of the name that a file beside a job is imported under.


def own_file(reference: str, folder: str | None) -> Path | None:
    """Returns the file in `folder` that defines the reference's module, if there is one."""
    stem = Path(folder or "", *reference.rpartition(":")[0].split("."))
    return next((file for file in (stem / "__init__.py", Path(f"{stem}.py")) if folder and file.is_file()), None)


def source_digest(reference: str, folder: str | None) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if (file := own_file(reference, folder)) else ""


def own_module(reference: str, folder: str | None, key: str) -> ModuleType:
    """Imports the reference's module. `key` is the job's key that names it, for a message."""
    name, file = reference.rpartition(":")[0], own_file(reference, folder)
    if folder and "://" in folder:
        raise Refusal(f"The code for {key} is in {folder}, which only SageMaker fetches. Here, give a folder.")
    if folder and folder not in sys.path:
        sys.path.append(folder)  # Last, so that no file there hides an installed package from other code.
    with blamed(f"{key} is {quoted(reference)}, which cannot be imported"):
        try:
            if file and file.parent == Path(folder or ""):
                return _executed(file, source_digest(reference, folder))
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise Refusal(
                f"{key} is {quoted(reference)}, but there is no module {quoted(error.name)}. Install it, or put it "
                "beside the job file."
            ) from None


@functools.cache
def _executed(file: Path, digest: str) -> ModuleType:
    """Runs it under a name of its own, since another job's file or an installed package may be called the same."""
    module = ModuleType(f"{OWN_PREFIX}{file.stem}_{digest[:16]}")
    sys.modules[module.__name__] = module
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Turns whatever a user's code raises into one message, with the last line of theirs that ran."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        own = [(frame, line) for frame, line in frames if frame.f_globals.get("__name__", "").startswith(OWN_PREFIX)]
        frame, line = (own or frames)[-1]
        place = "" if isinstance(error, SyntaxError) else f" ({frame.f_code.co_filename}, line {line})"
        raise Refusal(f"{what}: {type(error).__name__}: {quoted(error, 300)}{place}. Mend it, and run again.") from None
