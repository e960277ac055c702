"""Holds the job spec. It imports without torch, so a Lambda refuses a bad job before it costs money."""

import functools
import importlib.util
import pkgutil
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from wakeline_core.errors import listed, quoted, suggestion
from wakeline_core.job.logs import ActionSpec, LimitSpec, LogsSpec
from wakeline_core.job.online import ClusterSpec, DemonstrationsSpec, OnlineSpec, SimulatorSpec
from wakeline_core.job.presets import PRESETS, PresetName
from wakeline_core.job.service import ServiceSpec
from wakeline_core.job.strict import Name, StrictModel, as_list, lower_case


def _algorithm_name(value: Any) -> Any:
    is_built_in = isinstance(value, str) and ":" not in value
    return "".join(filter(str.isalnum, value.lower())) if is_built_in else value


def _reference(text: str) -> str:
    module, _, name = (part.strip() for part in text.rpartition(":"))
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise ValueError(f'found {quoted(text)}, but it should be "module:Class", for a file module.py beside the job.')
    return f"{module}:{name}"


def _known_algorithm(name: str) -> str:
    if ":" in name:
        return _reference(name)
    if (known := built_in_algorithms()) and name not in known:
        raise ValueError(f'found {quoted(name)}, but it should be one of {listed(known)}, or your own "module:Class".')
    return name


@functools.cache
def built_in_algorithms() -> list[str]:
    """Lists the trainer's learners by their files, which needs no torch. A function without the trainer has none."""
    package = importlib.util.find_spec("wakeline")
    folders = [f"{folder}/policies/learners" for folder in (package and package.submodule_search_locations) or ()]
    return [module.name for module in pkgutil.iter_modules(folders)]


# What `tune` searches.
CONTINUOUS_ALGORITHMS, DISCRETE_ALGORITHMS = ("cql", "td3bc", "iql", "rebrac", "bc"), ("cql", "iql", "bc")
Algorithm = Annotated[str, BeforeValidator(_algorithm_name), AfterValidator(_known_algorithm)]
Objective = Literal["estimated_return", "td_mse", "validation_actor_loss"]


