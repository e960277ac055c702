"""Holds a run's folder: its policy, and the result that describes that very file."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from wakeline_core.errors import Refusal
from wakeline_core.policy import POLICY_FILE, Policy
from wakeline_core.result import RESULT_FILE, Result


@dataclass(frozen=True)
class StoredRun:
    file: Path
    content: bytes
    policy: Policy
    result: Result | None  # None unless the one beside the policy describes it.

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        """Loads a run from a policy.onnx or its folder."""
        policy, file = Policy(path), Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)
        content, result = file.read_bytes(), result_in(file.parent)
        return cls(
            file,
            content,
            policy,
            result if result and result.policy_sha256 == hashlib.sha256(content).hexdigest() else None,
        )

    def require_better(self, otherwise: str) -> None:
        if not self.result:
            raise Refusal(
                f"No {RESULT_FILE} beside {self.file} describes it, so it has no verdict. "
                f"Run wakeline evaluate. {otherwise}"
            )
        if self.result.verdict != "better":
            raise Refusal(
                f"The verdict on {self.file} is {self.result.verdict}, so it is not fit for the plant. "
                f"{self.result.next_step} {otherwise}"
            )


def result_in(folder: Path) -> Result | None:
    try:
        return Result.model_validate_json((folder / RESULT_FILE).read_bytes())
    except (OSError, ValidationError):
        return None
