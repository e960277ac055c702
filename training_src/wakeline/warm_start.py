"""Starting from an earlier policy.onnx, re-expressed for the statistics of the new logs."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor

from wakeline.export import TRAINING_KEY
from wakeline.learners.cql import Weights, act
from wakeline.learners.networks import Layers
from wakeline.learners.optimiser import FlatAdam
from wakeline.learners.replay import Replay
from wakeline.learners.scaling import Scaling
from wakeline.logs.dataset import Dataset
from wakeline.model_files import read_policy
from wakeline_core.errors import Refusal, listed
from wakeline_core.job import TrainSpec
from wakeline_core.policy import POLICY_FILE, PolicyInfo

_IMITATION_UPDATES = 500
_UNNAMED = re.compile(r"(obs|actions)(\[\d+\])?")


@dataclass(frozen=True)
class SavedModel:
    origin: str
    digest: str
    info: PolicyInfo
    weights: Weights
    units: dict[str, Tensor]

    @classmethod
    def load(cls, path: Path) -> Self:
        """From a policy.onnx, SageMaker's model.tar.gz, or a folder that holds either."""
        file, content = read_policy(path)
        try:
            model = onnx.load_model_from_string(content)
            metadata = {entry.key: entry.value for entry in model.metadata_props}
            info = PolicyInfo.from_metadata(metadata, file)
            # Only data held in the file itself: ONNX can also name other files to read.
            tensors = {
                item.name: torch.tensor(np.frombuffer(item.raw_data, "<f4").reshape(item.dims))
                for item in model.graph.initializer
            }
            temperature = torch.tensor([float(metadata[TRAINING_KEY])])
            weights = Weights(_stack(tensors, "actor"), _stack(tensors, "critic0", "critic1"), temperature)
            names = "state_mean", "state_scale", "action_middle", "action_reach", "value_scale", "value_shift"
            units = {name: tensors[name].double() for name in names}
        except (DecodeError, KeyError, ValueError, RuntimeError):
            raise Refusal(f"{file} is not a whole Wakeline policy. Give the {POLICY_FILE} of an earlier run.") from None
        return cls(str(file), hashlib.sha256(content).hexdigest(), info, weights, units)

    def require_fit(self, dataset: Dataset, config: TrainSpec) -> None:
        for part, old, new in (
            ("states", self.info.states, dataset.state_names),
            ("actions", self.info.actions, dataset.action_names),
        ):
            unnamed = all(map(_UNNAMED.fullmatch, old)) or all(map(_UNNAMED.fullmatch, new))
            if len(old) != len(new) or (old != new and not unnamed):
                raise Refusal(
                    f"The model {self.origin} has another shape: it has {len(old)} {part} ({listed(old)}), and this "
                    f"job has {len(new)} ({listed(new)}). Declare the same {part} in the same order, or start cold."
                )
        layers, units = len(self.weights.actor) // 2 - 1, self.weights.actor[0].shape[2]
        if (layers, units) != (config.number_of_layers, config.hidden_units):
            raise Refusal(
                f"The model {self.origin} has another shape: {layers} layers of {units} units, where this job has "
                f"{config.number_of_layers} of {config.hidden_units}. Set [train] number_of_layers = {layers} and "
                f"hidden_units = {units}, or start cold."
            )

    def in_units_of(self, scaling: Scaling, replay: Replay) -> Weights:
        """Networks that give the same actions and values, in the log's units, under the new scaling."""
        old = self.units
        # An old input is `gain * new input + shift`.
        state_gain = torch.from_numpy(scaling.state_scale) / old["state_scale"]
        state_shift = (torch.from_numpy(scaling.state_mean) - old["state_mean"]) / old["state_scale"]
        reach, middle = torch.from_numpy(scaling.action_reach), torch.from_numpy(scaling.action_middle)
        movable = (old["action_reach"] > 0) & (reach > 0)
        action_gain = torch.where(movable, reach / old["action_reach"], 1.0)
        action_shift = torch.where(movable, (middle - old["action_middle"]) / old["action_reach"], 0.0)

        actor = _with_new_inputs(self.weights.actor, state_gain, state_shift)
        if ((action_gain - 1).abs() + action_shift.abs()).max() > 1e-5:
            actor = _with_new_limits(actor, action_gain.float(), action_shift.float(), replay)
        gain, shift = torch.cat([state_gain, action_gain]), torch.cat([state_shift, action_shift])
        *hidden, weight, bias = _with_new_inputs(self.weights.critics, gain, shift)
        value_gain = old["value_scale"].item() / scaling.reward_scale
        value_shift = (old["value_shift"].item() - scaling.value_shift) / scaling.reward_scale
        critics = [*hidden, weight * value_gain, bias * value_gain + value_shift]
        return Weights(actor, critics, self.weights.log_temperature)


def _with_new_inputs(layers: Layers, gain: Tensor, shift: Tensor) -> Layers:
    weight, bias, *rest = layers
    return [(gain[:, None] * weight).float(), (bias + shift[None] @ weight.double()).float(), *rest]


def _with_new_limits(actor: Layers, gain: Tensor, shift: Tensor, replay: Replay) -> Layers:
    """tanh does not commute with a change of limits, so a copy of the actor learns to imitate the old one."""
    optimiser, generator = FlatAdam(actor, torch.device("cpu")), torch.Generator().manual_seed(0)
    for update in range(_IMITATION_UPDATES):
        optimiser.rates.fill_(3e-3 * min((update + 1) / 50, 1 - update / _IMITATION_UPDATES))
        state = replay.sample(256, generator).state[None]
        wanted = ((act(actor, state) - shift) / gain).clamp(-1, 1)
        optimiser.minimise((act(optimiser.parameters, state) - wanted).square().mean())
    return [layer.detach() for layer in optimiser.parameters]


def _stack(tensors: dict[str, Tensor], *networks: str) -> Layers:
    depth = max(2, sum(name.startswith(f"{networks[0]}.") for name in tensors) // 2)
    return [
        torch.stack([torch.atleast_2d(tensors[f"{network}.{layer}.{part}"]) for network in networks])
        for layer in range(depth)
        for part in ("weight", "bias")
    ]
