"""Holds the live loop's log, which the run's own job reads as it is."""

import csv
import io
from collections.abc import Sequence
from datetime import UTC, datetime

from wakeline.live.settings import LiveSettings
from wakeline_core.errors import Refusal
from wakeline_core.policy import PolicyInfo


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
            self._file = settings.log.open("a+", encoding="utf-8", newline="")
            self._file.seek(0)
            header = self._file.readline()
        except (OSError, UnicodeError) as error:
            raise Refusal(f"Cannot write the log {settings.log}: {error}. Name another with --log.") from None
        if header and header != _line(self._names):
            raise Refusal(f"{settings.log} holds other columns. Name a new file with --log.")
        self._file.write(_line(self._names) * (not header))

    def add(self, moment: float, values: dict[str, object]) -> None:
        stamp = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
        parts = [stamp] if len(self._times) == 1 else stamp.removesuffix("+00:00").split("T")
        row = {**self._episode, **values, **dict(zip(self._times, parts, strict=True))}
        self._file.write(_line([row.get(name) for name in self._names]))
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _line(cells: Sequence[object]) -> str:
    """Text from the plant must not become a spreadsheet's formula."""
    text = io.StringIO()
    csv.writer(text).writerow(f"'{c}" if isinstance(c, str) and c.startswith(tuple("=+-@\t\r")) else c for c in cells)
    return text.getvalue()
