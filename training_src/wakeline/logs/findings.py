"""Collects what reading a log has to tell: its findings, and a count of every row that was left out."""

from collections import Counter
from dataclasses import dataclass, field

from wakeline_core.result import Finding, LogFileDigest


@dataclass
class Findings:
    entries: list[Finding] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)  # By the finding's kind.
    sources: list[LogFileDigest] = field(default_factory=list)

    def info(self, kind: str, message: str, dropped: int = 0) -> None:
        self._add(Finding(severity="info", message=message, kind=kind), dropped)

    def warning(self, kind: str, message: str, dropped: int = 0) -> None:
        self._add(Finding(severity="warning", message=message, kind=kind), dropped)

    def fatal(self, kind: str, message: str) -> None:
        self._add(Finding(severity="fatal", message=message, kind=kind), 0)

    def _add(self, finding: Finding, dropped: int) -> None:
        self.entries.append(finding)
        if dropped:
            self.dropped[finding.kind or ""] += int(dropped)


def rows_are(count: int) -> str:
    return "1 row is" if count == 1 else f"{count:,} rows are"
