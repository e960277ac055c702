"""Holds a PID's settings as its faceplate has them. `wakeline/control/forms.py` converts them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from wakeline_core.job.strict import Name, StrictModel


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
