"""The job spec. It imports without torch, so a Lambda refuses a bad job before it costs money."""

import codecs
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from wakeline_core.errors import Refusal, listed, quoted, suggestion
from wakeline_core.strict import StrictModel


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _algorithm_name(value: Any) -> Any:
    return "".join(filter(str.isalnum, value.lower())) if isinstance(value, str) else value


def _as_items(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86_400}
_SECONDS |= {"day": 86_400, "week": 604_800}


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


def _is_encoding(name: str) -> str:
    try:
        b"a".decode(name, errors="replace")
    except LookupError:
        raise ValueError(f'{quoted(name)} is no encoding. Name one as in "cp1251" or "shift_jis".') from None
    return codecs.lookup(name).name


AlgorithmName = Literal["cql", "td3bc", "iql", "bc"]
DISCRETE_ALGORITHMS = ("cql", "bc")
Algorithm = Annotated[AlgorithmName, BeforeValidator(_algorithm_name)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_as_list)]
Duration = Annotated[float | str, AfterValidator(_is_positive)]
Objective = Literal["estimated_return", "td_mse"]


class LogsSpec(StrictModel):
    """Where the logs are and what their columns mean. RLlib's columns need no declaring."""

    path: Name
    states: Names | None = Field(None, min_length=1)
    next_states: Names | None = Field(None, min_length=1)
    external: Names | None = None
    reward: Name | None = None
    reward_row: Literal["same", "next"] = "same"
    episode: Name | None = None
    episode_period: Literal["month"] | Duration | None = None
    time: Name | tuple[Name, Name] | None = None
    terminal: Name | None = None
    time_limit: bool | None = None
    last_row_is_terminal: bool = False
    propensity: Name | None = None
    where: Name | None = None
    missing: Annotated[tuple[float | str, ...], BeforeValidator(_as_items)] | None = None
    hold: Duration | None = None
    max_gap: Duration | None = None
    period: Duration | None = None
    history: int = Field(0, ge=0, le=100)
    # For what a file cannot tell.
    columns: Names | None = None
    tag: Name | None = None
    value: Name | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Annotated[Literal["dmy", "mdy", "ymd"], BeforeValidator(_lower)] | None = None
    separator: str | None = Field(None, min_length=1, max_length=1, pattern='[^"\\r\\n]')
    encoding: Annotated[str, AfterValidator(_is_encoding)] | None = None

    @model_validator(mode="after")
    def _states_are_distinct(self) -> Self:
        repeated = {name for name in self.states or () if (self.states or ()).count(name) > 1}
        if repeated:
            raise ValueError(f"states lists {listed(sorted(repeated))} twice; list each column once.")
        if self.columns and len(set(self.columns)) < len(self.columns):
            raise ValueError("columns has a name twice; give each column its own.")
        if not self.time and (timed := [key for key in ("episode_period", "max_gap", "period") if getattr(self, key)]):
            raise ValueError(f"{timed[0]} needs time; name the column that holds it.")
        if self.period and (clash := [key for key in ("next_states", "propensity") if getattr(self, key)]):
            raise ValueError(f"{clash[0]} describes single rows, so it cannot go with period. Remove one of them.")
        return self


class ActionSpec(StrictModel):
    """One action column: limits, discrete values, or neither for the logged range."""

    min: float | tuple[float, ...] | None = None
    max: float | tuple[float, ...] | None = None
    values: tuple[float, ...] | None = Field(None, min_length=2)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.values is not None and (self.min is not None or self.max is not None):
            raise ValueError("give either min and max, or values, not both.")
        if self.min is not None and self.max is not None:
            lows = self.min if isinstance(self.min, tuple) else (self.min,)
            highs = self.max if isinstance(self.max, tuple) else (self.max,)
            if len(lows) == 1 or len(highs) == 1:
                lows, highs = (max(lows),), (min(highs),)
            if len(lows) != len(highs) or any(low >= high for low, high in zip(lows, highs, strict=True)):
                raise ValueError(f"min ({self.min}) must be below max ({self.max}).")
        return self


