"""Holds what the commands print. Results go to standard output; notes and progress go to standard error."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from wakeline_core.errors import listed, quoted
from wakeline_core.metrics import metric_line
from wakeline_core.result import REPORT_FILE, Finding, Loop, Result, Survey, Tuning, Watched, Yardstick

if TYPE_CHECKING:
    from wakeline.audit.summary import Audit

USUAL_PEAK = 2.0  # Of the sensitivity.


def printable(text: str) -> str:
    """File names can hold line breaks and terminal escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: while a progress bar shows, Rich stands in for the stream.
        sys.stderr.write(printable(record.getMessage()) + "\n")
        sys.stderr.flush()


@contextmanager
def notes() -> Iterator[None]:
    logger, handler = logging.getLogger("wakeline"), _Notes()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share done: a bar on a terminal, a line each tenth elsewhere."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)  # With no thread to refresh the bar, workers can be forked.
    with Progress(console=console, transient=True, auto_refresh=False, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=1)

        def advance(share: float) -> None:
            if not console.is_terminal and int(10 * share) > int(10 * bar.tasks[task].completed):
                print(f"{label}: {share:.0%}", file=sys.stderr, flush=True)
            bar.update(task, completed=share, refresh=True)

        yield advance


def print_metrics(metrics: Mapping[str, float]) -> None:
    # One write: SageMaker's toolkit ends each chunk it relays with a line break.
    sys.stdout.write(metric_line(metrics))
    sys.stdout.flush()


def audit_text(audit: "Audit") -> str:
    actions = ", ".join(f"{quoted(name)} from {low:g} to {high:g}" for name, (low, high) in audit.actions.items())
    dropped = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in audit.dropped_rows.items())
    cut = ", the others were cut" * (audit.terminals < audit.episodes)
    lines = [
        f"Files        {audit.files:,}",
        f"Rows         {audit.rows:,}" + (f" (left out: {dropped})" if dropped else ""),
        f"Episodes     {audit.episodes:,} ({audit.terminals:,} really ended{cut})",
        f"Transitions  {audit.transitions:,}",
        f"Mean return  {audit.mean_return:.6g}",
        f"States       {listed(audit.states)}",
        f"Actions      {actions}",
        *(f"{'' if row else 'First':<12} {preview}" for row, preview in enumerate(audit.preview)),
    ]
    return "\n".join([*map(printable, lines), findings_text(audit.findings)]).rstrip()


def findings_text(findings: Sequence[Finding], as_json: bool = False) -> str:
    if as_json:
        nothing = {"format_version": 1, "episodes": 0, "transitions": 0, "mean_return": None}
        return json.dumps(nothing | {"findings": [finding.model_dump() for finding in findings]}, indent=2)
    return "\n".join(printable(f"{finding.severity.capitalize():<12} {finding.message}") for finding in findings)


def result_text(result: Result, out: Path) -> str:
    """Ends with the verdict in three lines."""
    picked = next((candidate for candidate in result.candidates if candidate.picked), None)
    lines = [
        *(
            f"{loop.title}: {loop.logged.text}. "
            f"Proposed{', in the ideal form' * (loop.logged.kind == 'pid')}: {loop.proposed_text}."
            for loop in result.loops
            if loop.proposed
        ),
        *(_tuning_text(loop, tuning) for loop in result.loops for tuning in loop.tunings if len(loop.tunings) > 1),
        *(f"{figures.text}." for figures in result.figures if figures.after),
        *(f"Limit: {limit.text}" for limit in result.limits),
        *([result.trials.text] if result.trials else []),
        f"Picked candidate {picked.id} ({picked.algorithm.replace('_', ' ')}) of {len(result.candidates)}."
        if picked
        else "Judged the policy.",
        f"The results are in {out}" + ("." if result.cause == "not_judged" else f"; open {REPORT_FILE}."),
        "",
        f"Verdict: {result.verdict}. {result.reason}",
        f"Gain: {result.gain_text}, {_over_what(result)}.",
        f"Next: {result.next_step}",
    ]
    return "\n".join(map(printable, lines))


def _tuning_text(loop: Loop, tuning: Tuning) -> str:
    text = f"  {quoted(loop.action)}, {tuning.name + ':':<9} {tuning.text}"
    if margins := tuning.margins:
        text += f", peak sensitivity {margins.peak_sensitivity:.2f}" if margins.stable else ", UNSTABLE in the model"
        text += " (little margin)" * (margins.stable and margins.peak_sensitivity > USUAL_PEAK)
    return text + (f", {tuning.verdict}" if tuning.verdict else "")


def survey_text(survey: Survey, page: Path) -> str:
    lines = [
        f"{place:>3}. {loop.error_cut:>4.0%}{' ' if loop.verdict == 'better' else '?'} {loop.verdict:<12}"
        f"{quoted(loop.measurement)} by {quoted(loop.action)}  {(loop.health and loop.health.fault) or ''}"
        for place, loop in enumerate(survey.loops[:10], 1)
    ]
    found = (
        f"Found {len(survey.loops):,} loops in {survey.tags:,} tags. The share of its error that retuning would cut:"
    )
    return "\n".join(map(printable, [found, *lines, f"A ? marks a figure that is not proven. Open {page}."]))


def watched_text(watched: Watched) -> str:
    lines = [f"Status: {watched.status}. {watched.reason}"]
    if (had := watched.realised_gain) and (promised := watched.promised_gain):
        really, forecast = (f"{gain.estimate:+.4g} ({gain.low:+.4g} to {gain.high:+.4g})" for gain in (had, promised))
        lines.append(f"The policy was in charge of {watched.policy_share:.0%} of the rows.")
        lines.append(f"It gained {really} an episode, where {forecast} was promised.")
    return "\n".join(map(printable, lines))


def _over_what(result: Result) -> str:
    if result.yardstick.against != Yardstick().against:
        return f"over {result.yardstick.against}"
    logged = result.logged_return if result.baseline_return is None else result.baseline_return
    hourly = f", or {result.gain_per_hour.estimate:+.4g} an hour" if result.gain_per_hour else ""
    return "as there are no logs" if logged is None else f"over the logged controller's {logged:.5g}{hourly}"


def demo_text(policy_return: float, logged_return: float) -> str:
    return (
        "\nTrue return on the heat exchanger, whose equations tuning never saw:\n"
        f"  logged controller  {logged_return:6.1f}\n"
        f"  tuned policy       {policy_return:6.1f}"
    )
