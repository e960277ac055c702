"""Holds a job file in the making, and its text."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

import tomlkit

_INTRODUCTION = """A Wakeline job. Check each line that is marked GUESS, then run:
    wakeline audit THIS_FILE
    wakeline tune THIS_FILE --out runs/first"""


@dataclass
class Draft:
    # Each key's value, and why it was guessed, if it was.
    logs: dict[str, tuple[Any, str]] = field(default_factory=dict)
    actions: dict[str, tuple[dict[str, Any], str]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # Columns, and why.
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)

    def know(self, key: str, value: Any) -> None:
        self.logs[key] = value, ""

    def guess(self, key: str, value: Any, why: str) -> None:
        self.logs[key] = value, why

    def toml(self) -> str:
        lines = [
            *(f"# {line}" for line in _INTRODUCTION.splitlines()),
            *(line for note in self.notes for line in _comment(note)),
            "",
            "[logs]",
        ]
        for key, (value, why) in sorted(self.logs.items(), key=lambda item: item[0] != "path"):
            lines += _entry(key, value, why)
        if self.left_out:
            lines += ["", "# Columns that are left out:"]
            lines += [line for name, why in self.left_out.items() for line in _comment(f"  {name}: {why}")]
        lines += ["", "[actions]"]
        for name, (limits, why) in self.actions.items():
            lines += _entry(name, limits, why)
        if self.findings:
            lines += ["", "# The audit of this draft found:"]
            lines += [line for finding in self.findings for line in _comment(f"- {finding}")]
        return "\n".join(lines) + "\n"


def _entry(key: str, value: Any, why: str) -> list[str]:
    if isinstance(value, dict):
        (table := tomlkit.inline_table()).update(value)
        value = table
    return [*_comment(why and f"GUESS: {why}"), f"{tomlkit.key(key).as_string()} = {tomlkit.item(value).as_string()}"]


def _comment(text: str) -> list[str]:
    """A column's name may hold a line break, which must not end the comment."""
    text = "".join(char if char.isprintable() else " " for char in text)
    return [f"# {line}" for line in textwrap.wrap(text, 110, subsequent_indent="  ", break_long_words=False)]
