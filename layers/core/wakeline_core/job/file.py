"""Goes from a TOML file and `--set` overrides to a Job."""

import io
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.spec import Job

_MINARI_ID = re.compile(r"(\w[-\w]*/)*\w[-\w]*-v\d+")


def load_job(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Job:
    """Read a job file. Its paths come back resolved against the file's folder."""
    file = Path(path)
    try:
        content = file.read_bytes()
    except OSError as error:
        raise Refusal(f"Cannot read the job file {file}: {error.strerror}.") from None
    job = parse_job(content, str(file), overrides)

    def resolved(path: str) -> str:
        return path if "://" in path else str(file.absolute().parent / os.path.expanduser(path))  # noqa: PTH111

    if job.simulator and (job.simulator.path or ":" in job.simulator.environment):
        job = job.with_simulator(path=resolved(job.simulator.path or "."))
    if job.own_code:
        job = job.with_train(code_path=resolved(job.train.code_path or "."))
    if job.simulator and job.simulator.data:
        job = job.with_simulator(data={name: resolved(path) for name, path in job.simulator.data.items()})
    if job.logs.more_paths:
        job = job.with_logs(more_paths=tuple(map(resolved, job.logs.more_paths)))
    if not job.has_logs:
        return job
    return job.with_logs(path=minari_folder(job.logs.path, file.absolute().parent) or resolved(job.logs.path))


def minari_folder(name: str, beside: Path) -> str | None:
    """Returns where Minari keeps the data set of this id.

    None if it is no such id, or names something in that folder.
    """
    if not _MINARI_ID.fullmatch(name) or (beside / name).exists():
        return None
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari/datasets")
    if not (root / name / "data").is_dir():
        raise Refusal(
            f"{quoted(name)} is neither in {beside} nor among Minari's data sets in {root}. Correct the path, or run: "
            f"minari download {name}"
        )
    return str(root.absolute() / name / "data")


def parse_job(content: bytes, origin: str, overrides: Iterable[str] = ()) -> Job:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
        document = tomllib.loads(text)
    except UnicodeDecodeError:
        raise Refusal(f"{origin} is not UTF-8 text. A job is a TOML file; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Refusal(f"{origin} is not valid TOML: {error}.{_hint(text, str(error))}") from None
    return job_from(document, origin, overrides)


def _hint(text: str, error: str) -> str:
    """Returns the line at fault, and what a word processor or a web page may have put there."""
    place = re.search(r"line (\d+), column (\d+)", error)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    hint = f" The line is {quoted(line)}." if line else ""
    if place and not (found := line[int(place[2]) - 1 :][:1]).isascii():
        return (
            f"{hint} It has a {unicodedata.name(found, 'special character').lower()} there. Type it anew in plain text."
        )
    return hint + " Write Windows paths with / or in 'single quotes'." * ("\\" in text)


def job_from(document: dict[str, Any], origin: str, overrides: Iterable[str] = ()) -> Job:
    for override in overrides:
        _apply(document, override)
    return Job.checked(document, origin)


def _apply(document: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    *sections, key = (part.strip() for part in dotted.split("."))
    if not equals or not key or not (sections or key in Job.model_fields):
        raise Refusal(f"--set {quoted(override)} is not of the form section.key=value, as in tune.minutes=5.")
    table = document
    for section in sections:
        inner = table.setdefault(section, {})
        if not isinstance(inner, dict):
            raise Refusal(f"--set {quoted(override)}: {section} is a value, not a section. Set it whole.")
        table = inner
    try:
        table[key] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        table[key] = text.strip()  # The shell has eaten the quotes of a string.
