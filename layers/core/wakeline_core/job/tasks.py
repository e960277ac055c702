"""Holds the built-in simulators, as a job declares them. The launcher checks these without importing one."""

import datetime
import re
import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from wakeline_core.errors import quoted, suggestion
from wakeline_core.job.dialect import Dialect
from wakeline_core.job.strict import Names, StrictModel

MOST_MARKET_MINUTES = 10**8  # Symbols times days times the minutes of a session.
MarketColumn = Literal[
    "symbol", "date", "time", "open", "high", "low", "close", "vwap", "volume", "side", "amount", "quantity", "end"
]


class TaskArguments(StrictModel):
    def data_problem(self, data: Mapping[str, str]) -> str | None:
        """Returns what is wrong with `[simulator.data]`, given these arguments."""
        return None

    def rules(self, data: Mapping[str, str]) -> tuple[str, ...]:
        """Returns the policies that the simulator has built in."""
        return ()


def session_minutes(spans: tuple[str, ...]) -> list[int]:
    """Returns the minutes of the day, from spans such as "09:30-16:00"."""
    minutes: list[int] = []
    for span in spans:
        match = re.fullmatch(r"\s*(\d\d?):([0-5]\d)\s*[-\u2013]\s*(\d\d?):([0-5]\d)\s*", span)
        start, end = (60 * int(match[at]) + int(match[at + 1]) for at in (1, 3)) if match else (0, 0)
        if not max(minutes, default=-1) < start < end <= 24 * 60:
            raise ValueError(f'{quoted(span)} is no span of one day. Write them in order, as in "09:30-16:00".')
        minutes += range(start, end)
    return minutes


def _is_session(spans: tuple[str, ...]) -> tuple[str, ...]:
    session_minutes(spans)
    return spans


def _is_time_zone(name: str) -> str:
    if name not in (known := zoneinfo.available_timezones()):
        raise ValueError(f"{quoted(name)} is no time zone. {suggestion(name, sorted(known))}")
    return name


class GeneratedMarket(StrictModel):
    symbols: int = Field(20, ge=1, le=1000)
    days: int = Field(500, ge=3, le=10_000)
    signal: float = Field(0.0, ge=0, le=1)
    volatility: float = Field(0.02, gt=0, le=0.2)
    seed: int = Field(0, ge=0)


class ExecutionArguments(TaskArguments, Dialect):
    generate: GeneratedMarket | None = None
    columns: dict[MarketColumn, str] = Field(default_factory=dict)
    time_zone: Annotated[str, AfterValidator(_is_time_zone)] | None = None
    session: Annotated[Names, AfterValidator(_is_session)] | None = Field(None, min_length=1)
    bar_time: Literal["start", "end"] = "start"
    decision_minutes: int = Field(30, ge=1, le=1440)
    observed_bars: int = Field(3, ge=1, le=60)
    remainder: Literal["last_minute", "last_interval"] = "last_minute"
    volume_cap: float | None = Field(None, gt=0, le=1)
    order_size: float = Field(0.01, gt=0, le=1)
    reward: Literal["arrival", "twap", "vwap", "sparse"] = "arrival"
    penalty: float = Field(100.0, ge=0, le=1e6)
    urgency: float = Field(2.0, gt=0, le=50)
    validation_from: datetime.date | None = None
    test_from: datetime.date | None = None

    @model_validator(mode="after")
    def _dates_are_in_order(self) -> Self:
        if self.validation_from and self.test_from and self.validation_from >= self.test_from:
            raise ValueError("validation_from must be before test_from.")
        return self

    def data_problem(self, data: Mapping[str, str]) -> str | None:
        if ("bars" in data) == bool(self.generate):
            return "give either [simulator.data] bars, or [simulator.arguments] generate for a made-up market."
        changed = set(self.model_dump(exclude_defaults=True))
        if self.generate and (idle := changed & {"session", "bar_time"}):
            return f"{min(idle)} describes bars, and a generated market has its own. Remove it."
        if "order_size" in changed and "orders" in data:
            return "order_size sizes made orders, and [simulator.data] orders gives their amounts. Remove it."
        about_files = changed & {"columns", "time_zone", *Dialect.model_fields}
        if about_files and not data:
            return f"{min(about_files)} describes files, and [simulator.data] names none. Remove it."
        if "fills" in data and "orders" not in data:
            return "[simulator.data] fills needs the orders that they filled. Name those in orders."
        return None

    def rules(self, data: Mapping[str, str]) -> tuple[str, ...]:
        return ("twap", "vwap", "almgren-chriss", "best-fixed", "hindsight", *["logged"] * ("fills" in data))


class RailwayArguments(TaskArguments):
    width: int = Field(25, ge=20, le=200)
    height: int = Field(25, ge=20, le=200)
    trains: int = Field(5, ge=1, le=200)
    cities: int = Field(4, ge=2, le=50)
    rails_between_cities: int = Field(2, ge=1, le=4)
    rail_pairs_in_city: int = Field(2, ge=1, le=4)
    tree_depth: int = Field(2, ge=1, le=3)
    prediction_steps: int = Field(30, ge=1, le=500)

    def rules(self, data: Mapping[str, str]) -> tuple[str, ...]:
        return "expert", "forward", "random"


@dataclass(frozen=True)
class TaskSpec:
    implementation: str  # As "module:Class".
    arguments: type[TaskArguments]
    defaults: dict[str, Any]  # Where they differ from `[simulator]`'s own.
    data: tuple[str, ...] = ()  # The keys that `[simulator.data]` may have.
    extra: str | None = None  # That it needs installed.
    files: tuple[str, ...] = ()  # That its test writes beside the result.


TASKS = {
    "order-execution": TaskSpec(
        "wakeline.simulators.execution.task:Execution",
        ExecutionArguments,
        {"copies": 256, "validation_episodes": 100_000, "test_episodes": 100_000},
        data=("bars", "orders", "fills"),
        files=("res.json", "test-orders.csv", "test-minutes.parquet"),
    ),
    "railway": TaskSpec(
        "wakeline.simulators.railway.task:Railway", RailwayArguments, {"test_episodes": 50}, extra="flatland"
    ),
}
