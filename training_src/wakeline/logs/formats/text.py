"""Reads a text file in any usual encoding, as UTF-8 with one kind of line end."""

import bisect
import itertools
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import chardet
import numpy as np

from wakeline.logs.formats.sources import LogFile
from wakeline_core.errors import Refusal

# A log has too few letters to tell one legacy code page from another, so others must be declared.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
HEAD = 2**18  # Characters, which hold any preamble and header.
LONGEST_LINE = 2**21  # A longer one is a binary file, or has lost its line ends.


@dataclass(frozen=True)
class SavedRows:
    path: Path
    count: int
    has_quotes: bool
    starts: dict[int, int]  # Where in the file some of the rows begin.

    def excerpt(self, rows: Sequence[int]) -> Path:
        """Copies these lines, which are in order, to a file of their own."""
        firsts, lines = list(self.starts), list[bytes]()
        with self.path.open("rb") as stream:
            for first, own in itertools.groupby(rows, lambda row: firsts[bisect.bisect(firsts, row) - 1]):
                stream.seek(self.starts[first])
                wanted = [row - first for row in own]
                block = list(itertools.islice(stream, wanted[-1] + 1))
                lines += [block[place] for place in wanted]
        (path := self.path.with_name(f"excerpt-{uuid.uuid4().hex}")).write_bytes(b"".join(lines))
        return path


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

    def chunks(self) -> Iterator[str]:
        with self.file.path.open(encoding=self.encoding, errors="replace") as stream:
            yield stream.read(HEAD).removeprefix("\ufeff")
            while chunk := stream.read(HEAD):
                yield chunk

    def head(self) -> str:
        return next(self.chunks())

    def whole_lines(self) -> Iterator[str]:
        """Yields chunks that end at a line's end."""
        rest = ""
        for chunk in self.chunks():
            if len(rest) + len(chunk.partition("\n")[0]) > LONGEST_LINE:  # Any other is shorter than a chunk.
                raise Refusal(f"{self.file.name} has a line of over {LONGEST_LINE >> 20} MiB. Is it a table?")
            lines, end, rest = (rest + chunk).rpartition("\n")
            if end:
                yield lines + end
        if rest:
            yield rest + "\n"

    def save_rows(self, path: Path, skip: int) -> "SavedRows":
        """Writes all but the first lines."""
        chunks = self.whole_lines()
        first = next(chunks, "").split("\n", skip)[-1]
        count, quotes, starts = 0, False, {}
        with path.open("wb") as out:
            for chunk in map(str.encode, itertools.chain([first], chunks)):
                starts[count] = out.tell()
                ends = np.frombuffer(b"\n" + chunk, np.uint8) == ord("\n")
                # DuckDB skips an empty line, which would put every later row's number out.
                out.write(re.sub(rb"(?m)^\n", b" \n", chunk) if (ends[1:] & ends[:-1]).any() else chunk)
                count, quotes = count + int(np.count_nonzero(ends)) - 1, quotes or b'"' in chunk
        return SavedRows(path, count, quotes, starts)

    def saved(self, path: Path) -> LogFile:
        with path.open("w", encoding="utf-8", newline="") as out:
            out.writelines(self.chunks())
        return LogFile(path, self.file.name)
