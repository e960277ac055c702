"""Holds the policy file's description of itself, and running it on onnxruntime."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, JsonValue, ValidationError

from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.names import spelling

POLICY_FILE = "policy.onnx"
METADATA_KEY = "wakeline"
MONITOR_KEY = "wakeline.monitor"  # In a loop's policy that has no memory: its sensor checks, as ONNX in base 64.
TRUSTED_SPANS = 5  # A reading further than this beyond its logged range is taken for a fault.
OVERTRAVEL = 0.1  # Of an action's range. Control systems let an output pass its limits by up to 7%.
WIDEST_MEMORY = 16_384  # Far above any of ours. A replay keeps one for each of its lanes.

# States [rows, states] to actions [rows, actions].
Actor = Callable[[np.ndarray], np.ndarray]


class Lineage(BaseModel):
    """Holds what a policy knows of the simulator that it was trained in."""

    state_arguments: dict[str, JsonValue] = {}  # Those that give a state its meaning.
    seen_until: dict[str, str] = {}  # For each source of dated data: the last date that it learned or was picked on.


class PolicyInfo(BaseModel):
    """This description is stored as JSON in the ONNX file's metadata."""

    format_version: Literal[1] = 1
    algorithm: str
    states: list[str]
    actions: list[str]
    action_min: list[float]
    action_max: list[float]
    # The keys of [logs] that turn raw rows into `states`, if they are more than one row's columns.
    logs: dict[str, JsonValue] = {}
    action_values: dict[str, list[float]] = {}  # For discrete actions.
    control_period: float | None = None  # In the unit of the log's time column; seconds, for timestamps.
    period_is_in_seconds: bool = False
    state_min: list[float] = []  # The range of each state in the log.
    state_max: list[float] = []
    lineage: Lineage | None = None
    has_memory: bool = False  # It takes `last_action` and `memory`, and `states` holds no history.
    max_change: dict[str, float] = {}
    min_hold: dict[str, int] = {}
    categories: dict[str, list[str]] = {}  # The file takes such a state as its place in the list.
    masks: dict[str, list[str | None]] = {}  # For each of an action's values, the state that is 1 where it is allowed.
    angles: dict[str, float] = {}  # The states that wrap round, each with its full turn.
    angle_leaders: dict[str, str] = {}  # For a set point among those, its measurement.

    def possible_readings(self, action: str) -> tuple[float, float]:
        """Returns what a true reading of an action lies between. Any other is a marker, or is in another unit."""
        low, high = (limits[self.actions.index(action)] for limits in (self.action_min, self.action_max))
        room = OVERTRAVEL * ((high - low) or abs(high) or 1)
        return low - room, high + room

    def place_of(self, state: str, given: object) -> int:
        """Returns the place of a category, by its name; or by that place itself, where no name is a number."""
        names = self.categories[state]
        text = str(given).removesuffix(".0")
        if name := spelling(text, names):
            return names.index(name)
        if text.isdecimal() and len(text) < 9 and int(text) < len(names) and not any(map(str.isdecimal, names)):
            return int(text)
        raise Refusal(f"{quoted(state)} is {quoted(given)}, which the policy does not know. It knows {listed(names)}.")

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], origin: object) -> Self:
        if METADATA_KEY not in metadata:
            raise Refusal(f"{origin} was not written by Wakeline. Use a policy from wakeline train or tune.")
        try:
            return cls.model_validate_json(metadata[METADATA_KEY])
        except ValidationError:
            raise Refusal(f"{origin} is in a format this version cannot read. Upgrade Wakeline.") from None


