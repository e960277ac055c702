"""Holds the live loop's log, which the run's own job reads as it is."""

import csv
import io
import os
from collections.abc import Sequence
from datetime import UTC, datetime

from wakeline.live.settings import LiveSettings
from wakeline_core.errors import Refusal
from wakeline_core.policy import PolicyInfo

LONGEST_ROW = 2**20  # Bytes.


class Record:
    def __init__(self, settings: LiveSettings, info: PolicyInfo, columns: Sequence[str]) -> None:
        time, episode = info.logs.get("time") or "time", info.logs.get("episode")
        self._times = [str(name) for name in time] if isinstance(time, list) else [str(time)]
        self._episode = {str(episode): f"{datetime.now(UTC):%Y%m%d-%H%M%S}"} if episode else {}
        self._names = list(
            dict.fromkeys(
                [
                    *self._times,
                    *self._episode,
                    *columns,
                    *(f"advised {name}" for name in info.actions),
                    "in_charge",
                    "fault",
                ]
            )
        )
        try:
            settings.log.parent.mkdir(parents=True, exist_ok=True)
            self._file = settings.log.open("ab+", buffering=0)
        except OSError as error:
            raise Refusal(f"Cannot write the log {settings.log}: {error}. Name another with --log.") from None
        self._file.seek(0)
        header = _line(self._names)
        found = self._file.read(len(header))
        if not header.startswith(found) and not found.startswith(header[:-2] + b"\n"):
            self._file.close()
            raise Refusal(f"{settings.log} holds other columns. Name a new file with --log.")
        self._end_on_a_whole_row()
        self._file.write(header * (not self._file.seek(0, os.SEEK_END)))

    def _end_on_a_whole_row(self) -> None:
        """A power cut or a full disk may have torn the last row, and then its last number may be cut short too."""
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(0, size - LONGEST_ROW))
        if last := self._file.read().rpartition(b"\n")[2]:
            cells = next(csv.reader([last.decode(errors="replace").replace("\0", "")]), [])
            self._file.truncate(size - len(last))
            if len(cells) == len(self._names) and size > len(last) and last.count(b'"') % 2 == 0:
                self._file.write(last.rstrip(b"\r") + b"\r\n")

    def add(self, moment: float, values: dict[str, object]) -> None:
        stamp = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
        parts = [stamp] if len(self._times) == 1 else stamp.removesuffix("+00:00").split("T")
        row = {**self._episode, **values, **dict(zip(self._times, parts, strict=True))}
        self._file.write(_line([row.get(name) for name in self._names]))

    def close(self) -> None:
        self._file.close()


def _line(cells: Sequence[object]) -> bytes:
    """Text from the plant must not become a spreadsheet's formula, or a second row."""
    text = io.StringIO()
    csv.writer(text).writerow(map(_as_text, cells))
    return text.getvalue().encode(errors="replace")


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return "'" * cell.startswith(tuple("=+-@\t\r")) + " ".join(cell.splitlines())
