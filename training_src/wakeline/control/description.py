"""Describes the controller as its engineer would put it: settings in the log's units, and the audit's findings."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from wakeline.control.analysed_log import AnalysedLog
from wakeline.control.forms import settings_of
from wakeline.control.laws import Law, PidLaw
from wakeline.control.sampling import is_coarse
from wakeline.logs.findings import Findings, rows_are
from wakeline_core.errors import quoted
from wakeline_core.result import Loop

ROUGH, INEXACT = 0.5, 0.01  # Of the variance of an action's moves.


def loops_of(dataset: AnalysedLog, proposed: Mapping[int, Law] | None = None) -> list[Loop]:
    """`proposed` has retuned laws by their action."""
    names, proposed = dataset.state_names, proposed or {}
    return [
        Loop(
            action=dataset.action_names[law.action],
            measurement=names[law.measurement],
            set_point=None if law.set_point is None else names[law.set_point],
            logged=settings_of(law, dataset),
            proposed=settings_of(in_every_row(proposed[law.action]), dataset) if law.action in proposed else None,
        )
        for law in dataset.control.laws
    ]


def in_every_row(law: Law) -> Law:
    """Returns the law with a scan of one row, as it was tuned and judged."""
    return replace(law, scan=1) if isinstance(law, PidLaw) else law


def note_control(dataset: AnalysedLog, findings: Findings) -> None:
    control, states, actions = dataset.control, dataset.state_names, dataset.action_names
    for law, loop in zip(control.laws, loops_of(dataset), strict=True):
        if law.unexplained > ROUGH:
            message = f"{quoted(loop.action)} moves mostly for other reasons than its law, so those settings are rough"
            findings.warning("rough_law", f"{message}, the integral time above all. Check them against the controller.")
        elif law.unexplained > INEXACT and isinstance(law, PidLaw) and _is_compressed(dataset, law):
            findings.warning(
                "rough_law",
                f"{quoted(loop.action)} and {quoted(loop.measurement)} mostly rest or run straight, as if they were "
                "compressed, so those settings are rough. State the controller's own, or log with no compression.",
            )
        form = " That is the ideal form." * isinstance(law, PidLaw)
        findings.info(
            "loop", f"{loop.title}: {loop.logged.text}.{form}{' Times are in seconds.' * bool(dataset.steps_per_hour)}"
        )
    if control.laws and dataset.memory is None:
        integrates = any(isinstance(law, PidLaw) and law.integral for law in control.laws)
        (findings.warning if integrates and not dataset.history else findings.info)(
            "needs_memory",
            "The log is of a feedback loop. A policy needs a memory to remove an offset, or to allow for dead time and "
            'noise. Set [logs] history = "auto", as wakeline init --loop does.',
        )
    if control.changed_at is not None:
        findings.info(
            "controller_changed",
            f"The controller changed at about {dataset.where(control.changed_at)}. The plant is learned from the whole "
            f"log, but a policy is held against today's controller alone, in its {control.today.sum():,} steps.",
        )
    if control.manual_rows:
        message = (
            f"{rows_are(control.manual_rows)} in manual: the action rests while its controller would have moved it."
        )
        findings.info("manual", f"{message} They teach the model of the plant, and are no part of the baseline.")
    for measured, wanted in control.too_slow:
        findings.warning("logged_too_slowly", " ".join(too_slow(states[measured], states[wanted])))
    for action, measured in control.without_set_point:
        findings.warning("no_set_point", " ".join(no_set_point(actions[action], states[measured])))
    _note_fast_moves(dataset, findings)
    _note_short_cycles(dataset, findings)


def _is_compressed(dataset: AnalysedLog, law: PidLaw) -> bool:
    data, rows = dataset.transitions, dataset.latest(20_000)[:: law.scan]
    return is_coarse(data.state[rows, law.measurement]) and is_coarse(data.action[rows, law.action])


def too_slow(measurement: str, set_point: str) -> tuple[str, str]:
    """Says what is wrong, and what to do."""
    return (
        f"The loop is logged too slowly: {quoted(measurement)} is back at {quoted(set_point)} within about a row of "
        "a step or an upset, so the controller and the plant do their work between the rows.",
        "Log faster: at the controller's own scan, or with at least ten rows in the time the loop takes to settle.",
    )


def no_set_point(action: str, measurement: str) -> tuple[str, str]:
    return (
        f"The log has no set point for {quoted(measurement)}: it wanders together with {quoted(action)}, as under a "
        "cascade, and no state says what was wanted of it.",
        "Log the set point, and add it to the states and the reward.",
    )


def _note_fast_moves(dataset: AnalysedLog, findings: Findings) -> None:
    data = dataset.transitions
    for column in np.flatnonzero(np.isfinite(dataset.max_change)):
        moves, limit = (
            np.abs(np.diff(data.action[:, column])) * (np.diff(data.episode) == 0),
            dataset.max_change[column],
        )
        if len(fast := np.flatnonzero(moves > 1.001 * limit)):
            findings.warning(
                "fast_moves",
                f"{dataset.where(fast[0] + 1)}: {quoted(dataset.action_names[column])} moves by {moves[fast[0]]:.4g}, "
                f"more than its max_change of {limit:g}, as in {len(fast):,} steps in all. The policy keeps to the "
                "limit, though the controller that it is held against did not.",
            )


def _note_short_cycles(dataset: AnalysedLog, findings: Findings) -> None:
    data = dataset.transitions
    for column, hold in dataset.min_hold.items():
        switches = 1 + np.flatnonzero((np.diff(data.action[:, column]) != 0) & (np.diff(data.episode) == 0))
        if len(early := switches[1:][(np.diff(switches) < hold) & (np.diff(data.episode[switches]) == 0)]):
            findings.warning(
                "fast_moves",
                f"{dataset.where(early[0])}: {quoted(dataset.action_names[column])} switches again within its min_hold "
                f"of {hold} steps, as it does {len(early):,} times in all. The policy keeps to the rule, though the "
                "controller that it is held against did not.",
            )