class TrainSpec(StrictModel):
    algorithm: Algorithm = "cql"
    training_iterations: int = Field(20, ge=0, le=1_000_000)
    updates_per_iteration: int = Field(256, ge=1, le=1_000_000)
    batch_size: int = Field(128, ge=1, le=16_384)
    number_of_layers: int = Field(2, ge=1, le=16)
    hidden_units: int = Field(64, ge=1, le=2048)
    network: Annotated[Literal["dense", "recurrent"], BeforeValidator(lower_case)] = "dense"
    sampled_actions: int = Field(2, ge=1, le=100)
    actor_learning_rate: float = Field(3e-3, gt=0)
    critic_learning_rate: float = Field(3e-3, gt=0)
    conservative_weight: float = Field(1.0, ge=0)
    lagrange_gap: float | None = None
    expectile: float = Field(0.8, ge=0.5, lt=1)
    dueling: bool = False
    double_q: bool = True
    kl_coefficient: float = Field(0.3, ge=0)
    passes: int = Field(10, ge=1, le=1000)
    entropy_weight: float = Field(0.0, ge=0)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    clip_range: float = Field(0.2, gt=0, le=1)
    gradient_clip: float | None = Field(None, gt=0)
    value_clip: float | None = Field(None, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    teacher_weight: float = Field(0.0, ge=0)
    discount: float = Field(0.97, ge=0, lt=1)
    target_update_rate: float = Field(0.02, gt=0, le=1)
    target_every: int | None = Field(None, ge=1)
    seed: int = Field(1, ge=0, lt=2**32)
    population: int | None = Field(None, ge=1, le=256)
    threads: int | None = Field(None, ge=1, le=1024)
    device: Annotated[Literal["auto", "cpu", "cuda"], BeforeValidator(lower_case)] = "auto"
    precision: Annotated[Literal["auto", "float32", "bfloat16"], BeforeValidator(lower_case)] = "auto"
    preset: Annotated[PresetName, BeforeValidator(lower_case)] | None = None
    schedule: Annotated[Literal["inverse", "cosine", "constant"], BeforeValidator(lower_case)] = "inverse"
    best_share: float = Field(1.0, gt=0, le=1)  # Of the transitions: those of the best episodes are learned from.
    start_from_clone: bool = False
    critic_penalty: float = Field(0.01, ge=0)
    encoder: Annotated[str, AfterValidator(_reference)] | None = None
    settings: dict[str, JsonValue] = Field(default_factory=dict)  # Of a user's own learner.
    code_path: str | None = Field(None, min_length=1)  # Where the user's own modules are.

    @property
    def length(self) -> int:
        """Returns the length of a full offline training, in updates."""
        return self.training_iterations * self.updates_per_iteration

    @classmethod
    def explain_unknown(cls, key: str) -> str | None:
        return (
            "every learner, PPO included, is PyTorch alone: there is no tf or tf2. Remove framework."
            if key == "framework"
            else None
        )

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.lagrange_gap is not None and self.conservative_weight == 0:
            raise ValueError("with lagrange_gap, conservative_weight is a starting value and must be above 0.")
        if self.encoder and self.network != "dense":
            raise ValueError("an encoder takes the place of the recurrent network. Remove network, or encoder.")
        if keys := sorted(set(self.settings) & set(TrainSpec.model_fields)):
            raise ValueError(f"settings has {listed(keys)}, which is a key of [train] itself. Set it there.")
        return self


class Range(StrictModel):
    """This range is searched on a log scale. Equal ends fix the value."""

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
    algorithms: Annotated[tuple[Algorithm, ...], BeforeValidator(as_list)] | None = Field(None, min_length=1)
    objective: Objective = "estimated_return"
    refine: bool = True
    bad_days: float = Field(0.0, ge=0, le=1)  # The weight of the worst tenth of the returns, beside their mean.
    critic_learning_rate: SearchRange = Range(min=3e-4, max=1e-2)
    conservative_weight: SearchRange = Range(min=0.05, max=10)
    actor_learning_rate: SearchRange | None = None
    discount: SearchRange | None = None
    kl_coefficient: SearchRange | None = None
    passes: SearchRange | None = None

    @model_validator(mode="after")
    def _ranges_hold_allowed_values(self) -> Self:
        if self.discount and self.discount.max >= 1:
            raise ValueError("discount must stay below 1.")
        if self.passes and (self.passes.min % 1 or self.passes.max % 1 or self.passes.max > 1000):
            raise ValueError("passes takes whole numbers, up to 1000.")
        return self

    @property
    def ranges(self) -> dict[str, Range]:
        """Returns the searched `[train]` keys."""
        return {name: value for name, value in self if isinstance(value, Range)}

    @property
    def time_limit_minutes(self) -> float | None:
        """A count of candidates alone sets no limit, so that its result does not depend on the clock."""
        return 3.0 if self.minutes is None and self.candidates is None else self.minutes


class JudgeSpec(StrictModel):
    model_updates: int = Field(3000, ge=1, le=1_000_000)
    verdict: bool = True  # Without one, `train` fits no model at all.


NO_LOGS = LogsSpec.model_construct(path="")
PPO_RANGES = {
    "actor_learning_rate": Range(min=1e-3, max=1e-2),
    "discount": Range(min=0.8, max=0.99),
    "kl_coefficient": Range(min=0.3, max=1),
    "passes": Range(min=10, max=50),
}
CLONING_RANGE = Range(min=3e-4, max=1e-2)  # Of its one setting, the actor's learning rate.
# Where they differ from TrainSpec's.
ALGORITHM_DEFAULTS: dict[str, dict[str, object]] = {
    "dqn": {"discount": 0.99, "batch_size": 256, "critic_learning_rate": 1e-3, "target_every": 100},
    "ppo": {"discount": 0.99, "batch_size": 256, "actor_learning_rate": 1e-3},
}


class Job(StrictModel):
    format_version: Literal[1] = 1
    logs: LogsSpec = NO_LOGS
    actions: dict[Name, ActionSpec] = Field(default_factory=dict)
    limits: dict[Name, LimitSpec] = Field(default_factory=dict, max_length=32)
    train: TrainSpec = TrainSpec()
    tune: TuneSpec = TuneSpec()
    judge: JudgeSpec = JudgeSpec()
    simulator: SimulatorSpec | None = None
    demonstrations: DemonstrationsSpec | None = None
    online: OnlineSpec = OnlineSpec()
    cluster: ClusterSpec = ClusterSpec()
    service: ServiceSpec = ServiceSpec()

    @model_validator(mode="before")
    @classmethod
    def _with_the_algorithms_defaults(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(train := data.get("train"), dict):
            preset = PRESETS.get(str(lower_case(train.get("preset"))), {})
            defaults = ALGORITHM_DEFAULTS.get(str(_algorithm_name(train.get("algorithm"))), {}) | preset
            if "target_update_rate" in train:
                defaults.pop("target_every", None)
            return data | {"train": defaults | train}
        return data

    @model_validator(mode="after")
    def _has_something_to_learn_from(self) -> Self:
        if not self.has_logs and not self.simulator:
            raise ValueError("logs is missing; set it, or name a [simulator].")
        if not self.train.training_iterations and not self.simulator:
            raise ValueError("train.training_iterations is 0, which only a job with a [simulator] can have. Raise it.")
        return self

    @model_validator(mode="after")
    def _parts_are_distinct(self) -> Self:
        states = self.logs.states or ()
        if both := sorted(set(states) & set(self.actions)):
            raise ValueError(f"{listed(both)} is declared as a state and as an action. Remove it from the states.")
        if both := [a.test_signal for a in self.actions.values() if a.test_signal in (*states, *self.actions)]:
            raise ValueError(f"{listed(both)} is a test_signal, so it can be no state or action. Remove it there.")
        for name in self.logs.external or ():
            if states and not {name, name.rpartition("[")[0]} & set(states):
                raise ValueError(f"[logs] external has {quoted(name)}, which is no state. {suggestion(name, states)}")
        return self

    def document(self) -> dict[str, Any]:
        """Returns the keys that were set, as a job file holds them."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def with_logs(self, **changes: object) -> Self:
        return self.model_copy(update={"logs": self.logs.model_copy(update=changes)})

    def with_train(self, **changes: object) -> Self:
        return self.model_copy(update={"train": self.train.model_copy(update=changes)})

    def with_simulator(self, **changes: object) -> Self:
        assert self.simulator
        return self.model_copy(update={"simulator": self.simulator.model_copy(update=changes)})

    def on_hosts(self, count: int) -> Self:
        return self.model_copy(update={"cluster": self.cluster.model_copy(update={"instance_count": count})})

    @property
    def has_logs(self) -> bool:
        return bool(self.logs.path)

    @property
    def has_memory(self) -> bool:
        """Says whether its policy takes `last_action` and `memory` beside the state."""
        return self.logs.history == "auto" or any(a.max_change or a.min_hold for a in self.actions.values())

    @property
    def has_masks(self) -> bool:
        return any(action.mask for action in self.actions.values())

    @property
    def stacked_steps(self) -> int:
        """Returns how many earlier steps the state itself holds."""
        return 0 if self.has_memory else int(self.logs.history)

    @property
    def offline_iterations(self) -> int:
        return self.train.training_iterations if self.has_logs or self.demonstrations else 0

    @property
    def online_rounds(self) -> int:
        return self.online.rounds if self.simulator and self.train.algorithm != "bc" else 0

    @property
    def steps_per_round(self) -> int:
        return self.online.steps_per_round or (4000 if self.train.algorithm == "ppo" else 1000)

    @property
    def objective(self) -> str:
        return "mean_return" if self.simulator else self.tune.objective

    @property
    def ranges(self) -> dict[str, Range]:
        """Returns the `[train]` keys that a tuner searches."""
        if self.train.algorithm == "ppo":
            return {name: self.tune.ranges.get(name, usual) for name, usual in PPO_RANGES.items()}
        if self.train.algorithm == "bc" and not self.tune.algorithms:
            return {"actor_learning_rate": self.tune.actor_learning_rate or CLONING_RANGE}
        unused = {"conservative_weight"} if self.train.algorithm == "dqn" and not self.offline_iterations else set()
        return {name: span for name, span in self.tune.ranges.items() if name not in unused}

    @property
    def discrete(self) -> bool:
        return bool(self.actions) and all(action.values for action in self.actions.values())

    @property
    def algorithms(self) -> tuple[str, ...]:
        """Returns what `tune` searches. Cloning is always among them: it is the policy to beat."""
        if self.tune.objective == "validation_actor_loss":
            return ("bc",)
        usual = DISCRETE_ALGORITHMS if self.discrete else CONTINUOUS_ALGORITHMS
        chosen = self.tune.algorithms or ((self.train.algorithm,) if self._trains_one_learner else usual)
        return tuple(dict.fromkeys([*chosen, "bc"]))

    @property
    def searches_laws(self) -> bool:
        """A job that names its learners or an encoder, or picks by a loss, has asked for a learner."""
        asks_for_a_learner = self.tune.algorithms or self.train.encoder or self.tune.objective != "estimated_return"
        return not (asks_for_a_learner or self._trains_one_learner or self.has_masks)  # A law keeps no mask.

    @property
    def _trains_one_learner(self) -> bool:
        return self.train.algorithm == "dqn" or ":" in self.train.algorithm

    @property
    def own_code(self) -> list[str]:
        """Lists the user's own encoder and learners, each as "module:Class"."""
        named = [self.train.encoder or "", self.train.algorithm, *(self.tune.algorithms or ())]
        return [name for name in dict.fromkeys(named) if ":" in name]
