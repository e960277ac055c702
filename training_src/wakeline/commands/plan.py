"""Runs `wakeline plan`: the test that would settle a `cannot_tell`, as a table of offsets and a page that
explains it.
"""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from wakeline.compute.device import prepare_cpu
from wakeline.judge.evidence import gather_evidence, modeller_for
from wakeline.judge.planning import Signal, design_test
from wakeline.logs import Dataset
from wakeline.plant.replay import Replay
from wakeline.report.plan_page import render_plan
from wakeline.training.inputs import PathLike, announce, read_inputs
from wakeline_core.errors import Refusal
from wakeline_core.files import write_together
from wakeline_core.job import Job

TEST_FILE, PLAN_FILE, PAGE_FILE = "test.csv", "plan.json", "plan.html"


class PlannedSignal(BaseModel):
    column: str
    on_set_point: bool
    size: float  # It goes this far up and down.
    mean_hold: float  # In steps.
    state: str
    usual_upset: float  # A standard deviation.
    largest_upset: float
    logged_deviation: float
    from_the_model: bool


class Plan(BaseModel):
    format_version: int = 1
    steps: int
    hours: float | None
    signals: list[PlannedSignal]
    warnings: list[str]


def plan(job: Job, out: PathLike, *, set_points: bool = False) -> Plan:
    """With `set_points`, the test steps those, for a control system that lets nothing be added to an output."""
    if job.simulator:
        raise Refusal("plan designs a test for a plant that has only logs. Remove [simulator].")
    inputs = read_inputs(job, Path(out))
    announce(inputs)
    prepare_cpu(threads=1)
    dataset = inputs.log.dataset
    # A test is designed from step responses, which only a replay gives.
    modeller = replace(modeller_for(inputs.log, job.judge.model_updates, inputs.device), families=(Replay.family,))
    signals = design_test(gather_evidence(modeller, None), set_points)
    steps, described = len(signals[0].offsets), [_described(signal, dataset) for signal in signals]
    warnings = [f.message for f in dataset.findings if f.kind in ("logged_too_slowly", "no_set_point")]
    hours = steps / dataset.steps_per_hour if dataset.steps_per_hour else None
    planned = Plan(steps=steps, hours=hours, signals=described, warnings=warnings)

    columns = dict.fromkeys(dataset.action_names, np.zeros(steps))
    columns |= {own.column: signal.offsets for own, signal in zip(described, signals, strict=True)}
    table = io.StringIO()
    csv.writer(table).writerow(f"'{name}" if name[0] in "=+-@\t\r" else name for name in columns)  # Or it is a formula.
    np.savetxt(table, np.column_stack(list(columns.values())), "%.6g", ",", "\r\n")
    files = {
        TEST_FILE: table.getvalue(),
        PLAN_FILE: planned.model_dump_json(indent=2),
        PAGE_FILE: render_plan(planned, signals),
    }
    write_together(Path(out), {name: text.encode() for name, text in files.items()})
    return planned


def _described(signal: Signal, dataset: Dataset) -> PlannedSignal:
    path, state = signal.path, dataset.transitions.state[:, : dataset.present_states]
    name, column = dataset.state_names[path.state], dataset.action_names[path.action]
    if signal.on_set_point and path.law:
        column = f"set point of {name}" if path.law.set_point is None else dataset.state_names[path.law.set_point]
    return PlannedSignal(
        column=column,
        on_set_point=signal.on_set_point,
        size=signal.size,
        mean_hold=signal.hold,
        state=name,
        usual_upset=signal.upset.std(),
        largest_upset=np.abs(signal.upset).max(),
        logged_deviation=(path.law.error(state) if path.law else state[:, path.state]).std(),
        from_the_model=path.is_known,
    )
