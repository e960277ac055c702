"""Holds the two forms in which a `PidLaw` is shown: the ideal one of a result, and that of the controller's own
faceplate.
"""

import math
from dataclasses import replace

import numpy as np

from wakeline.control.laws import Law, OnOffLaw, PidLaw
from wakeline.logs.dataset import Dataset
from wakeline_core.errors import rounded
from wakeline_core.job.controller import ControllerSpec
from wakeline_core.result import OnOffSettings, PidSettings


def settings_of(law: Law, dataset: Dataset) -> PidSettings | OnOffSettings:
    """Gives a law in the log's units and names, and a PID in the ideal form."""
    period, target = dataset.control_period or 1.0, law.target if law.set_point is None else None
    lowest, highest = (end if np.isfinite(end) else None for end in (law.lowest, law.highest))
    if isinstance(law, OnOffLaw):
        return OnOffSettings(
            raising=law.raising,
            lowering=law.lowering,
            raise_below=law.upper,
            lower_above=-law.lower,
            look_ahead=law.look_ahead * period or None,
            derivative_filter=law.derivative_filter * period or None if law.look_ahead else None,
            fixed_set_point=target,
            lowest_set_point=lowest,
            highest_set_point=highest,
        )
    assert isinstance(law, PidLaw)
    gain, stated = law.proportional, dataset.controllers.get(law.action)
    return PidSettings(
        gain=gain,
        integral_time=gain / law.integral * period if law.integral else None,
        derivative_time=law.derivative / gain * period or None,
        feed_forward={dataset.state_names[column]: value for column, value in law.feed_forward.items()},
        set_point_weight=law.set_point_weight,
        derivative_weight=law.derivative_weight,
        measurement_filter=law.measurement_filter * period or None,
        derivative_filter=law.derivative_filter * period or None,
        scan_time=stated.scan_time if stated and stated.scan_time and stated.scan_time < period else law.scan * period,
        fixed_set_point=target,
        lowest_set_point=lowest,
        highest_set_point=highest,
        bias=None if law.integral else law.bias,
        at_a_limit=law.at_a_limit,
    )


def with_faceplate(law: PidLaw, spec: ControllerSpec, dataset: Dataset, usual_sign: float) -> PidLaw:
    """Gives `law` the terms of a faceplate. `usual_sign` is the gain's, where neither `acting` nor p tells it."""
    assert spec.p
    seconds, period = _seconds(spec), dataset.control_period or 1.0
    gain, derivative = abs(100 / spec.p if spec.p_unit == "band" else spec.p), spec.d * seconds
    integral = spec.i and (spec.i * seconds if spec.i_unit == "time" else 60 / spec.i)
    if spec.form == "parallel":
        integral, derivative = spec.i and gain / spec.i * seconds, derivative / gain
    lag = derivative / spec.filter_ratio if spec.filter_ratio else spec.filter * seconds
    if spec.form == "series" and integral:
        factor = 1 + derivative / integral
        gain, integral, derivative = gain * factor, integral * factor, derivative / factor
    gain *= _scale(spec, dataset, law) * (
        -1 if spec.p < 0 or spec.acting == "direct" else 1 if spec.acting else usual_sign
    )
    return replace(
        law,
        proportional=gain,
        integral=integral and gain * period / integral,
        derivative=gain * derivative / period,
        derivative_filter=lag / period,
    )


def faceplate_of(law: PidLaw, dataset: Dataset) -> ControllerSpec | None:
    """Gives what to type into the job's controller, or None where its form has no such settings."""
    spec, ideal = dataset.controllers.get(law.action, ControllerSpec()), settings_of(law, dataset)
    assert isinstance(ideal, PidSettings)
    gain, seconds = abs(ideal.gain) / _scale(spec, dataset, law), _seconds(spec)
    integral, derivative = ideal.integral_time or 0.0, ideal.derivative_time or 0.0
    if integral < 0 or (spec.form == "series" and integral and 4 * derivative > integral):
        return None
    if spec.form == "series" and integral:
        factor = (1 + math.sqrt(1 - 4 * derivative / integral)) / 2
        gain, integral, derivative = gain * factor, integral * factor, derivative / factor
    i, d = integral and (integral / seconds if spec.i_unit == "time" else 60 / integral), derivative / seconds
    if spec.form == "parallel":
        i, d = i and gain / i, gain * d
    values = {"p": 100 / gain if spec.p_unit == "band" else gain, "i": i, "d": d, "filter_ratio": None}
    values |= {"filter": (ideal.derivative_filter or 0.0) / seconds * bool(d)}
    return spec.model_copy(update=values | {"acting": "direct" if ideal.gain < 0 else "reverse"})


def faceplate_text(spec: ControllerSpec, dataset: Dataset) -> str:
    second = "s" if dataset.steps_per_hour else "time unit" if dataset.control_period else "row"
    unit, parallel = second if spec.time_unit == "s" else spec.time_unit, spec.form == "parallel"
    p, i, d, lag = map(rounded, (spec.p or 0.0, spec.i, spec.d, spec.filter))
    terms = [f"band {p}%" if spec.p_unit == "band" else f"P {p}" + " %/%" * bool(spec.span)]
    units = unit if unit == spec.time_unit else f"{unit}s"
    integral = f"{i} {units}" if spec.i_unit == "time" else f"{i} repeats/min"
    terms += [f"I {i} /{unit}" if parallel else f"I {integral}"] * bool(spec.i)
    terms += [f"D {d} {units}"] * bool(spec.d) + [f"filter {lag} {units}"] * bool(spec.filter)
    return f"{', '.join(terms)} ({spec.form} form, {spec.acting} acting)"


def _seconds(spec: ControllerSpec) -> float:
    return 60.0 if spec.time_unit == "min" else 1.0


def _scale(spec: ControllerSpec, dataset: Dataset, law: Law) -> float:
    """Converts a gain in % for each % to the log's units."""
    return float(dataset.action_max[law.action] - dataset.action_min[law.action]) / spec.span if spec.span else 1.0
