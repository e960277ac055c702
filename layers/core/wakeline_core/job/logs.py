"""Holds the job's sections for the logs and their actions."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from wakeline_core.errors import listed, quoted
from wakeline_core.job.controller import ControllerSpec
from wakeline_core.job.dialect import Dialect
from wakeline_core.job.strict import Name, Names, StrictModel
from wakeline_core.names import loosely


def _as_items(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


MOST_CATEGORIES = 100  # Each name is an input of its own to every model.
_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86_400}
_SECONDS |= {"us": 1e-6, "ns": 1e-9, "day": 86_400, "week": 604_800}


def seconds(duration: float | str) -> float:
    """A number is in the time column's own unit, which for timestamps is the second."""
    if not isinstance(duration, str):
        return duration
    match = re.fullmatch(r"([0-9]*\.?[0-9]+)? ?([a-z]+)", duration.strip().lower())
    unit = match and (_SECONDS.get(match[2]) or _SECONDS.get(match[2].removesuffix("s")))
    if not match or not unit:
        raise ValueError(f'{quoted(duration)} is no duration. Write one as in "30s", "5min", "8h" or "1d".')
    return float(match[1] or 1) * unit


def _is_positive(duration: float | str) -> float | str:
    if seconds(duration) <= 0:
        raise ValueError("a duration must be above 0.")
    return duration


Duration = Annotated[float | str, AfterValidator(_is_positive)]


def _is_history(value: Any) -> Any:
    value = value.strip().lower() if isinstance(value, str) else value
    try:
        fits = value == "auto" or (0 <= float(value) <= 100 and float(value).is_integer())
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise ValueError(f'found {quoted(value)}, but it should be "auto", or a whole number from 0 to 100.')
    return value


