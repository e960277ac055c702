"""Runs `wakeline init`: a first job file, drafted from what the logs' columns are called and hold."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from wakeline.audit.summary import audit_logs
from wakeline.control.analysis import analyse_loops
from wakeline.drafting.draft import Draft
from wakeline.drafting.guesses import guess, states_its_aim, useless
from wakeline.drafting.loop_finding import drives
from wakeline.drafting.loop_job import guess_period, loop_job, loops_in
from wakeline.drafting.survey import Survey, survey
from wakeline.logs import read_logs
from wakeline.logs.tables.long_format import NeedsPeriod
from wakeline_core.errors import Refusal, listed
from wakeline_core.files import write_atomically
from wakeline_core.job.file import job_from, minari_folder, parse_job
from wakeline_core.job.logs import LogsSpec

MOST_LOOPS_IN_A_JOB = 3  # More are a site, which is for `survey`.
# Findings that one key answers.
_ANSWERS = {
    "time_limit": ("time_limit", True, "many episodes end at one step, and none runs longer."),
    "reward_row": ("reward_row", "next", "a reward fits the row before it better than its own."),
}


def draft_job(logs: str, out: str | os.PathLike[str], overrides: Iterable[str] = (), *, loop: bool = False) -> str:
    """Write a job file for `logs` to `out`, and return its text. `overrides` are `--set` keys of `[logs]`."""
    out = Path(out)
    if out.is_dir() or (out.exists() and out.stat().st_size):
        raise Refusal(f"{out} exists already. Remove it, or name a new file with --out.")
    stored = minari_folder(logs, Path.cwd())
    given = job_from({"logs": {"path": stored or logs}}, "--set", overrides)
    if given.model_fields_set != {"logs"}:
        raise Refusal("init takes --set for [logs] keys only. Edit the rest in the file that it writes.")
    draft = _drafted(survey(given.logs), given.logs, loop)
    for key, value in given.logs.model_dump(exclude_unset=True).items():
        draft.know(key, value)
    _try_out(draft, loop)
    if stored:
        draft.know("path", logs)
    else:
        point_at(draft, logs, out)
    try:
        write_atomically(out, (text := draft.toml()).encode())
    except OSError as error:
        raise Refusal(f"Cannot write {out}: {error.strerror}. Name another file with --out.") from None
    return text


def point_at(draft: Draft, logs: str, job_file: Path) -> None:
    if "://" not in logs:
        path, folder = Path(logs).absolute(), job_file.absolute().parent
        draft.know("path", (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix())


def _drafted(found: Survey, given: LogsSpec, loop: bool) -> Draft:
    if loop:
        if draft := _of_loops(found, given, remembers=True):
            return draft
        raise Refusal(
            f"No loop was found among {listed(found.numbers)}: no column's moves follow another's error. Export the "
            "controller's output, its measurement and its set point, or run init without --loop and name them."
        )
    with contextlib.suppress(Refusal):  # The plain draft meets it too, and may know an answer.
        if not states_its_aim(found) and not given.states and (draft := _of_loops(found, given, remembers=False)):
            return draft
    return guess(found, given)


def _of_loops(found: Survey, given: LogsSpec, remembers: bool) -> Draft | None:
    places, trends, loops = loops_in(found, given)
    if not loops or not (remembers or loops[0].set_point or loops[0].explained > 0.9 or len(trends.names) == 2):
        return None
    # In a cascade, the inner loop is tuned first.
    inner = [
        loop for loop in loops if not any(drives(trends, loop, other) for other in loops if other is not loop)
    ] or loops[:1]
    chosen = [loop for loop in inner if loop.set_point and (loop is inner[0] or loop.explained > 0.5)] or inner[:1]
    chosen = chosen if len(chosen) <= MOST_LOOPS_IN_A_JOB else chosen[:1]
    draft = loop_job(places, found, trends, chosen, remembers)
    if others := [loop.measurement for loop in loops if loop not in chosen]:
        draft.notes.append(f"There seem to be loops for {listed(others)} too. wakeline survey writes a job for each.")
    if not remembers:
        draft.notes.append("This looks like a control loop. wakeline init --loop drafts the job that tunes it best.")
    used = {
        *draft.actions,
        *(
            name
            for value, _ in draft.logs.values()
            for name in (value if isinstance(value, list) else [value])
            if isinstance(name, str)
        ),
    }
    left = [name for name in found.numbers if name not in used][:30]
    draft.left_out = {name: useless(name, found.numbers[name]) or "it is no part of the loop" for name in left}
    return draft


def _try_out(draft: Draft, loop: bool) -> None:
    """Audit the draft, take the advice that needs no judgement, and leave the rest at its foot."""
    for _ in range(3):
        try:
            dataset = analyse_loops(read_logs(parse_job(draft.toml().encode(), "The draft")))
            dataset.require_usable()
        except Refusal as refusal:
            if "period" in draft.logs or not isinstance(refusal, NeedsPeriod):
                advice = "Give init a key with --set, as in --set logs.time=NAME."
                raise Refusal(f"No job was written, since its audit would fail. {refusal} {advice}") from None
            guess_period(draft, refusal)
            continue
        findings = [finding for finding in audit_logs(dataset).findings if finding.severity != "info"]
        draft.findings = [finding.message for finding in findings]
        if loop and not dataset.control.is_a_loop:
            draft.findings.append("No controller's law fits these columns, so CHECK that they are the loop's.")
        answers = [_ANSWERS[f.kind] for f in findings if f.kind in _ANSWERS and _ANSWERS[f.kind][0] not in draft.logs]
        if not answers:
            return
        for answer in answers:
            draft.guess(*answer)
