"""Runs JAX-CORL's updates from a checkout of nissymori/JAX-CORL, which the variable JAX_CORL names.

Its scripts import a simulator and a logger that no update uses, so stand-ins take their place. IQL runs without layer
normalisation, as ours does. A call makes its default of eight updates.
"""

import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

VARIABLE, UPDATES_PER_CALL = "JAX_CORL", 8


def jax_corl_update(algorithm: str, batch: int, hidden: int, sampled_actions: int, log: tuple) -> Callable[[], object]:
    import jax

    name = algorithm.upper()
    spec = importlib.util.spec_from_file_location(name, Path(os.environ[VARIABLE]) / "algos" / f"{algorithm}.py")
    sys.modules.update({unused: mock.MagicMock() for unused in ("d4rl", "gym", "wandb")})
    with mock.patch.object(sys, "argv", sys.argv[:1]):
        spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    state, action, reward, next_state, _ = log
    own = {
        "cql": {"cql_n_actions": sampled_actions, "action_dim": action.shape[1], "target_entropy": -action.shape[1]},
        "iql": {"layer_norm": False},
    }
    settings = {"batch_size": batch, "hidden_dims": (hidden, hidden), "n_jitted_updates": UPDATES_PER_CALL}
    script.config = config = getattr(script, f"{name}Config")().model_copy(update=settings | own.get(algorithm, {}))
    ends = [np.zeros_like(reward)] * (len(script.Transition._fields) - 4)
    data, key = (
        script.Transition(*map(jax.numpy.asarray, (state, action, reward, next_state, *ends))),
        jax.random.key(0),
    )
    learned = getattr(script, f"create_{algorithm}_train_state")(key, data.observations[0], data.actions[0], config)
    update = jax.jit(getattr(script, name)().update_n_times, static_argnums=3)

    def call() -> None:
        nonlocal learned, key
        key, now = jax.random.split(key)
        learned = jax.block_until_ready(update(learned, data, now, config)[0])

    return call
