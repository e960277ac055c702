"""Runs JAX-CORL's learners from a checkout of nissymori/JAX-CORL, which the variable JAX_CORL names.

Its scripts import a simulator and a logger that no update uses, so stand-ins take their place. A call makes its default
of eight updates.
"""

import importlib.util
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from contestants import Sizes, Trainer, Transitions

VARIABLE, UPDATES_PER_CALL = "JAX_CORL", 8


def jax_corl_trainer(algorithm: str, sizes: Sizes | None, log: Transitions, lean: bool) -> Trainer:
    """With no `sizes`, its defaults. A `lean` IQL has no layer normalisation, as ours has none."""
    import jax

    name = algorithm.upper()
    spec = importlib.util.spec_from_file_location(name, Path(os.environ[VARIABLE]) / "algos" / f"{algorithm}.py")
    sys.modules.update({unused: mock.MagicMock() for unused in ("d4rl", "gym", "wandb")})
    with mock.patch.object(sys, "argv", sys.argv[:1]):
        spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    actions, settings = log.action.shape[1], {"n_jitted_updates": UPDATES_PER_CALL}
    settings |= {"cql": {"action_dim": actions, "target_entropy": -actions}, "iql": {"layer_norm": not lean}}.get(
        algorithm, {}
    )
    if sizes:
        settings |= {"batch_size": sizes.batch, "hidden_dims": (sizes.hidden,) * 2}
        settings |= {"cql_n_actions": sizes.sampled_actions} if algorithm == "cql" else {}
    script.config = config = getattr(script, f"{name}Config")().model_copy(update=settings)
    mean, deviation = (0, 1) if lean else (log.state.mean(0), log.state.std(0) + 1e-5)
    columns = [(log.state - mean) / deviation, log.action, log.reward, (log.next_state - mean) / deviation]
    columns += [np.float32(own) for own in (log.terminal, log.terminal | log.last)]
    data, key = script.Transition(*map(jax.numpy.asarray, columns[: len(script.Transition._fields)])), jax.random.key(0)
    learned = getattr(script, f"create_{algorithm}_train_state")(key, data.observations[0], data.actions[0], config)
    learner = getattr(script, name)()
    update = jax.jit(learner.update_n_times, static_argnums=3)
    likeliest = {"seed": key, "temperature": 0.0} if algorithm == "iql" else {}
    action_for = jax.jit(jax.vmap(lambda learned, state: learner.get_action(learned, state, **likeliest), (None, 0)))

    def call() -> None:
        nonlocal learned, key
        key, now = jax.random.split(key)
        learned = jax.block_until_ready(update(learned, data, now, config)[0])

    return Trainer(call, lambda states: np.asarray(action_for(learned, (states - mean) / deviation)))
