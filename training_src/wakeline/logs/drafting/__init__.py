"""`wakeline init`: a first job file, drafted from what the logs' columns are called and hold."""

import os
from collections.abc import Iterable
from pathlib import Path

from wakeline.logs import read_logs
from wakeline.logs.drafting.draft import Draft
from wakeline.logs.drafting.guesses import guess
from wakeline.logs.drafting.survey import survey
from wakeline.logs.tables.long_format import NeedsPeriod
from wakeline_core.errors import Refusal
from wakeline_core.files import write_atomically
from wakeline_core.job.file import job_from, parse_job

_USUAL_PERIODS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
# Findings that one key answers.
_ANSWERS = {
    "time_limit": ("time_limit", True, "many episodes end at one step, and none runs longer."),
    "reward_row": ("reward_row", "next", "a reward fits the row before it better than its own."),
    "needs_memory": ("history", "auto", "the log is of a feedback loop, so the policy needs a memory."),
}


def draft_job(logs: str, out: str | os.PathLike[str], overrides: Iterable[str] = ()) -> str:
    """Write a job file for `logs` to `out`, and return its text. `overrides` are `--set` keys of `[logs]`."""
    out = Path(out)
    if out.is_dir() or (out.exists() and out.stat().st_size):
        raise Refusal(f"{out} exists already. Remove it, or name a new file with --out.")
    given = job_from({"logs": {"path": logs}}, "--set", overrides)
    if given.model_fields_set != {"logs"}:
        raise Refusal("init takes --set for [logs] keys only. Edit the rest in the file that it writes.")
    draft = guess(survey(given.logs), given.logs)
    for key, value in given.logs.model_dump(exclude_unset=True).items():
        draft.know(key, value)
    _try_out(draft)
    if "://" not in logs:
        path, folder = Path(logs).absolute(), out.absolute().parent
        draft.know("path", (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix())
    try:
        write_atomically(out, (text := draft.toml()).encode())
    except OSError as error:
        raise Refusal(f"Cannot write {out}: {error.strerror}. Name another file with --out.") from None
    return text


def _try_out(draft: Draft) -> None:
    """Audit the draft, take the advice that needs no judgement, and leave the rest at its foot."""
    for _ in range(3):
        try:
            dataset = read_logs(parse_job(draft.toml().encode(), "The draft"))
            dataset.require_usable()
        except Refusal as refusal:
            if "period" in draft.logs or not isinstance(refusal, NeedsPeriod):
                advice = "Give init a key with --set, as in --set logs.time=NAME."
                raise Refusal(f"No job was written, since its audit would fail. {refusal} {advice}") from None
            usual = [period for period in _USUAL_PERIODS if abs(period - refusal.period) < 0.2 * period]
            period = usual[0] if usual else float(f"{refusal.period:.2g}")
            draft.guess("period", period, "each tag has its own times, about this far apart.")
            continue
        findings = [finding for finding in dataset.findings if finding.severity != "info"]
        draft.findings = [finding.message for finding in findings]
        answers = [_ANSWERS[f.kind] for f in findings if f.kind in _ANSWERS and _ANSWERS[f.kind][0] not in draft.logs]
        if not answers:
            return
        for answer in answers:
            draft.guess(*answer)
