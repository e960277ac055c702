"""Starts from an earlier policy.onnx, re-expressed for the statistics of the new logs."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor

from wakeline.compute.device import CPU
from wakeline.compute.encoder import Encoder
from wakeline.compute.networks import Layers, with_rescaled_inputs
from wakeline.compute.optimiser import FlatAdam
from wakeline.compute.scaling import IGNORED, Scaling
from wakeline.compute.transition_table import TransitionTable
from wakeline.exporting.named_weights import ENCODER_KEY, TEMPERATURE_KEY, networks_in
from wakeline.exporting.reading import read_policy, require_same_columns
from wakeline.logs.dataset import Dataset
from wakeline.policies.architecture import Architecture, Weights
from wakeline.policies.learner import Config, Learner
from wakeline.policies.learners.bc import Cloning
from wakeline.policies.registry import encoder_for, learner_for
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.spec import TrainSpec, built_in_algorithms
from wakeline_core.policy import POLICY_FILE, OnnxPolicy, PolicyInfo

_IMITATION_UPDATES = 500  # Under a second, and enough for a change of limits.


class Start(NamedTuple):
    algorithm: str
    weights: Weights
    is_a_clone: bool = False  # Of a policy that has no network.

    def weights_for(self, algorithm: str, learner: type[Learner], config: Config) -> Weights:
        """Every learner can take the actor. The critics go only to one whose own are built alike."""
        fresh, critics = learner.initial_weights(config, 0), self.weights.critics
        # A file never makes Wakeline import code, so only a built-in learner's critics are known by its name.
        known = self.algorithm in built_in_algorithms() and learner_for(self.algorithm, config.discrete, None)
        alike = algorithm == self.algorithm or (known and known.normalised_critics == learner.normalised_critics)
        alike = alike and [layer.shape for layer in critics] == [layer.shape for layer in fresh.critics]
        return self.weights._replace(critics=critics if alike else [], architecture=fresh.architecture)


@dataclass(frozen=True)
class SavedModel:
    origin: str
    digest: str
    info: PolicyInfo
    tensors: dict[str, Tensor]  # A learner's, by name. A law has none.
    metadata: dict[str, str]
    content: bytes

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads a policy.onnx, SageMaker's model.tar.gz, or a folder that holds either."""
        file, content = read_policy(path)
        try:
            model = onnx.load_model_from_string(content)
            metadata = {entry.key: entry.value for entry in model.metadata_props}
            info, tensors = PolicyInfo.from_metadata(metadata, file), {}
            if TEMPERATURE_KEY in metadata:
                # Only data held in the file itself: ONNX can also name other files to read.
                floats = (item for item in model.graph.initializer if item.data_type == onnx.TensorProto.FLOAT)
                tensors = {x.name: torch.tensor(np.frombuffer(x.raw_data, "<f4").reshape(x.dims)) for x in floats}
                tensors["log_temperature"] = torch.tensor([float(metadata[TEMPERATURE_KEY])])
                networks_in(tensors), tensors["actor.1.bias"], tensors["state_mean"], tensors["state_scale"]
            else:
                OnnxPolicy(content, file)
        except (DecodeError, KeyError, ValueError, RuntimeError):
            raise Refusal(f"{file} is not a whole Wakeline policy. Give the {POLICY_FILE} of an earlier run.") from None
        return cls(str(file), hashlib.sha256(content).hexdigest(), info, tensors, metadata, content)

    @property
    def shape(self) -> dict[str, int]:
        """Returns the `[train]` keys that its networks were built with. A law has none."""
        if not (biases := [x for name, x in self.tensors.items() if name.startswith("actor.") and x.dim() == 1]):
            return {}
        return {"number_of_layers": len(biases) - 1, "hidden_units": len(biases[0])}

    def require_fit(self, dataset: Dataset, config: TrainSpec) -> None:
        require_same_columns(self.info, dataset, self.origin)
        kept = dataset.memory if self.info.has_memory else None
        if self.info.has_memory != (dataset.memory is not None) or (
            kept is not None and kept != self.info.logs.get("history", 0)
        ):
            raise Refusal(
                f"The model {self.origin} has another shape: it has {'another' if self.info.has_memory else 'no'} "
                "memory. Give [logs] history and max_change as in its job, or start cold."
            )
        if not self.tensors:
            return
        choices = self.tensors.get("choices", self.tensors.get("mixed_choices", torch.zeros(0))).tolist()
        declared = dataset.mixed_choices if dataset.choices is None else dataset.choices
        if choices != ([] if declared is None else np.nan_to_num(declared).astype(np.float32).tolist()):
            raise Refusal(
                f"The model {self.origin} has another shape: its actions do not take the values that this job "
                "declares. Declare the same [actions], or start cold."
            )
        network = self.metadata.get(ENCODER_KEY) or ("recurrent" if "encoder.0" in self.tensors else "dense")
        if network != (config.encoder or config.network):
            raise Refusal(
                f"The model {self.origin} has another shape: its network is {quoted(network)}. Give [train] network "
                "and encoder as in its job, or start cold."
            )
        if config.encoder and not self._fits(encoder_for(config, len(self.tensors["state_mean"]))):
            raise Refusal(
                f"The model {self.origin} has another shape: {quoted(network)} has changed its sizes since. Use the "
                "code that it was trained with, or start cold."
            )
        layers, units = self.shape.values()
        if (layers, units) != (config.number_of_layers, config.hidden_units):
            raise Refusal(
                f"The model {self.origin} has another shape: {layers} layers of {units} units, where this job has "
                f"{config.number_of_layers} of {config.hidden_units}. Set [train] number_of_layers = {layers} and "
                f"hidden_units = {units}, or start cold."
            )

    def _fits(self, encoder: Encoder) -> bool:
        values, features = encoder.initial(1, torch.Generator())[0], encoder.features(len(self.tensors["state_mean"]))
        return (values.shape, features) == (self.tensors["encoder.0"].shape, len(self.tensors["actor.0.weight"]))

    def as_candidate(self, dataset: Dataset) -> bytes | None:
        """Learners get only a law's clone, so the law competes too, if it keeps to this job's limits."""
        info, names = self.info, dataset.action_names
        within = (info.action_min >= dataset.action_min) & (info.action_max <= dataset.action_max)
        within &= [info.max_change.get(name, np.inf) for name in names] <= dataset.max_change
        within &= [info.min_hold.get(name, 0) >= dataset.min_hold.get(place, 0) for place, name in enumerate(names)]
        same_values = {names[place]: own.tolist() for place, own in dataset.action_values.items()} == info.action_values
        return self.content if not (self.tensors or dataset.masks) and within.all() and same_values else None

    def in_units_of(self, scaling: Scaling, transitions: TransitionTable, encoder: Encoder) -> Start:
        """Returns networks that give the same actions and values, in the log's units, under the new scaling."""
        old, (actor, critics) = {name: x.double() for name, x in self.tensors.items()}, networks_in(self.tensors)
        architecture = Cloning.architecture_with(encoder, discrete=scaling.choices is not None)
        # An old input is `gain * new input + shift`.
        gain = torch.from_numpy(scaling.state_scale * (scaling.state_scale < IGNORED)) / old["state_scale"]
        shift = (torch.from_numpy(scaling.state_mean) - old["state_mean"]) / old["state_scale"]
        actor = encoder.rescaled(actor, gain, shift)
        # A dueling value network takes the actor's features, which an encoder leaves as they were.
        if critics and not (architecture.discrete and encoder.tensors):
            critics = architecture.critic_encoder.rescaled(critics, gain, shift)
        if not architecture.discrete:
            reach, middle = torch.from_numpy(scaling.action_reach), torch.from_numpy(scaling.action_middle)
            movable = (old["action_reach"] > 0) & (reach > 0)
            gain = torch.where(movable, reach / old["action_reach"], 1.0)
            shift = torch.where(movable, (middle - old["action_middle"]) / old["action_reach"], 0.0)
            if ((gain - 1).abs() + shift.abs()).max() > 1e-5:
                actor = _with_new_limits(architecture, actor, gain.float(), shift.float(), transitions)
            if critics:
                own = architecture.critic_encoder.tensors
                critics[own:] = with_rescaled_inputs(critics[own:], gain, shift, slice(-len(gain), None))

        def with_new_values(layers: Layers) -> Layers:
            *hidden, weight, bias = layers
            value_gain = old["value_scale"].item() / scaling.reward_scale
            value_shift = (old["value_shift"].item() - scaling.value_shift) / scaling.reward_scale
            return [*hidden, weight * value_gain, bias * value_gain + value_shift]

        critics = critics and with_new_values(critics)
        actor = with_new_values(actor) if architecture.discrete and "value_scale" in old else actor
        return Start(self.info.algorithm, Weights(actor, critics, self.tensors["log_temperature"], architecture))


def _with_new_limits(
    architecture: Architecture, actor: Layers, gain: Tensor, shift: Tensor, transitions: TransitionTable
) -> Layers:
    """tanh does not commute with a change of limits, so a copy of the actor learns to imitate the old one."""
    optimiser, generator = FlatAdam(actor, CPU), torch.Generator().manual_seed(0)
    for update in range(_IMITATION_UPDATES):
        optimiser.rates.fill_(3e-3 * min((update + 1) / 50, 1 - update / _IMITATION_UPDATES))
        state = transitions.sample(256, generator).state
        wanted = ((architecture.act(actor, state) - shift) / gain).clamp(-1, 1)
        optimiser.minimise((architecture.act(optimiser.parameters, state) - wanted).square().mean())
    return [layer.detach() for layer in optimiser.parameters]
