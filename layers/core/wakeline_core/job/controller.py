"""A PID's settings as its faceplate has them, and their ideal form."""

import math
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from wakeline_core.errors import rounded
from wakeline_core.job.strict import Name, StrictModel


class Ideal(NamedTuple):
    """In the log's units. A time of 0 is a term that is absent."""

    gain: float
    integral_time: float
    derivative_time: float
    derivative_filter: float = 0.0


class ControllerSpec(StrictModel):
    form: Literal["ideal", "parallel", "series"] = "ideal"
    p_unit: Literal["gain", "band"] = "gain"
    i_unit: Literal["time", "repeats_per_minute"] = "time"  # In the parallel form, i and d are gains.
    time_unit: Literal["s", "min"] = "s"
    span: float | None = Field(None, gt=0)  # Of the measurement. With it, a gain is in % for each %.
    acting: Literal["reverse", "direct"] | None = None  # Direct: the output rises with the measurement.
    p: float | None = None
    i: float = Field(0.0, ge=0)
    d: float = Field(0.0, ge=0)
    filter: float = Field(0.0, ge=0)  # The derivative's time constant,
    filter_ratio: float | None = Field(None, gt=0)  # or N, which the derivative time is divided by to give it.
    scan_time: float | None = Field(None, gt=0)  # In seconds.
    measurement: Name | None = None
    set_point: Name | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.p == 0 or (self.p is None and (self.i or self.d)):
            raise ValueError("give p, the gain or the band. It cannot be 0.")
        if self.p_unit == "band" and not self.span:
            raise ValueError("a proportional band is a share of the measurement's span. Give span.")
        if self.form == "parallel" and self.i_unit != "time":
            raise ValueError("in the parallel form i is a gain. Remove i_unit, and give time_unit.")
        if self.filter and self.filter_ratio:
            raise ValueError("give filter or filter_ratio, not both.")
        if self.acting == "reverse" and (self.p or 0) < 0:
            raise ValueError("a p below 0 means direct acting. Remove acting, or the sign.")
        return self

    @property
    def _seconds(self) -> float:
        return 60.0 if self.time_unit == "min" else 1.0

    def _scale(self, output_span: float) -> float:
        return output_span / self.span if self.span else 1.0

    def ideal(self, output_span: float, usual_sign: float) -> Ideal:
        """`usual_sign` is the gain's where neither `acting` nor p tells it."""
        assert self.p
        gain, derivative = abs(100 / self.p if self.p_unit == "band" else self.p), self.d * self._seconds
        integral = self.i and (self.i * self._seconds if self.i_unit == "time" else 60 / self.i)
        if self.form == "parallel":
            integral, derivative = self.i and gain / self.i * self._seconds, derivative / gain
        lag = derivative / self.filter_ratio if self.filter_ratio else self.filter * self._seconds
        if self.form == "series" and integral:
            factor = 1 + derivative / integral
            gain, integral, derivative = gain * factor, integral * factor, derivative / factor
        sign = -1 if self.p < 0 or self.acting == "direct" else 1 if self.acting else usual_sign
        return Ideal(sign * gain * self._scale(output_span), integral, derivative, lag)

    def typed(self, ideal: Ideal, output_span: float) -> Self | None:
        """None where the series form has no such controller."""
        gain, integral, derivative = abs(ideal.gain) / self._scale(output_span), *ideal[1:3]
        if integral < 0 or (self.form == "series" and integral and 4 * derivative > integral):
            return None
        if self.form == "series" and integral:
            factor = (1 + math.sqrt(1 - 4 * derivative / integral)) / 2
            gain, integral, derivative = gain * factor, integral * factor, derivative / factor
        i, d = (
            integral and (integral / self._seconds if self.i_unit == "time" else 60 / integral),
            derivative / self._seconds,
        )
        if self.form == "parallel":
            i, d = i and gain / i, gain * d
        values = {"p": 100 / gain if self.p_unit == "band" else gain, "i": i, "d": d, "filter_ratio": None}
        values |= {"filter": ideal.derivative_filter / self._seconds * bool(d)}
        return self.model_copy(update=values | {"acting": "direct" if ideal.gain < 0 else "reverse"})

    def text(self, second: str) -> str:
        """`second` is what stands for one in the log: a row, if that has no clock."""
        unit, parallel = second if self.time_unit == "s" else self.time_unit, self.form == "parallel"
        p, i, d, lag = map(rounded, (self.p or 0.0, self.i, self.d, self.filter))
        terms = [f"band {p}%" if self.p_unit == "band" else f"P {p}" + " %/%" * bool(self.span)]
        units = unit if unit == self.time_unit else f"{unit}s"
        integral = f"{i} {units}" if self.i_unit == "time" else f"{i} repeats/min"
        terms += [f"I {i} /{unit}" if parallel else f"I {integral}"] * bool(self.i)
        terms += [f"D {d} {units}"] * bool(self.d) + [f"filter {lag} {units}"] * bool(self.filter)
        return f"{', '.join(terms)} ({self.form} form, {self.acting} acting)"