class OnnxPolicy:
    """Runs anyone's ONNX model that takes `state` and gives `action`, with or without a memory."""

    def __init__(self, content: bytes, origin: object) -> None:
        import onnxruntime  # The launcher's layers do not have it.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The networks are too small to repay a thread pool.
        options.log_severity_level = 4  # Its errors are reported once, by the Refusal.
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise Refusal(
                f"{origin} is not an ONNX model that runs ({_gist(error)}). Give one file that holds its own weights."
            ) from None
        self.origin, self.metadata = origin, self._session.get_modelmeta().custom_metadata_map
        inputs = {item.name: item.shape for item in self._session.get_inputs()}
        self.outputs = [item.name for item in self._session.get_outputs()]
        self.has_memory = set(inputs) == {"state", "last_action", "memory"} and "next_memory" in self.outputs
        if not (list(inputs) == ["state"] or self.has_memory) or "action" not in self.outputs:
            raise Refusal(
                f"{origin} takes {listed(inputs)} and gives {listed(self.outputs)}. "
                'A policy takes "state" alone, and gives "action". One with a memory also takes "last_action" and '
                '"memory", and gives "next_memory". Export it with those names.'
            )
        self.memory_width: int = (inputs["memory"] or [None])[-1] if self.has_memory else 0
        if not isinstance(self.memory_width, int) or not self.has_memory <= self.memory_width <= WIDEST_MEMORY:
            raise Refusal(
                f"{origin} has another shape: its memory must be [batch, m], for one fixed m from 1 to "
                f"{WIDEST_MEMORY:,}. Export it so."
            )

    @property
    def described(self) -> PolicyInfo | None:
        return PolicyInfo.from_metadata(self.metadata, self.origin) if METADATA_KEY in self.metadata else None

    def run(
        self,
        states: np.ndarray,
        outputs: list[str],
        last_action: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        given = {"state": states} | ({"last_action": last_action, "memory": memory} if self.has_memory else {})
        try:
            return dict(zip(outputs, self._session.run(outputs, given), strict=True))
        except Exception as error:
            raise Refusal(
                f"{self.origin} has another shape: it must take float32 [batch, {states.shape[1]}] for any batch "
                f"({_gist(error)}). Export it so."
            ) from None


def _gist(error: Exception) -> str:
    return " ".join(str(error).split(" : ")[-1].split())[:200]


class Policy:
    """Runs a policy that Wakeline trained: states in, actions out, both in the log's units."""

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        """Loads it from a policy.onnx, its folder or its bytes."""
        origin: object = POLICY_FILE
        if not isinstance(source, bytes):
            origin = file = Path(source) / POLICY_FILE if Path(source).is_dir() else Path(source)
            if not file.is_file():
                raise Refusal(f"There is no policy at {file}. Give a policy.onnx, or the folder that holds it.")
            source = file.read_bytes()
        self.model = OnnxPolicy(source, origin)
        self.info = PolicyInfo.from_metadata(self.model.metadata, origin)
        self.metadata = self.model.metadata

    def predict(
        self,
        states: ArrayLike,
        outputs: list[str] | None = None,
        *,
        last_action: ArrayLike | None = None,
        memory: ArrayLike | None = None,
    ) -> dict[str, np.ndarray]:
        """Answers states [batch, states] with `action`, and with `action_std`, `value` and `q_values` if the learner
        has them, and with `in_range`.

        A policy with a memory needs each row's `last_action`, and gives `action`, `next_memory` and `in_range`.
        Its `memory` is zeros at the start.
        """
        info, remembered = self.info, []
        wanted = f"The policy takes rows of {len(info.states)} numbers: {listed(info.states)}."
        batch = _table(self._with_places(states), "states", len(info.states), wanted)
        if info.has_memory:
            if last_action is None:
                raise Refusal(
                    f"The policy has a memory, and needs last_action: what {listed(info.actions)} really was at the "
                    "step before. Give it, as a row for each state."
                )
            width = self.model.memory_width
            for name, given, size in (("last actions", last_action, len(info.actions)), ("memories", memory, width)):
                advice = f"Give one row of {size} numbers for each of the {len(batch)} states."
                given = np.zeros((len(batch), size)) if given is None else given
                remembered.append(_table(given, name, size, advice, len(batch)))
        elif not np.isfinite(batch).all():
            row, column = np.argwhere(~np.isfinite(batch))[0]
            raise Refusal(f"Row {row + 1}: {info.states[column]} is not a finite number. {wanted}")
        for state, names in () if info.has_memory else info.categories.items():
            if len(unknown := np.setdiff1d(batch[:, info.states.index(state)], range(len(names)))):
                raise Refusal(f"{quoted(state)} is {unknown[0]:g}, but should be one of {listed(names)}, or its place.")
        answers = self.model.run(batch, outputs or self.model.outputs, *remembered)
        if not np.isfinite(answers["action"]).all():
            row = np.argwhere(~np.isfinite(answers["action"]))[0, 0]
            raise Refusal(f"Row {row + 1} is so far from the logged states that the policy has no answer.")
        return answers

    def _with_places(self, states: ArrayLike) -> ArrayLike:
        """A category may be given by its name."""
        info = self.info
        if not info.categories or (rows := np.array(states, object)).shape[1:] != (len(info.states),):
            return states
        for column, label in enumerate(info.states):
            if (state := label if label in info.categories else label.rpartition("[t-")[0]) in info.categories:
                rows[:, column] = [info.place_of(state, x) if isinstance(x, str) else x for x in rows[:, column]]
        return rows

    def controller(self) -> "RunningPolicy":
        """Returns a controller for one plant, or one batch of plants, from its first step on."""
        return RunningPolicy(self)

    def act(
        self,
        states: ArrayLike,
        epsilon: float = 0.0,
        random: np.random.Generator | None = None,
        *,
        last_action: ArrayLike | None = None,
    ) -> np.ndarray:
        """With the chance `epsilon`, a row's actions are drawn evenly from all that are allowed."""
        actions = self.predict(states, ["action"], last_action=last_action)["action"]
        if epsilon and (self.info.max_change or self.info.min_hold):
            raise Refusal("A random action would not keep to the policy's max_change or min_hold. Leave out epsilon.")
        if not 0 <= epsilon <= 1:
            raise Refusal(f"epsilon is {epsilon}, but is a chance, from 0 to 1.")
        if not epsilon:
            return actions
        random, info = random or np.random.default_rng(), self.info
        draws = [
            random.choice(info.action_values[name], len(actions))
            if name in info.action_values
            else random.uniform(low, high, len(actions))
            for name, low, high in zip(info.actions, info.action_min, info.action_max, strict=True)
        ]
        for name, masks in info.masks.items():
            rows = np.asarray(self._with_places(states), np.float32)
            allowed = np.transpose([rows[:, info.states.index(s)] > 0.5 if s else np.ones(len(rows)) for s in masks])
            chosen = (allowed.astype(float) + random.random(allowed.shape)).argmax(axis=1)
            draws[info.actions.index(name)] = np.array(info.action_values[name])[chosen]
        return np.where(random.random((len(actions), 1)) < epsilon, np.transpose(draws), actions).astype(np.float32)


class RunningPolicy:
    """Keeps a policy's memory from step to step. Call it at every step, also while another controller is in charge."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._memory = policy, None
        self.in_range: np.ndarray | None = None  # False where the last step held the action, for a bad reading.

    def step(self, state: ArrayLike, last_action: ArrayLike | None = None) -> np.ndarray:
        """Takes one state and the action that was really applied before it, or rows of both. The action is shaped
        alike.
        """
        single = _dimensions(state) == 1
        if last_action is not None and _dimensions(last_action) < 2:
            last_action = np.reshape(last_action, (1, -1) if single else (-1, 1))
        answers = self._policy.predict([state] if single else state, last_action=last_action, memory=self._memory)  # type: ignore[arg-type]
        self._memory = answers.get("next_memory")  # type: ignore[assignment]
        in_range = answers["in_range"][:, 0] > 0 if "in_range" in answers else np.ones(len(answers["action"]), bool)
        self.in_range = in_range[0] if single else in_range
        return answers["action"][0] if single else answers["action"]


def _dimensions(values: ArrayLike) -> int:
    return np.asarray(values, dtype=object).ndim if not isinstance(values, np.ndarray) else values.ndim


def _table(values: ArrayLike, name: str, width: int, advice: str, rows: int | None = None) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            table = np.asarray(values, dtype=np.float32)
    except (TypeError, ValueError, OverflowError):
        raise Refusal(f"The {name} are not a table of numbers. {advice}") from None
    if table.ndim != 2 or table.shape[1] != width or rows not in (None, len(table)):
        raise Refusal(f"The {name} have the shape {list(table.shape)}. {advice}")
    return table
