"""Describes the controller as its engineer would put it: settings in the log's units, and the audit's findings."""

from collections.abc import Mapping

import numpy as np

from wakeline.control.analysed_log import AnalysedLog
from wakeline.control.forms import settings_of
from wakeline.control.laws import Law, PidLaw
from wakeline.control.recording import Recording
from wakeline.logs.findings import Findings, rows_are
from wakeline_core.errors import quoted
from wakeline_core.result import Loop


def loops_of(dataset: AnalysedLog, proposed: Mapping[int, Law] | None = None) -> list[Loop]:
    """`proposed` has retuned laws by their action."""
    names, proposed = dataset.state_names, proposed or {}
    return [
        Loop(
            action=dataset.action_names[law.action],
            measurement=names[law.measurement],
            set_point=None if law.set_point is None else names[law.set_point],
            logged=settings_of(law, dataset),
            is_rough=law.is_rough or law.measurement in _compressed(dataset),
            proposed=settings_of(proposed[law.action], dataset) if law.action in proposed else None,
        )
        for law in dataset.control.laws
    ]


def note_control(dataset: AnalysedLog, findings: Findings) -> None:
    control, states, actions = dataset.control, dataset.state_names, dataset.action_names
    for law, loop in zip(control.laws, loops_of(dataset), strict=True):
        if law.is_rough:
            message = f"{quoted(loop.action)} moves mostly for other reasons than its law, so those settings are rough"
            findings.warning("rough_law", f"{message}, the integral time above all. Check them against the controller.")
        elif law.measurement in _compressed(dataset):
            message = f"The settings of {quoted(loop.action)} are rough, since the log is compressed."
            findings.warning("rough_law", f"{message} Read them off the controller.")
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
    for recording in control.recordings:
        note = findings.warning if recording.hides_the_plant else findings.info
        note(recording.kind, " ".join(not_sampled(recording, dataset)))
    for measured, wanted in control.too_slow:
        findings.warning("logged_too_slowly", " ".join(too_slow(states[measured], states[wanted])))
    for action, measured in control.without_set_point:
        findings.warning("no_set_point", " ".join(no_set_point(actions[action], states[measured])))
    _note_fast_moves(dataset, findings)
    _note_short_cycles(dataset, findings)


def _compressed(dataset: AnalysedLog) -> set[int]:
    return {own.measurement for own in dataset.control.recordings if own.kind in ("interpolated", "deadband")}


def not_sampled(recording: Recording, dataset: AnalysedLog) -> tuple[str, str]:
    """Says what the rows of a measurement are, and how to get better ones."""
    name, size = quoted(dataset.state_names[recording.measurement]), recording.size
    raw = "Export raw or sampled values, with compression and exception reporting off for this loop's tags."
    period = f"{size * (dataset.control_period or 1):g}"
    return {
        "averaged": (
            f"The rows of {name} are averages: a step of the set point is shared between two of them. That hides up "
            "to a row of dead time, and the sensor's noise.",
            "Export sampled values in place of averages, with at least ten rows in the time the loop takes to settle.",
        ),
        "interpolated": (
            f"{name} runs in straight lines of about {size:.0f} rows: the historian has interpolated between a few "
            "stored points, as it does after swinging-door compression. That moves and hides the dead time.",
            raw,
        ),
        "deadband": (
            f"{name} rests until it has moved by about {size:.2g}: the historian has compressed it with a deadband. "
            "That moves and hides the dead time.",
            raw,
        ),
        "held": (
            f"{name} is held for {size:g} rows at a time, as an analyser's reading is, so most rows repeat an old one.",
            f"Set [logs] period = {period}, so that each step has a reading of its own."
            if dataset.control_period
            else "Keep only the rows with a new reading, or give the log a time column and set [logs] period.",
        ),
    }[recording.kind]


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
