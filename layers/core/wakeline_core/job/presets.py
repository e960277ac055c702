"""Holds the settings that each learner's paper gives for D4RL's locomotion tasks. A job's own keys win over them."""

from typing import Literal

PresetName = Literal["cql-paper", "td3bc-paper", "iql-paper", "rebrac-paper"]

_SHARED: dict[str, object] = {
    "training_iterations": 100,
    "updates_per_iteration": 10_000,
    "batch_size": 256,
    "hidden_units": 256,
    "number_of_layers": 2,
    "actor_learning_rate": 3e-4,
    "critic_learning_rate": 3e-4,
    "discount": 0.99,
    "target_update_rate": 0.005,
    "schedule": "constant",
    "start_from_clone": False,
}
_OWN: dict[str, dict[str, object]] = {
    "cql": {"number_of_layers": 3, "actor_learning_rate": 1e-4, "sampled_actions": 10, "conservative_weight": 5.0},
    # Its alpha of 2.5 is a penalty of 0.4 on the mean over the actions, which is this much on the sum over six.
    "td3bc": {"conservative_weight": 0.67},
    # An inverse temperature of 3.
    "iql": {"expectile": 0.7, "conservative_weight": 1.11, "schedule": "cosine"},
    # Penalties of 0.01 for the actor and the critics, as for hopper-medium. The paper tunes both for each log.
    "rebrac": {"number_of_layers": 3, "batch_size": 1024, "actor_learning_rate": 1e-3, "critic_learning_rate": 1e-3}
    | {"conservative_weight": 1.0, "critic_penalty": 0.01},
}
PRESETS = {f"{name}-paper": _SHARED | own | {"algorithm": name} for name, own in _OWN.items()}
