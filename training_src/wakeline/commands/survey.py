"""Runs `wakeline survey`: find a site's loops, retune each briefly, and rank them by what that would pay."""

import logging
import multiprocessing
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from tempfile import TemporaryDirectory

from wakeline.compute.cores import available_cores
from wakeline.compute.processes import can_fork, live_with_parent
from wakeline.compute.ray_connection import require_reachable
from wakeline.drafting import point_at
from wakeline.drafting.loop_job import loop_job, loops_in
from wakeline.drafting.survey import survey as columns_of
from wakeline.report.pages import render_report
from wakeline.report.survey_page import survey_page
from wakeline.search.laws_only import Retuned, retune_only
from wakeline.search.site import settle
from wakeline.training.inputs import PathLike, read_inputs
from wakeline_core.errors import Refusal
from wakeline_core.files import require_writable_folder, write_atomically, write_together
from wakeline_core.job import Job
from wakeline_core.job.file import job_from, load_job
from wakeline_core.result import REPORT_FILE, Result, Survey, SurveyedLoop

SURVEY_FILE, PAGE_FILE = "survey.json", "survey.html"
BRIEFLY = ("train.device=cpu", "judge.model_updates=300")
# Of the error, where no model can say: of the part that swings, and of the whole.
CURED_OF_A_SWING, CURED_OF_SLUGGISHNESS = 0.7, 0.5
CURED_OF_STICKING = 0.45  # By a repair, and not by a tuning.

Outcome = Retuned | str  # Or why there is none.


def survey(
    logs: str,
    out: PathLike,
    overrides: Iterable[str] = (),
    *,
    ray: str | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Survey:
    """`overrides` are `--set` keys: those of `[logs]` say how to read the export, and others apply to each loop."""
    out, overrides = Path(out), list(overrides)
    require_writable_folder(out)
    if ray:
        require_reachable(ray)
    given = job_from({"logs": {"path": str(logs)}}, "--set", overrides).logs
    found = columns_of(given)
    places, trends, loops = loops_in(found, given)
    if not loops:
        raise Refusal(f"No loop was found in {logs}. Export each controller's output, measurement and set point.")
    entries, jobs = [], []
    for number, loop in enumerate(loops, 1):
        file = out / "loops" / f"{number:03}-{re.sub(r'[^A-Za-z0-9]+', '-', loop.measurement)[:40]}" / "job.toml"
        draft = loop_job(places, found, trends, [loop], remembers=True)
        for limits, _ in draft.actions.values():  # The settings are for the plant's own controller.
            limits.pop("max_change", None)
        point_at(draft, str(logs), file)
        write_atomically(file, draft.toml().encode())
        job = file.relative_to(out).as_posix()
        entries.append(
            SurveyedLoop(action=loop.outputs[0], measurement=loop.measurement, set_point=loop.set_point, job=job)
        )
        jobs.append(load_job(file, [*BRIEFLY, *overrides]))
    retuned: list[Retuned | None] = [None] * len(jobs)
    for done, (number, outcome) in enumerate(_outcomes(jobs, ray), 1):
        if isinstance(outcome, str):
            entries[number].reason = outcome
        else:
            retuned[number] = outcome
        on_progress(done / len(jobs))
    entries = [
        entry.model_copy(update=place._asdict())
        for entry, place in zip(entries, settle(trends, loops, retuned), strict=True)
    ]
    reports = {}
    for entry, own in zip(entries, retuned, strict=True):
        if own and own.report_parts:
            entry.report = entry.job.replace("job.toml", REPORT_FILE)
            reports[entry.report] = render_report(own.result, own.report_parts)
        if own:
            _fill_in(entry, own.result)
    used = {tag for loop in loops for tag in (*loop.tags, *loop.loads, *(loop.where or ()))}
    ranked = sorted(entries, key=lambda entry: (entry.verdict != "better", -entry.error_cut))
    result = Survey(tags=len(trends.names), loops=ranked, unused_tags=[n for n in trends.names if n not in used])
    signals = {loop.measurement: [trends[tag] for tag in (loop.measurement, loop.set_point) if tag] for loop in loops}
    texts = {SURVEY_FILE: result.model_dump_json(indent=2) + "\n", PAGE_FILE: survey_page(result, signals)}
    write_together(out, {name: text.encode() for name, text in (reports | texts).items()})
    return result


def _outcomes(jobs: Sequence[Job], ray: str | None) -> Iterator[tuple[int, Outcome]]:
    if ray:
        from wakeline.search.ray_pool import each_on_a_cluster

        yield from each_on_a_cluster(ray, _retuned, jobs)
        return
    context = multiprocessing.get_context("fork" if can_fork() else "spawn")
    with ProcessPoolExecutor(min(available_cores(), len(jobs)), context, live_with_parent) as pool:
        places = {pool.submit(_retuned, job): place for place, job in enumerate(jobs)}
        try:
            yield from ((places[future], future.result()) for future in as_completed(places))
        finally:
            pool.shutdown(cancel_futures=True)


def _retuned(job: Job) -> Outcome:
    logging.getLogger("wakeline").setLevel(logging.ERROR)
    with TemporaryDirectory(prefix="wakeline-") as folder:
        try:
            return retune_only(read_inputs(job, Path(folder)))
        except Exception as error:  # One loop's fault must not cost the others.
            return str(error) if isinstance(error, Refusal) else f"Wakeline failed on this loop: {error!r}"


def _fill_in(entry: SurveyedLoop, result: Result) -> None:
    entry.health = health = next(iter(result.health), None)
    figures = next(iter(result.figures), None)
    after, entry.reason, entry.cause = figures and figures.after, result.reason, result.cause
    if loop := next(iter(result.loops), None):
        entry.logged, entry.proposed, entry.verdict = loop.logged, loop.proposed, loop.proposed_verdict or "cannot_tell"
        entry.typed = loop.proposed_text or None
    if result.verdict == "worse":
        averaged = (finding.message for finding in result.findings if finding.kind == "averaged")
        entry.reason = " ".join(["No tuning with a safe margin was found that beats today's.", *averaged])
    if entry.proposed and figures and after and figures.before.mean_error:
        entry.error_cut, entry.is_modelled = max(0.0, 1 - after.mean_error / figures.before.mean_error), True
    if health and entry.verdict != "better":
        is_own = health.fault == "oscillation" and entry.oscillation_source in (None, entry.measurement)
        swing = health.oscillation.error_share if health.oscillation and is_own else 0
        lingers = health.fault == "sluggish" and not entry.proposed
        guess = max(
            CURED_OF_A_SWING * swing, CURED_OF_SLUGGISHNESS * lingers, CURED_OF_STICKING * bool(health.sticking)
        )
        if guess > entry.error_cut:
            entry.error_cut, entry.is_modelled = guess, False
