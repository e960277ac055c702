"""Runs `wakeline export`: a run's policy as source code for a controller, with test vectors."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from wakeline.exporting.source.c import c_files
from wakeline.exporting.source.lowering import program_of
from wakeline.exporting.source.program import commented
from wakeline.exporting.source.structured_text import structured_text
from wakeline.exporting.source.vectors import vectors_of
from wakeline_core import __version__
from wakeline_core.errors import Refusal, quoted
from wakeline_core.files import require_writable_folder, write_together
from wakeline_core.runs import StoredRun

VECTORS_FILE = "vectors.csv"


def export(run: str | os.PathLike[str], to: str, out: str | os.PathLike[str], *, force: bool = False) -> list[Path]:
    """`to` is "c" or "st". Without `force`, only a policy whose verdict is `better` is written."""
    if to.lower() not in ("c", "st"):
        raise Refusal(f"--to is {quoted(to)}. Give c, or st for IEC 61131-3 Structured Text.")
    stored, folder = StoredRun.at(run), Path(out)
    if not force:
        stored.require_better("--force exports it all the same.")
    require_writable_folder(folder)
    program, notes, vectors = program_of(stored.content), [*map(commented, _notes(stored))], vectors_of(stored.policy)
    files = c_files(program, notes) if to.lower() == "c" else structured_text(program, notes, vectors)
    files[VECTORS_FILE] = vectors.as_csv(stored.policy.info)
    write_together(folder, {name: text.encode() for name, text in files.items()})
    return [folder / name for name in files]


def _notes(run: StoredRun) -> Iterator[str]:
    info = run.policy.info
    yield f"Written by Wakeline {__version__} from the policy with the SHA-256"
    yield hashlib.sha256(run.content).hexdigest()
    yield f"Its verdict is: {run.result.verdict if run.result else 'none'}. Keep the interlocks of the plant."
    unit = "seconds" if info.period_is_in_seconds else "units of the time column"
    yield f"Call it once every {info.control_period:g} {unit}." if info.control_period else "Call it once for each row."
    if info.has_memory:
        yield "Call it also while another controller is in charge, with what was really applied as last_action."
        yield "Its memory is all zeros at the start."
    for place, name in enumerate(info.states):
        yield f"state[{place}] = {name}"
        yield from (f"    {number} = {text}" for number, text in enumerate(info.categories.get(name, ())))
    for place, (name, low, high) in enumerate(zip(info.actions, info.action_min, info.action_max, strict=True)):
        yield f"action[{place}] = {name}, from {low:g} to {high:g}"