class LogsSpec(Dialect):
    """Holds where the logs are and what their columns mean. RLlib's columns need no declaring."""

    path: Name
    more_paths: Names = ()  # The rest of a `path` that is a list.
    states: Names | None = Field(None, min_length=1)
    next_states: Names | None = Field(None, min_length=1)
    external: Names | None = None
    reward: Name | None = None
    reward_row: Literal["same", "next"] = "same"
    episode: Name | None = None
    agent: Name | None = None
    episode_period: Literal["month"] | Duration | None = None
    time: Name | tuple[Name, Name] | None = None
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d"] | None = None
    terminal: Name | None = None
    time_limit: bool | None = None
    last_row_is_terminal: bool = False
    propensity: Name | None = None
    where: Name | None = None
    missing: Annotated[tuple[float | str, ...], BeforeValidator(_as_items)] | None = None
    hold: Duration | None = None
    max_gap: Duration | None = None
    period: Duration | None = None
    history: Annotated[int | Literal["auto"], BeforeValidator(_is_history)] = 0
    categories: dict[Name, Annotated[Names, Field(min_length=2, max_length=MOST_CATEGORIES)]] = Field(
        default_factory=dict
    )
    angles: dict[Name, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)  # Each with its full turn.
    ignore: Names | None = None
    # For what a file cannot tell.
    columns: Names | None = None
    tag: Name | None = None
    value: Name | None = None
    good_quality: (
        Annotated[tuple[str, ...], BeforeValidator(lambda codes: tuple(map(str, _as_items(codes))))] | None
    ) = None
    decisions_of: Name | None = None  # The named job whose records are read, of those that a deployment served.

    @model_validator(mode="before")
    @classmethod
    def _path_may_be_a_list(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(paths := data.get("path"), list) and paths:
            return data | {"path": paths[0], "more_paths": paths[1:]}
        return data

    @model_validator(mode="before")
    @classmethod
    def _categories_are_states(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(named := data.get("categories"), dict) and data.get("states"):
            states = list(_as_items(data["states"]))
            return data | {"states": states + [name for name in named if name not in states]}
        return data

    @model_validator(mode="after")
    def _categories_are_distinct(self) -> Self:
        for state, names in self.categories.items():
            if not self.states:
                raise ValueError("categories needs states; list them.")
            if len(set(map(loosely, names))) < len(names):
                raise ValueError(f"categories lists a name of {quoted(state)} twice. Case and spaces do not count.")
        return self

    @model_validator(mode="after")
    def _states_are_distinct(self) -> Self:
        repeated = {name for name in self.states or () if (self.states or ()).count(name) > 1}
        if repeated:
            raise ValueError(f"states lists {listed(sorted(repeated))} twice; list each column once.")
        if strays := [name for name in self.angles if name not in (self.states or ())]:
            raise ValueError(f"angles names {listed(strays)}, but each should be one of states.")
        if self.angles and self.next_states:
            raise ValueError("angles follows a state from row to row, so it cannot go with next_states.")
        if self.columns and len(set(self.columns)) < len(self.columns):
            raise ValueError("columns has a name twice; give each column its own.")
        if self.agent and self.agent == self.episode:
            raise ValueError("agent and episode name the same column. Remove agent.")
        if not self.time and (
            timed := [key for key in ("episode_period", "max_gap", "period", "time_unit") if getattr(self, key)]
        ):
            raise ValueError(f"{timed[0]} needs time; name the column that holds it.")
        if self.period and (clash := [key for key in ("next_states", "propensity") if getattr(self, key)]):
            raise ValueError(f"{clash[0]} describes single rows, so it cannot go with period. Remove one of them.")
        return self


class ActionSpec(StrictModel):
    """Declares one action column: limits, discrete values, or neither for the logged range."""

    min: float | tuple[float, ...] | None = None
    max: float | tuple[float, ...] | None = None
    values: tuple[float, ...] | None = Field(None, min_length=2)
    max_change: float | None = Field(None, gt=0)  # From one step to the next.
    min_hold: int | None = Field(None, ge=1, le=1_000_000)  # Steps from one switch to the next.
    move_cost: float = Field(0.0, ge=0)  # Reward, for each unit that it moves.
    test_signal: Name | None = None  # The column of what a test added to the controller's output.
    controller: ControllerSpec | None = None
    # For each of the values, the column that is 1 where it is allowed, or "" for always; or one list-valued column.
    mask: Annotated[tuple[str, ...], BeforeValidator(_as_items)] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.values is not None and (self.min is not None or self.max is not None):
            raise ValueError("give either min and max, or values, not both.")
        if self.values is not None and self.max_change is not None:
            raise ValueError("max_change is for a continuous action. Remove it, or give min and max.")
        if self.values is not None and self.test_signal:
            raise ValueError("test_signal is for a continuous action. Step the set point instead.")
        if self.values is not None and self.controller:
            raise ValueError("controller describes a PID, whose action is continuous. Remove it, or give min and max.")
        if self.mask and (self.values is None or len(self.mask) not in (1, len(self.values))):
            raise ValueError("mask needs values, and a column for each of them or one list-valued column.")
        if self.values is None and self.min_hold is not None:
            raise ValueError("min_hold is for an action that switches. Give its values, or use max_change.")
        if self.min is not None and self.max is not None:
            lows = self.min if isinstance(self.min, tuple) else (self.min,)
            highs = self.max if isinstance(self.max, tuple) else (self.max,)
            if len(lows) == 1 or len(highs) == 1:
                lows, highs = (max(lows),), (min(highs),)
            if len(lows) != len(highs) or any(low >= high for low, high in zip(lows, highs, strict=True)):
                raise ValueError(f"min ({self.min}) must be below max ({self.max}).")
        return self


class LimitSpec(StrictModel):
    """Declares a limit on a state, or on an expression of the states and actions."""

    min: float | None = None
    max: float | None = None
    share: float = Field(0.01, ge=0, lt=1)  # Of the steps, that may pass it.

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both.")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min ({self.min}) must be below max ({self.max}).")
        return self
