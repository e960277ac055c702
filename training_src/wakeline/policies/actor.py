"""Holds a learner's actor in the log's units, as the search rates it and as policy.onnx holds it."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.networks import Layers
from wakeline.compute.scaling import Scaling
from wakeline.policies.architecture import Architecture, masked


def units_of(scaling: Scaling) -> dict[str, Tensor]:
    """Returns a scaling as tensors, by the names that they have in a policy file."""
    units = {name: getattr(scaling, name) for name in ("state_mean", "state_scale", "action_reach", "action_middle")}
    units |= {"value_scale": scaling.reward_scale, "value_shift": scaling.value_shift}
    units |= {name: own for name in ("choices", "mixed_choices") if (own := getattr(scaling, name)) is not None}
    return {name: torch.tensor(np.nan_to_num(value), dtype=torch.float32) for name, value in units.items()}


class Actor(NamedTuple):
    """It takes features [members, policies, lanes, columns], with one network for each policy."""

    architecture: Architecture
    layers: Layers
    mean: Tensor
    scale: Tensor
    reach: Tensor  # From -1..1 to the log's units, for each of the learner's actions,
    middle: Tensor
    placed: Tensor  # and [continuous, actions], from the continuous ones to their columns.
    choices: Tensor  # [choices, actions], with 0 for a continuous action.
    mask: Tensor | None  # As `Scaling.mask`.

    @classmethod
    def of(
        cls, architecture: Architecture, layers: Layers, scaling: Scaling, units: Mapping[str, Tensor] | None = None
    ) -> Self:
        """The tracer gives `units`, as the named tensors of the file that it writes."""
        device, placed = layers[0].device, np.eye(len(scaling.continuous), dtype=np.float32)[scaling.continuous]
        units = units or units_of(scaling)
        parts = [units[name] for name in ("state_mean", "state_scale", "action_reach", "action_middle")]
        parts += [torch.from_numpy(placed), units.get("choices", units.get("mixed_choices", torch.zeros(0)))]
        mask = None if scaling.mask is None else torch.tensor(scaling.mask, dtype=torch.float32, device=device)
        return cls(architecture, layers, *(part.to(device) for part in parts), mask)  # type: ignore[call-arg]

    @property
    def continuous(self) -> int:
        return len(self.placed)

    def standardised(self, features: Tensor) -> Tensor:
        """Returns what the networks take: [policies, members * lanes, columns]."""
        return ((features - self.mean) / self.scale).transpose(0, 1).flatten(1, 2)

    def head(self, features: Tensor) -> Tensor:
        """Gives the networks' outputs: the continuous actions' means, then each choice's score."""
        (members, policies, lanes, _), inputs = features.shape, self.standardised(features)
        head = masked(self.architecture.head(self.layers, inputs), inputs, self.mask)
        return head.view(policies, members, lanes, int(self.layers[-1].shape[2])).transpose(0, 1)

    def scores(self, features: Tensor) -> Tensor:
        return self.head(features).narrow(-1, self.continuous, len(self.choices))

    def action(self, head: Tensor) -> Tensor:
        count = self.continuous
        if not count:
            return best_of(self.choices, head)
        action = head[..., :count].tanh() * self.reach[:count] + self.middle[:count]
        if not len(self.choices):
            return action
        return action @ self.placed + best_of(self.choices, head[..., count : count + len(self.choices)])

    def __call__(self, features: Tensor) -> Tensor:
        return self.action(self.head(features))


def best_of(choices: Tensor, scores: Tensor) -> Tensor:
    """Returns the row of `choices` [choices, actions] for the highest of each set of `scores` [..., choices]."""
    return choices.index_select(0, scores.argmax(-1).flatten()).view(*scores.shape[:-1], int(choices.shape[1]))
