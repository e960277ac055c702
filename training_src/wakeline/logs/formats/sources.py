"""Goes from a file, folder, glob or S3 prefix to plain files on disk, in a stable order."""

import contextlib
import glob
import gzip
import hashlib
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

from wakeline_core.aws import s3
from wakeline_core.errors import Refusal
from wakeline_core.files import require_inside
from wakeline_core.result import LogFileDigest

MOST_UNPACKED_BYTES = 8 * 2**30  # So that an archive cannot fill the disk,
LARGEST_WORKBOOK_BYTES = 2**30  # Unpacked. A full sheet of twenty columns takes less.
# Real logs shrink some 5 to 50 times. Small files may shrink more.
MOST_COMPRESSION, ALWAYS_UNPACKED_BYTES = 200, 2**28
MOST_NESTED_ARCHIVES = 2  # or hold itself without end.
# Logs often have no extension, so a folder is read except for what is known to be something else.
_NOT_LOGS = re.compile(
    r"(readme|license)(\.txt)?|(result|(namespace_)?metadata)\.json"
    r"|.*\.(crc|docx|html|ini|ipynb|jpg|md|onnx|pdf|png|py|toml|ya?ml)",
    re.I,
)

_FIREHOSE_CHECK = re.compile(rb"(CWL CONTROL MESSAGE[^\n{]*\s*)+")  # CloudWatch Logs sends it on subscribing.


@dataclass(frozen=True)
class LogFile:
    path: Path
    name: str  # As the user knows it, for messages.
    relative: str = ""  # Within the location.


