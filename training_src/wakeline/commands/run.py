"""Runs `wakeline run`: a policy beside a live plant."""

import asyncio
import importlib.util
import os
from collections.abc import Iterable

from wakeline.live.settings import LiveSettings
from wakeline_core.errors import Refusal, quoted
from wakeline_core.runs import StoredRun


def run_live(run: str | os.PathLike[str], settings: LiveSettings) -> int:
    """Runs until it is interrupted, or has logged `settings.steps` rows. Gives their count."""
    if not importlib.util.find_spec("asyncua"):
        raise Refusal(
            "wakeline run needs asyncua. Install the opcua extra: pip install '.[opcua]' in a clone of Wakeline."
        )
    from wakeline.live.loop import LiveLoop

    return asyncio.run(LiveLoop(StoredRun.at(run), settings).run())


def pairs(flag: str, texts: Iterable[str]) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    for column, _, node in parts:
        if not (column and "=" in node):
            raise Refusal(f"{flag} {quoted(column)} should be COLUMN=NODE, as in level=ns=2;s=LIC101.PV.")
    return {column: node for column, _, node in parts}
