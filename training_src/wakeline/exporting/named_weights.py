"""Holds a learner's weights by the names that they have in policy.onnx. These are part of the stored format."""

from collections.abc import Mapping

import torch
from torch import Tensor

from wakeline.compute.networks import Layers
from wakeline.policies.architecture import Weights

TEMPERATURE_KEY, ENCODER_KEY = "wakeline.log_temperature", "wakeline.encoder"  # In the file's metadata.


def named(weights: Weights) -> dict[str, Tensor]:
    architecture, tensors = weights.architecture, dict[str, Tensor]()
    for names, prefix, encoder, layers in (
        (["actor"], "encoder", architecture.encoder, weights.actor),
        (["critic0", "critic1"], "critic_encoder", architecture.critic_encoder, weights.critics),
    ):
        tensors |= {f"{prefix}.{place}": tensor for place, tensor in enumerate(layers[: encoder.tensors])}
        for place, stacked in enumerate(layers[encoder.tensors :]):
            for name, own in zip(names, stacked, strict=False):
                tensors[f"{name}.{place // 2}.{('weight', 'bias')[place % 2]}"] = own[0] if place % 2 else own
    return tensors


def networks_in(tensors: Mapping[str, Tensor]) -> tuple[Layers, Layers]:
    """Returns the actor and the critics. A file that gives no value holds no critics."""

    def network(prefix: str, *names: str) -> Layers:
        layers = [tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}.")]
        names = tuple(name for name in names if f"{name}.0.weight" in tensors)
        for depth in range(sum(name.startswith(f"{names[0]}.") for name in tensors) // 2 if names else 0):
            layers.append(torch.stack([tensors[f"{name}.{depth}.weight"] for name in names]))
            layers.append(torch.stack([tensors[f"{name}.{depth}.bias"][None] for name in names]))
        return layers

    return network("encoder", "actor"), network("critic_encoder", "critic0", "critic1")
