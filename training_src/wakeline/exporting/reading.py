"""Finds the policy in what a user or SageMaker hands over as a model, and whether it fits.

Nothing is unpacked to disk.
"""

import re
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from wakeline.logs.dataset import Dataset
from wakeline_core.errors import Refusal, listed
from wakeline_core.files import require_inside
from wakeline_core.policy import POLICY_FILE, PolicyInfo

LARGEST_MODEL_BYTES = 2**30  # Above the largest networks that a job may ask for.
_UNNAMED = re.compile(r"(obs|actions)(\[\d+\])?")


def read_policy(path: Path) -> tuple[Path, bytes]:
    """Returns the file that holds the policy, and the policy's bytes."""
    file = _only_model_in(path) if path.is_dir() else path
    try:
        _require_small_enough(file.stat().st_size, file)
        return file, from_archive(file, POLICY_FILE) if tarfile.is_tarfile(file) else file.read_bytes()
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise Refusal(f"Cannot read the model {file}: {cause}. Give a {POLICY_FILE} or a model.tar.gz.") from None


def require_same_columns(info: PolicyInfo, dataset: Dataset, origin: str) -> None:
    for part, old, new in (
        ("states", info.states, dataset.state_names),
        ("actions", info.actions, dataset.action_names),
    ):
        unnamed = all(map(_UNNAMED.fullmatch, old)) or all(map(_UNNAMED.fullmatch, new))
        if len(old) != len(new) and all(map(_UNNAMED.fullmatch, [*old, *new])):
            raise Refusal(
                f"The model {origin} has another shape: it has {len(old)} {part}, and this job has {len(new)}. Use "
                "logs like those that it was trained on, or a simulator with the same arguments and length of day."
            )
        if len(old) != len(new) or (old != new and not unnamed):
            raise Refusal(
                f"The model {origin} has another shape: it has {len(old)} {part} ({listed(old)}), and this "
                f"job has {len(new)} ({listed(new)}). Declare the same {part} in the same order."
            )
    for place, names in dataset.categories.items():
        known = info.categories.get(dataset.state_names[place], [])
        if list(names[: len(known)]) != known or not known:
            raise Refusal(
                f"The model {origin} has another shape: it knows {listed([dataset.state_names[place]])} as "
                f"{listed(known) or 'a number'}. Keep that order in [logs] categories, with new names last."
            )


def _only_model_in(folder: Path) -> Path:
    if (folder / POLICY_FILE).is_file():
        return folder / POLICY_FILE
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    found = files if len(files) == 1 else [path for path in files if path.name.endswith((".onnx", ".tar.gz", ".tgz"))]
    if len(found) != 1:
        problem = f"several models ({listed(path.relative_to(folder) for path in found)})" if found else "no model"
        raise Refusal(f"{folder} holds {problem}. Give one {POLICY_FILE} or model.tar.gz.")
    return found[0]


def from_archive(file: Path, name: str) -> bytes:
    content = None
    with tarfile.open(file) as archive:
        for member in archive:
            require_inside(member.name, str(file))
            require_inside(member.linkname, str(file))
            _require_small_enough(member.offset_data + member.size, file)
            if PurePosixPath(member.name).name == name and member.isfile():
                stream = archive.extractfile(member)
                content = stream.read() if stream else None
    if content is None:
        raise Refusal(f"{file} holds no {name}. Give the model.tar.gz of a Wakeline trial, or start cold.")
    return content


def _require_small_enough(size: int, file: Path) -> None:
    if size > LARGEST_MODEL_BYTES:
        raise Refusal(f"The model {file} is over {LARGEST_MODEL_BYTES >> 30} GiB, so it is no Wakeline policy.")
