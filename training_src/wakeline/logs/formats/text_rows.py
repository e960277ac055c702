"""Knows where in a text file its rows are, and copies any part of them for DuckDB to read."""

import bisect
import itertools
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from wakeline.logs.formats.text import Text

BLOCKS_IN_A_PIECE = 96  # Some 25 MB, beside which to plan a query takes little time.


class Block(NamedTuple):
    first_row: int
    position: int  # As the stream tells it.
    characters: int
    closes_quotes: bool  # Each of its lines does.


@dataclass(frozen=True)
class TextRows:
    text: Text
    blocks: Sequence[Block]
    count: int
    has_quotes: bool

    @classmethod
    def of(cls, text: Text, skip: int) -> Self:
        """Takes all but the first lines."""
        blocks, count, has_quotes = [], 0, False
        for position, lines in text.blocks(skip):
            signs, is_quoted = np.frombuffer(lines.encode(), np.uint8), '"' in lines
            ends = signs == ord("\n")
            is_open = is_quoted and (np.flatnonzero(signs == ord('"')).searchsorted(np.flatnonzero(ends)) % 2).any()
            blocks.append(Block(count, position, len(lines), not is_open))
            count, has_quotes = count + int(np.count_nonzero(ends)) + (not ends[-1]), has_quotes or is_quoted
        return cls(text, blocks, count, has_quotes)

    def pieces(self) -> list[Sequence[Block]]:
        """From a cell that runs over a line's end, all is one piece: only DuckDB can tell where its rows begin."""
        closed = sum(1 for _ in itertools.takewhile(lambda block: block.closes_quotes, self.blocks[:-1]))
        starts = range(0, closed + 1, BLOCKS_IN_A_PIECE)
        return [self.blocks[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]

    def copy(self, blocks: Sequence[Block], path: Path) -> Path:
        with path.open("wb") as out:
            out.writelines(self._contents(blocks))
        return path

    def excerpt(self, rows: Sequence[int], folder: Path) -> Path:
        """Copies these lines, which are in order, to a file of their own."""
        firsts = [block.first_row for block in self.blocks]
        groups = {n: list(own) for n, own in itertools.groupby(rows, lambda row: bisect.bisect(firsts, row) - 1)}
        with (path := folder / f"excerpt-{uuid.uuid4().hex}").open("wb") as out:
            for (number, own), content in zip(
                groups.items(), self._contents([self.blocks[n] for n in groups]), strict=True
            ):
                lines = content.split(b"\n", own[-1] - firsts[number] + 1)
                out.writelines(lines[row - firsts[number]] + b"\n" for row in own)
        return path

    def _contents(self, blocks: Sequence[Block]) -> Iterator[bytes]:
        with self.text.open() as stream:
            for block in blocks:
                stream.seek(block.position)
                content = stream.read(block.characters).encode()
                content += b"" if content.endswith(b"\n") else b"\n"
                ends = np.frombuffer(content, np.uint8) == ord("\n")
                # DuckDB skips an empty line, which would put every later row's number out.
                yield re.sub(rb"(?m)^\n", b" \n", content) if ends[0] or (ends[1:] & ends[:-1]).any() else content