class Sources:
    """Iterates over the log files at a location. Downloads and unpacked archives go under `scratch`."""

    def __init__(self, location: str, scratch: Path, more: Sequence[str] = ()) -> None:
        self.location, self._scratch, self._more = location, scratch, more
        self.skipped: list[str] = []
        self.digests: list[LogFileDigest] = []
        self._outer, self._room = "", 0

    def listed(self) -> list[LogFile]:
        try:
            files = self._on_s3() if "://" in self.location else self._on_disk()
        except OSError as error:
            raise Refusal(f"Cannot read {self.location}: {error.strerror}. Check the path.") from None
        for location in self._more if files else ():
            further: list[LogFile] = []
            with contextlib.suppress(s3.NothingThere):  # As before the first decision is served.
                further = Sources(location, self._scratch).listed()
            files += further
            self.skipped += [] if further else [location]
        return files

    def __iter__(self) -> Iterator[LogFile]:
        for file in self.listed():
            try:
                stream, size = file.path.open("rb"), file.path.stat().st_size
            except OSError as error:
                raise Refusal(f"Cannot read {file.name}: {error.strerror}. Check the file.") from None
            self._outer = file.name
            self._room = min(max(MOST_COMPRESSION * size, ALWAYS_UNPACKED_BYTES), MOST_UNPACKED_BYTES)
            with stream, ThreadPoolExecutor(1) as aside:
                digest = aside.submit(hashlib.file_digest, stream, "sha256")
                yield from self._unpacked(file, depth=0)
            self.digests.append(LogFileDigest(name=file.relative, size=size, sha256=digest.result().hexdigest()))

    def _on_disk(self) -> list[LogFile]:
        path = Path(self.location)
        if path.is_file():
            return [LogFile(path, str(path), path.name)]
        if path.is_dir():
            return self._logs_among(path, "*", f"{path}/")
        # Wildcards start below the last folder that exists, whose own name may hold brackets.
        root = next(parent for parent in path.absolute().parents if parent.is_dir())
        return self._logs_among(root, str(path.absolute().relative_to(root)), f"{root}/")

    def _on_s3(self) -> list[LogFile]:
        uri = s3.S3Uri.parse(self.location)
        try:
            import boto3
        except ImportError:
            raise Refusal(f"Reading {uri} needs boto3. Install the aws extra: pip install '.[aws]'") from None
        client, folder = boto3.client("s3"), self._new_folder()
        selection = s3.select(client, uri)
        s3.download(client, selection.prefix, selection.objects, folder)
        return self._logs_among(folder, selection.pattern, str(selection.prefix).rpartition("/")[0] + "/")

    def _logs_among(self, root: Path, pattern: str, shown_root: str) -> list[LogFile]:
        names: set[str] = set()
        for match in glob.glob(pattern, root_dir=root, recursive=True):  # noqa: PTH207 - skips hidden files
            below = glob.glob("**", root_dir=root / match, recursive=True)  # noqa: PTH207
            names.update(str(PurePath(match, name)) for name in ("", *below))
        # A LeRobot data set keeps its steps in `data`, beside folders of other things.
        sets = [PurePath(name).parent.parent for name in names if PurePath(name).parts[-2:] == ("meta", "info.json")]
        beside = {folder / other for folder in sets for other in ("meta", "videos", "images")}
        names = {name for name in names if not (beside and beside.intersection(PurePath(name).parents))}
        files = [name for name in sorted(names, key=_natural_order) if not (root / name).is_dir()]
        return [
            LogFile(root / name, shown_root + name, PurePath(name).as_posix())
            for name in files
            if self._is_log(name, shown_root)
        ]

    def _is_log(self, name: str, shown_root: str) -> bool:
        parts = PurePath(name).parts
        if any(part.startswith((".", "__MACOSX", "_SUCCESS", "~$")) for part in parts):
            return False
        if _NOT_LOGS.fullmatch(parts[-1]):
            self.skipped.append(shown_root + name)
            return False
        return True

    def _unpacked(self, file: LogFile, depth: int) -> Iterator[LogFile]:
        try:
            with file.path.open("rb") as stream:
                head = stream.read(4096)
            if not head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"\x1f\x8b")):
                if head.strip() and not _FIREHOSE_CHECK.fullmatch(head):
                    yield file
                else:
                    self.skipped.append(file.name)
                return
            if head.startswith(b"PK") and (kind := zip_kind(file.path)):
                with zipfile.ZipFile(file.path) as archive:
                    self._spend(size := sum(member.file_size for member in archive.infolist()))
                if kind == "xlsx" and size > LARGEST_WORKBOOK_BYTES:
                    raise Refusal(
                        f"{file.name} unpacks to more than {LARGEST_WORKBOOK_BYTES >> 30} GiB. Save it as CSV."
                    )
                yield file
                return
            if depth == MOST_NESTED_ARCHIVES:
                raise Refusal(f"{file.name} is an archive nested too deeply in others. Unpack it first.")
            for inner in self._unzip(file) if head.startswith(b"PK") else self._gunzip(file):
                yield from self._unpacked(inner, depth + 1)
                inner.path.unlink()
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise Refusal(f"Cannot read {file.name}: {error}. Export or copy it again.") from None

    def _unzip(self, file: LogFile) -> Iterator[LogFile]:
        with zipfile.ZipFile(file.path) as archive:
            members = sorted(archive.infolist(), key=lambda member: _natural_order(member.filename))
            for member in members:
                require_inside(member.filename, file.name)
            if "content.xml" in archive.namelist():
                raise Refusal(f"{file.name} is an OpenDocument file. Save it as .xlsx or CSV.")
            self._spend(declared := sum(member.file_size for member in members))
            self._room += declared  # It is spent again as it is unpacked.
            for member in members:
                if not member.is_dir() and self._is_log(member.filename, f"{file.name}/"):
                    with archive.open(member) as stream:
                        yield self._spill(stream, f"{file.name}/{member.filename}")

    def _gunzip(self, file: LogFile) -> Iterator[LogFile]:
        with gzip.open(file.path) as stream:
            yield self._spill(stream, file.name)

    def _spill(self, stream: IO[bytes] | gzip.GzipFile, name: str) -> LogFile:
        path = self._new_folder() / "unpacked"
        with path.open("wb") as out:
            while chunk := stream.read(2**20):
                self._spend(len(chunk))
                out.write(chunk)
        return LogFile(path, name)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise Refusal(
                f"{self._outer} unpacks to more than {MOST_UNPACKED_BYTES >> 30} GiB, or to over {MOST_COMPRESSION} "
                "times its size. If it is a log, unpack it yourself, or split it into parts."
            )

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))


def zip_kind(path: Path) -> str | None:
    """Names the format, for the zip files that are one table's format, rather than a folder of logs."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if "[Content_Types].xml" in names:
        return "xlsx"
    return "npz" if names and all(name.endswith(".npy") for name in names) else None


def _natural_order(name: str) -> list[str | int]:
    """Returns a sort key that puts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", name))]
