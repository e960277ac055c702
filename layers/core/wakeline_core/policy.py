"""The policy file's description of itself, and running it on onnxruntime."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ValidationError

from wakeline_core.errors import Refusal, listed

POLICY_FILE = "policy.onnx"
METADATA_KEY = "wakeline"


class PolicyInfo(BaseModel):
    """Stored as JSON in the ONNX file's metadata."""

    format_version: Literal[1] = 1
    algorithm: str
    states: list[str]
    actions: list[str]
    action_min: list[float]
    action_max: list[float]

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], origin: object) -> Self:
        if METADATA_KEY not in metadata:
            raise Refusal(f"{origin} was not written by Wakeline. Use a policy from wakeline train or tune.")
        try:
            return cls.model_validate_json(metadata[METADATA_KEY])
        except ValidationError:
            raise Refusal(f"{origin} is in a format this version cannot read. Upgrade Wakeline.") from None


class Policy:
    """A trained policy: states in, actions out, both in the log's units."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import onnxruntime  # Training needs PolicyInfo alone.

        file = Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)
        if not file.is_file():
            raise Refusal(f"There is no policy at {file}. Give a policy.onnx, or the folder that holds it.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The networks are too small to repay a thread pool.
        try:
            self._session = onnxruntime.InferenceSession(file.read_bytes(), options, ["CPUExecutionProvider"])
        except Exception:  # onnxruntime's errors share no narrower base class.
            raise Refusal(f"{file} is not an ONNX model. Give the policy.onnx of a finished run.") from None
        self.info = PolicyInfo.from_metadata(self._session.get_modelmeta().custom_metadata_map, file)

    def predict(self, states: ArrayLike) -> dict[str, np.ndarray]:
        """Every output of the policy (`action`, `action_std`, `value`) for [batch, states]."""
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
        names = [output.name for output in self._session.get_outputs()]
        outputs = dict(zip(names, self._session.run(names, {"state": batch}), strict=True))
        if not np.isfinite(outputs["action"]).all():
            row = np.argwhere(~np.isfinite(outputs["action"]))[0, 0]
            raise Refusal(f"Row {row + 1} is so far from the logged states that the policy has no answer.")
        return outputs

    def act(self, states: ArrayLike) -> np.ndarray:
        return self.predict(states)["action"]
