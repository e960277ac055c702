"""Holds a user's `torch.nn.Module` as the encoder of the actor and of each critic."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.stateless import _reparametrize_module  # `functional_call` is this, but refuses to be traced.

from wakeline.compute.device import CPU, seeded
from wakeline.compute.encoder import Encoder
from wakeline.compute.networks import Layers, flatten
from wakeline.compute.tape import keep_rows
from wakeline_core.errors import Refusal, quoted, suggestion
from wakeline_core.user_code import blamed, own_module

KEY = "[train] encoder"


@dataclass(frozen=True)
class OwnEncoder(Encoder):
    """Its one tensor is [networks, 1, values]: a gain and a shift of the state, and the module's own numbers.

    It holds only the module's name, so that it can be sent to another process.
    """

    tensors: ClassVar[int] = 1
    in_critics: ClassVar[bool] = True

    reference: str
    folder: str | None
    states: int
    digest: str  # Of its source, so that an edited file is not taken for the old one.

    @property
    def name(self) -> str:
        return self.reference

    def built(self, seed: int = 0) -> nn.Module:
        module, name = own_module(self.reference, self.folder, KEY), self.reference.rpartition(":")[2]
        if not hasattr(module, name):
            raise Refusal(f"{KEY} names {quoted(name)}, which its module lacks. {suggestion(name, dir(module))}")
        with seeded(seed), blamed(f"{KEY} cannot be built as {name}({self.states})"):
            if not isinstance(network := getattr(module, name)(self.states), nn.Module):
                raise Refusal(f"{KEY} is {quoted(self.reference)}, which is no torch.nn.Module. Make it one.")
        with torch.no_grad(), blamed(f"{KEY} {quoted(self.reference)} fails on states of the shape [2, {self.states}]"):
            features = network.eval()(torch.zeros(2, self.states))  # This also sizes any lazy layers.
        if not (isinstance(features, Tensor) and features.dim() == 2 and len(features) == 2 and features.numel()):
            found = list(features.shape) if isinstance(features, Tensor) else f"a {type(features).__name__}"
            raise Refusal(f"{KEY} gives {found} for states of the shape [2, {self.states}]. Give [batch, features].")
        return network

    def features(self, states: int) -> int:
        return _skeleton(self, CPU)[0].eval()(torch.zeros(2, states)).shape[1]

    def initial(self, networks: int, generator: torch.Generator) -> Layers:
        seeds = torch.randint(2**31, (networks,), generator=generator).tolist()
        unscaled = torch.ones(self.states), torch.zeros(self.states)
        rows = [flatten([*unscaled, *_numbers(self.built(seed)).values()]).detach() for seed in seeds]
        return [torch.stack(rows)[:, None]]

    def __call__(self, layers: Layers, state: Tensor, training: bool = False) -> Tensor:
        (module, layout), features = _skeleton(self, state.device), []
        module.train(training)
        keep_rows()
        for values, own in zip(layers[0][:, 0].unbind(), state.unbind(), strict=True):
            gain, shift, *parts = values.split([self.states, self.states, *(shape.numel() for _, shape, _ in layout)])
            # A buffer is a view of the learner's vector too, so it is saved and exported with the weights.
            given = {
                name: (part if is_trained else _untrained(part)).view(shape)
                for (name, shape, is_trained), part in zip(layout, parts, strict=True)
            }
            with _reparametrize_module(module, given, tie_weights=True):
                features.append(module(own.contiguous() * gain.detach() + shift.detach()))
        return torch.stack(features)

    def rescaled(self, layers: Layers, gain: Tensor, shift: Tensor) -> Layers:
        old_gain, old_shift, rest = layers[0].tensor_split([self.states, 2 * self.states], dim=-1)
        return [torch.cat([old_gain * gain, old_shift + old_gain * shift, rest], dim=-1).float(), *layers[1:]]


def _untrained(part: Tensor) -> Tensor:
    """Hides it from autograd, so that a layer may change it in place. A tracer must still see where it came from."""
    return part if torch.jit.is_tracing() else part.data


def _numbers(module: nn.Module) -> dict[str, Tensor]:
    named = dict(module.named_parameters()) | dict(module.named_buffers())
    return {name: tensor for name, tensor in named.items() if tensor.is_floating_point()}


@functools.cache
def _skeleton(encoder: OwnEncoder, device: torch.device) -> tuple[nn.Module, list[tuple[str, torch.Size, bool]]]:
    """Returns the module that a network's numbers are swapped into, and each one's name, shape and if it learns."""
    module = encoder.built().to(device)
    return module, [(name, tensor.shape, tensor.requires_grad) for name, tensor in _numbers(module).items()]
