"""Works out how many candidates to train as one batched computation."""

import torch

from wakeline.policies.learner import Config
from wakeline.policies.learners.cql import CQL

# For each kind of device: the most members, and the most activations between them. Past those a core gains
# nothing from batching, and a card is full.
_POPULATION_LIMITS = {"cpu": (4, 2**22), "cuda": (64, 2**25)}


def population_size(config: Config, device: torch.device) -> int:
    """Returns a size that is made for continuous CQL, whose critics see the most rows."""
    rows = config.batch_size * (1 if config.discrete else 2 * (1 + 3 * CQL.settings_in(config).sampled_actions))
    members, activations = _POPULATION_LIMITS[device.type]
    return max(1, min(members, activations // (rows * config.hidden_units * config.number_of_layers)))
