"""The policy file's description of itself, and running it on onnxruntime."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, JsonValue, ValidationError

from wakeline_core.errors import Refusal, listed

POLICY_FILE = "policy.onnx"
METADATA_KEY = "wakeline"

# States [rows, states] to actions [rows, actions].
Actor = Callable[[np.ndarray], np.ndarray]


class Lineage(BaseModel):
    """What a policy knows of the simulator that it was trained in."""

    state_arguments: dict[str, JsonValue] = {}  # Those that give a state its meaning.
    seen_until: dict[str, str] = {}  # For each source of dated data: the last date that it learned or was picked on.


class PolicyInfo(BaseModel):
    """Stored as JSON in the ONNX file's metadata."""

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
    state_min: list[float] = []  # The range of each state in the log.
    state_max: list[float] = []
    lineage: Lineage | None = None

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], origin: object) -> Self:
        if METADATA_KEY not in metadata:
            raise Refusal(f"{origin} was not written by Wakeline. Use a policy from wakeline train or tune.")
        try:
            return cls.model_validate_json(metadata[METADATA_KEY])
        except ValidationError:
            raise Refusal(f"{origin} is in a format this version cannot read. Upgrade Wakeline.") from None


class OnnxPolicy:
    """Anyone's ONNX model that takes `state` and gives `action`."""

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
        self._origin, self.metadata = origin, self._session.get_modelmeta().custom_metadata_map
        inputs, self.outputs = (
            [item.name for item in items] for items in (self._session.get_inputs(), self._session.get_outputs())
        )
        if inputs != ["state"] or "action" not in self.outputs:
            raise Refusal(
                f"{origin} takes {listed(inputs)} and gives {listed(self.outputs)}. "
                'A policy takes "state" alone, and gives "action". Export it with those names.'
            )

    @property
    def described(self) -> PolicyInfo | None:
        return PolicyInfo.from_metadata(self.metadata, self._origin) if METADATA_KEY in self.metadata else None

    def run(self, states: np.ndarray, outputs: list[str]) -> dict[str, np.ndarray]:
        try:
            return dict(zip(outputs, self._session.run(outputs, {"state": states}), strict=True))
        except Exception as error:
            raise Refusal(
                f"{self._origin} has another shape: it must take float32 [batch, {states.shape[1]}] for any batch "
                f"({_gist(error)}). Export it so."
            ) from None


def _gist(error: Exception) -> str:
    return " ".join(str(error).split(" : ")[-1].split())[:200]


class Policy:
    """A policy that Wakeline trained: states in, actions out, both in the log's units."""

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        """From a policy.onnx, its folder or its bytes."""
        origin: object = POLICY_FILE
        if not isinstance(source, bytes):
            origin = file = Path(source) / POLICY_FILE if Path(source).is_dir() else Path(source)
            if not file.is_file():
                raise Refusal(f"There is no policy at {file}. Give a policy.onnx, or the folder that holds it.")
            source = file.read_bytes()
        self._model = OnnxPolicy(source, origin)
        self.info = PolicyInfo.from_metadata(self._model.metadata, origin)
        self.metadata = self._model.metadata

    def predict(self, states: ArrayLike, outputs: list[str] | None = None) -> dict[str, np.ndarray]:
        """For [batch, states]: `action`, and `action_std`, `value` and `q_values` if the learner has them."""
        wanted = f"The policy takes rows of {len(self.info.states)} numbers: {listed(self.info.states)}."
        try:
            with np.errstate(over="ignore"):
                batch = np.asarray(states, dtype=np.float32)
        except (TypeError, ValueError):
            raise Refusal(f"The states are not a table of numbers. {wanted}") from None
        if batch.ndim != 2 or batch.shape[1] != len(self.info.states):
            raise Refusal(f"The states have the shape {list(batch.shape)}. {wanted}")
        if not np.isfinite(batch).all():
            row, column = np.argwhere(~np.isfinite(batch))[0]
            raise Refusal(f"Row {row + 1}: {self.info.states[column]} is not a finite number. {wanted}")
        answers = self._model.run(batch, outputs or self._model.outputs)
        if not np.isfinite(answers["action"]).all():
            row = np.argwhere(~np.isfinite(answers["action"]))[0, 0]
            raise Refusal(f"Row {row + 1} is so far from the logged states that the policy has no answer.")
        return answers

    def act(self, states: ArrayLike, epsilon: float = 0.0, random: np.random.Generator | None = None) -> np.ndarray:
        """With the chance `epsilon`, a row's actions are drawn evenly from all that are allowed."""
        actions = self.predict(states, ["action"])["action"]
        if not 0 <= epsilon <= 1:
            raise Refusal(f"epsilon is {epsilon}, but is a chance, from 0 to 1.")
        if not epsilon:
            return actions
        random, info = random or np.random.default_rng(), self.info
        draws = [
            random.choice(info.action_values[name], len(actions))
            if info.action_values
            else random.uniform(low, high, len(actions))
            for name, low, high in zip(info.actions, info.action_min, info.action_max, strict=True)
        ]
        return np.where(random.random((len(actions), 1)) < epsilon, np.transpose(draws), actions).astype(np.float32)
