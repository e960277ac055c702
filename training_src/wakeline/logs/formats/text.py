"""Reads a text file in any usual encoding, as UTF-8 with one kind of line end."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TextIO

import chardet

from wakeline.logs.formats.sources import LogFile
from wakeline_core.errors import Refusal

# A log has too few letters to tell one legacy code page from another, so others must be declared.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
HEAD = 2**18  # Characters, which hold any preamble and header.
LONGEST_LINE = 2**21  # A longer one is a binary file, or has lost its line ends.


@dataclass(frozen=True)
class Text:
    file: LogFile
    encoding: str

    @classmethod
    def of(cls, file: LogFile, declared: str | None) -> Self:
        if declared:
            return cls(file, declared)
        with file.path.open("rb") as stream:  # Plain ASCII reads alike in every encoding, so it need not be kept.
            blocks = enumerate(iter(lambda: stream.read(HEAD) + stream.readline(HEAD), b""))
            content = b"".join(block for number, block in blocks if not number or not block.isascii())
        if not (detected := chardet.detect(content, max_bytes=len(content), include_encodings=ENCODINGS)["encoding"]):
            raise Refusal(f"{file.name} is not text, nor a binary format that Wakeline reads, so export it as CSV.")
        return cls(file, detected)

    def open(self) -> TextIO:
        return self.file.path.open(encoding=self.encoding, errors="replace")

    def chunks(self) -> Iterator[str]:
        with self.open() as stream:
            yield stream.read(HEAD).removeprefix("\ufeff")
            while chunk := stream.read(HEAD):
                yield chunk

    def head(self) -> str:
        return next(self.chunks())

    def blocks(self, skip: int = 0) -> Iterator[tuple[int, str]]:
        """Yields whole lines, many at a time, and the position that a stream can seek to for them."""
        with self.open() as stream:
            if stream.read(1) != "\ufeff":
                stream.seek(0)
            for _ in range(skip):
                stream.readline(LONGEST_LINE)
            position = stream.tell()
            while lines := stream.read(HEAD):
                rest = stream.readline(LONGEST_LINE + 1)
                if len(lines) - lines.rfind("\n") - 1 + len(rest.removesuffix("\n")) > LONGEST_LINE:
                    raise Refusal(f"{self.file.name} has a line of over {LONGEST_LINE >> 20} MiB. Is it a table?")
                yield position, lines + rest
                position = stream.tell()

    def whole_lines(self) -> Iterator[str]:
        """Yields chunks that end at a line's end."""
        return (lines if lines.endswith("\n") else lines + "\n" for _, lines in self.blocks())

    def saved(self, path: Path) -> LogFile:
        with path.open("w", encoding="utf-8", newline="") as out:
            out.writelines(self.chunks())
        return LogFile(path, self.file.name)