class TrainSpec(StrictModel):
    algorithm: Algorithm = "cql"
    training_iterations: int = Field(20, ge=1, le=1_000_000)
    updates_per_iteration: int = Field(256, ge=1, le=1_000_000)
    batch_size: int = Field(128, ge=1, le=16_384)
    number_of_layers: int = Field(2, ge=1, le=16)
    hidden_units: int = Field(64, ge=1, le=2048)
    sampled_actions: int = Field(2, ge=1, le=100)
    actor_learning_rate: float = Field(3e-3, gt=0)
    critic_learning_rate: float = Field(3e-3, gt=0)
    conservative_weight: float = Field(1.0, ge=0)
    lagrange_gap: float | None = None
    expectile: float = Field(0.8, ge=0.5, lt=1)
    dueling: bool = False
    discount: float = Field(0.97, ge=0, lt=1)
    target_update_rate: float = Field(0.02, gt=0, le=1)
    seed: int = Field(1, ge=0, lt=2**32)
    population: int | None = Field(None, ge=1, le=256)
    threads: int | None = Field(None, ge=1, le=1024)
    device: Annotated[Literal["auto", "cpu", "cuda"], BeforeValidator(_lower)] = "auto"
    precision: Annotated[Literal["auto", "float32", "bfloat16"], BeforeValidator(_lower)] = "auto"

    @model_validator(mode="after")
    def _lagrange_has_a_start(self) -> Self:
        if self.lagrange_gap is not None and self.conservative_weight == 0:
            raise ValueError("with lagrange_gap, conservative_weight is a starting value and must be above 0.")
        return self


class Range(StrictModel):
    """Searched on a log scale. Equal ends fix the value."""

    min: float = Field(gt=0)
    max: float = Field(gt=0)

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) must not be above max ({self.max}).")
        return self


def _as_range(value: Any) -> Any:
    if isinstance(value, Sequence) and not isinstance(value, str) and len(value) == 2:
        return {"min": value[0], "max": value[1]}
    return {"min": value, "max": value} if isinstance(value, int | float) else value


SearchRange = Annotated[Range, BeforeValidator(_as_range)]


class TuneSpec(StrictModel):
    minutes: float | None = Field(None, gt=0, le=43_200)
    candidates: int | None = Field(None, ge=1, le=10_000)
    algorithms: Annotated[tuple[Algorithm, ...], BeforeValidator(_as_list)] | None = Field(None, min_length=1)
    objective: Objective = "estimated_return"
    refine: bool = True
    critic_learning_rate: SearchRange = Range(min=3e-4, max=1e-2)
    conservative_weight: SearchRange = Range(min=0.05, max=10)
    actor_learning_rate: SearchRange | None = None

    @property
    def ranges(self) -> dict[str, Range]:
        """The searched `[train]` keys."""
        return {name: value for name, value in self if isinstance(value, Range)}

    @property
    def time_limit_minutes(self) -> float | None:
        """A count of candidates alone sets no limit, so that its result does not depend on the clock."""
        return 3.0 if self.minutes is None and self.candidates is None else self.minutes


class JudgeSpec(StrictModel):
    model_updates: int = Field(3000, ge=1, le=1_000_000)


class Job(StrictModel):
    format_version: Literal[1] = 1
    logs: LogsSpec
    actions: dict[Name, ActionSpec] = Field(default_factory=dict)
    train: TrainSpec = TrainSpec()
    tune: TuneSpec = TuneSpec()
    judge: JudgeSpec = JudgeSpec()

    @model_validator(mode="after")
    def _parts_are_distinct(self) -> Self:
        states = self.logs.states or ()
        if both := sorted(set(states) & set(self.actions)):
            raise ValueError(f"{listed(both)} is declared as a state and as an action. Remove it from the states.")
        for name in self.logs.external or ():
            if states and not {name, name.rpartition("[")[0]} & set(states):
                raise ValueError(f"[logs] external has {quoted(name)}, which is no state. {suggestion(name, states)}")
        return self

    def with_logs(self, **changes: object) -> Self:
        return self.model_copy(update={"logs": self.logs.model_copy(update=changes)})

    @property
    def discrete(self) -> bool:
        return bool(self.actions) and all(action.values for action in self.actions.values())

    @property
    def algorithms(self) -> tuple[str, ...]:
        """What `tune` searches. Cloning is always among them: it is the policy to beat."""
        chosen = self.tune.algorithms or (DISCRETE_ALGORITHMS if self.discrete else get_args(AlgorithmName))
        return tuple(dict.fromkeys([*chosen, "bc"]))

    def require_trainable(self) -> None:
        """Refuse what can be audited but not learned."""
        if not self.discrete and any(action.values for action in self.actions.values()):
            raise Refusal("[actions] mixes discrete and continuous actions. Give them all values, or all min and max.")
        if self.discrete and (unfit := {self.train.algorithm, *self.algorithms} - set(DISCRETE_ALGORITHMS)):
            raise Refusal(f"{listed(sorted(unfit))} needs continuous actions. For discrete ones, use cql or bc.")
        if self.train.algorithm == "bc" and self.tune.objective == "td_mse":
            raise Refusal('Cloning has no TD error to go by. Set [tune] objective to "estimated_return".')
        if self.logs.propensity and not self.discrete:
            raise Refusal("[logs] propensity is for discrete actions. Remove it, or declare the actions' values.")
