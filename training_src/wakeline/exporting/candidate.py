"""Defines what the search, the judge and the service know of a candidate's policy: it can step, and be written as ONNX.

The search rates a policy by the step that is traced into the file, and the judge runs the file itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import onnx

from wakeline.control.laws import Law
from wakeline.exporting.driving import FileDriver
from wakeline.exporting.policy_files import policy_onnx
from wakeline.logs.fingerprints import FINGERPRINTS_KEY, encoded
from wakeline.plant.replay import Driver
from wakeline.plant.scaled_log import ScaledLog
from wakeline.policies.actor import Actor
from wakeline.policies.architecture import Weights
from wakeline.policies.controller import Controller
from wakeline.policies.interface import PolicyInterface
from wakeline_core.policy import POLICY_FILE, OnnxPolicy, PolicyInfo


class CandidatePolicy(Protocol):
    def driver(self, log: ScaledLog) -> Driver:
        """Returns what steps it in a model of this log's plant, on the CPU."""

    def onnx(self, info: PolicyInfo, log: ScaledLog) -> bytes:
        """Returns the policy file, marked with the rows of this log that it was trained or picked on."""


@dataclass(frozen=True)
class Network:
    """Holds what a learner made, in the log's standardised units."""

    weights: Weights

    def driver(self, log: ScaledLog) -> Controller:
        return Controller.around(
            Actor.of(self.weights.architecture, self.weights.actor, log.scaling), PolicyInterface.of(log.dataset)
        )

    def onnx(self, info: PolicyInfo, log: ScaledLog) -> bytes:
        controller = self.driver(log) if info.has_memory else None
        return policy_onnx(info, controller, (self.weights, log.scaling), log)


@dataclass(frozen=True)
class Laws:
    """Holds a law for each action, and the controller that runs them, with any network beside them."""

    laws: Sequence[Law]
    controller: Controller

    def driver(self, log: ScaledLog) -> Controller:
        return self.controller

    def onnx(self, info: PolicyInfo, log: ScaledLog) -> bytes:
        return policy_onnx(info, self.controller, None, log)


@dataclass(frozen=True)
class PolicyFile:
    """Holds an earlier policy, or a SageMaker trial's, that competes as it is."""

    content: bytes

    def driver(self, log: ScaledLog) -> FileDriver:
        return FileDriver(OnnxPolicy(self.content, POLICY_FILE), log.dataset)

    def onnx(self, info: PolicyInfo, log: ScaledLog) -> bytes:
        model = onnx.load_model_from_string(self.content)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        onnx.helper.set_model_props(model, metadata | {FINGERPRINTS_KEY: encoded(log.fingerprints)})
        return model.SerializeToString()
