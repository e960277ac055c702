"""Holds the errors that a user is meant to read, and how to write text and numbers in one."""

import difflib
import json
from collections.abc import Iterable


class WakelineError(Exception):
    """This failure has a known cause, and is shown as one message with no traceback."""

    exit_code = 1


class Refusal(WakelineError):
    """This is raised for bad input. The message says where, what was found and what to do."""

    exit_code = 2


def quoted(value: object, longest: int = 120) -> str:
    """Returns a user's text on one line, with control characters escaped."""
    text = str(value)
    return json.dumps(text if len(text) <= longest else text[:longest] + "...", ensure_ascii=False)


def rounded(value: float, digits: int = 3) -> str:
    """Formats a number as it would be typed: 1200, and not 1.2e+03."""
    return format(float(f"{value:.{digits}g}"), ".12g")


def listed(names: Iterable[object], most: int = 20) -> str:
    items = list(names)
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(quoted(name) for name in items[:most]) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns the nearest known name as a question, or all of them when none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean {quoted(by_lower[nearest[0]])}?"
    return f"The choices are {listed(by_lower.values())}."
